"""`Episodes` as an entry of a `ShardStore`: a file for each array, and notes."""

import dataclasses
import itertools
import pathlib
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from acmelike.datasets import spilling
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.shard_store import Entry


def save(episodes: Episodes, folder: pathlib.Path) -> Any:
  """Returns the notes. They lack `locate`, so later errors name a step, not a row."""
  numbers = itertools.count()

  def encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
      name = f'{next(numbers)}.bin'
      with open(folder / name, 'wb', buffering=0) as file:
        for block in spilling.blocks_of(np.atleast_1d(value)):
          spilling.write(file, block)
      return {'array': [name, value.shape, value.dtype.str]}
    if isinstance(value, Mapping):
      return {'dict': {key: encode(x) for key, x in value.items()}}
    return [encode(x) for x in value] if isinstance(value, tuple) else value

  names = [x.name for x in dataclasses.fields(episodes) if x.name != 'locate']
  return encode({name: vars(episodes)[name] for name in names})


def load(entry: Entry) -> Episodes:
  def decode(value: Any) -> Any:
    if isinstance(value, list):
      return tuple(map(decode, value))
    if not isinstance(value, dict):
      return value
    if 'dict' in value:
      return {key: decode(x) for key, x in value['dict'].items()}
    name, shape, dtype = value['array']
    with open(entry.path / name, 'rb') as file:
      array = spilling.mapped(file, shape, dtype, entry.path.parent)
    weakref.finalize(array, id, entry)  # Keeps the entry for as long as the array.
    return array if array.nbytes > spilling.BLOCK_BYTES else np.array(array)

  return Episodes(**decode(entry.notes))
