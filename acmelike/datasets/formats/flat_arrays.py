"""Arrays with a row for each step, in HDF5 or .npz: D4RL, DSRL, d3rlpy 1 and so on."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from acmelike.datasets import buffers, environment_names
from acmelike.datasets.formats.files import File
from acmelike.datasets.formats.hdf5 import Hdf5
from acmelike.datasets.formats.npz import Npz
from acmelike.datasets.tabular.cells import CellParser
from acmelike.datasets.tabular.tables import Block, Table, numbered
from acmelike.errors import UsageError
from acmelike.utils import limits

_D4RL = {'observations', 'actions', 'rewards', 'terminals'}
_DSRL = {*_D4RL, 'next_observations', 'costs', 'timeouts'}
_LOCOMOTION = ('d4rl:hopper', 'd4rl:halfcheetah', 'd4rl:walker2d', 'd4rl:ant')
_LOCOMOTION_TIME_LIMIT = 1000


def read_flat(file: File, store: Hdf5 | Npz) -> Table:
  names = store.arrays()
  known: dict[str, Any] = {'format': 'HDF5 arrays' if file.kind == 'hdf5' else 'npz'}
  if file.kind == 'hdf5' and _D4RL.issubset(names):
    if 'discrete_action' in names:
      known = _d3rlpy(store, names)
    elif _DSRL.issubset(names) and not environment_names.from_d4rl_name(file.name):
      known = _dsrl(file)
    else:
      known = _d4rl(file, names)
  blocks = functools.partial(_blocks, store, len(names))
  parser = CellParser(file.name, file.allowance)
  return Table(file.name, columns=names, blocks=blocks, parser=parser, **known)


def _d3rlpy(store: Hdf5 | Npz, names: Sequence[str]) -> dict[str, Any]:
  flag: Any = store.get('discrete_action')
  known = {'format': 'd3rlpy 1', 'standard': True, 'discrete': bool(flag[()])}
  if 'version' not in names:
    known['notes'] = [
      "The file has no 'version'. Each reward is taken to follow its own row's action, "
      'though d3rlpy before 1.0 stored it a row later.'
    ]
  return known


def _dsrl(file: File) -> dict[str, Any]:
  known: dict[str, Any] = {'format': 'DSRL', 'standard': True}
  if environment := environment_names.from_dsrl_name(file.name):
    known['notes'] = [f"The environment {environment} is from the file's name."]
  return {**known, 'environment': environment}


def _d4rl(file: File, names: Sequence[str]) -> dict[str, Any]:
  environment = environment_names.from_d4rl_name(file.name)
  notes = []
  if environment:
    notes.append(f"The environment {environment} is from the file's name.")
  known: dict[str, Any] = {'format': 'D4RL', 'standard': True, 'notes': notes}
  if 'timeouts' not in names and environment in _LOCOMOTION:
    known['time_limit'] = _LOCOMOTION_TIME_LIMIT
    notes.append("There are no 'timeouts', so the task's limit of 1,000 steps cuts.")
  elif 'timeouts' not in names:
    notes.append("There are no 'timeouts'. Layout.episode_length sets a time limit.")
  return {**known, 'environment': environment}


def _blocks(store: Hdf5 | Npz, count: int, wanted: Sequence[str]) -> Iterator[Block]:
  opened: dict[str, Any] = {}

  def checked(name: str) -> Any:
    if name not in opened:
      array = store.get(name)
      if not array.shape or (array.dtype.kind == 'O' and len(array.shape) > 1):
        raise UsageError(f'{store.name}, {name!r} is not an array of steps.')
      if array.shape[0] != (rows := opened.get(wanted[0], array).shape[0]):
        raise UsageError(
          f'{store.name}: {name!r} has {array.shape[0]:,} rows, but {wanted[0]!r} has '
          f'{rows:,}. They part at row {min(rows, array.shape[0])}.'
        )
      opened[name] = array
      width = 1 if array.dtype == np.uint8 else 4
      buffers.require_room(
        sum(math.prod(a.shape) * width for a in opened.values()), store.name
      )
    return opened[name]

  # A function may ask for any array, so if all are wanted they are opened on demand.
  arrays = [checked(name) for name in (wanted if len(wanted) < count else wanted[:1])]
  rows = arrays[0].shape[0]
  row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
  # A chunk is unpacked whole, however little of it is read.
  chunk = (getattr(arrays[0], 'chunks', None) or (1,))[0]
  step = chunk * max(1, 2 * limits.BLOCK_BYTES // max(8, row_bytes) // chunk)
  for start in range(0, rows, step):
    stop = min(rows, start + step)
    get = functools.cache(lambda name, a=start, b=stop: checked(name)[a:b])
    yield Block(stop - start, get, numbered(store.name, 'row', range(start, stop)))
