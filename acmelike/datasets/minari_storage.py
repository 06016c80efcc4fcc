"""Minari's three ways of storing episodes: HDF5, Arrow and Parquet."""

import contextlib
import dataclasses
import functools
import pathlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from acmelike.datasets import limits
from acmelike.datasets.hdf5 import Hdf5
from acmelike.errors import UsageError

Path = tuple[str | int, ...]  # Keys of dictionaries, and places in tuples.
_PADDED = ('actions', 'rewards', 'terminations', 'truncations')


@dataclasses.dataclass(frozen=True)
class Stored:
  """One episode. `read` gives None for an array that it lacks."""

  place: str
  read: Callable[[Path], np.ndarray | None]
  allowance: limits.Allowance


def _hdf5(data: pathlib.Path) -> Iterator[Stored]:
  path = data / 'main_data.hdf5'
  name = str(path)
  if not path.is_file():
    raise UsageError(f'{name} is missing.')
  allowance = limits.Allowance(name, path.stat().st_size)
  with limits.blaming(name), contextlib.closing(Hdf5(name, name, allowance)) as file:
    groups = [group for group in file.children() if re.fullmatch(r'episode_\d+', group)]
    for group in sorted(groups, key=lambda group: int(group.split('_')[1])):
      read = functools.partial(_from_hdf5, file, group)
      yield Stored(f'{name}, {group}', read, allowance)


def _from_hdf5(file: Hdf5, group: str, path: Path) -> np.ndarray | None:
  parts = [f'_index_{part}' if isinstance(part, int) else part for part in path]
  array = file.get('/'.join([group, *parts]))
  return None if array is None else np.asarray(array[()])


STORAGES: dict[str, Callable[[pathlib.Path], Iterator[Stored]]] = {'hdf5': _hdf5}
