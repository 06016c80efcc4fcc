"""Files that keep episodes apart: d3rlpy 2's HDF5, and the imitation library's .npz."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from acmelike.datasets import buffers
from acmelike.datasets.formats.hdf5 import Hdf5
from acmelike.datasets.formats.npz import Npz
from acmelike.datasets.joining import StoredEpisode
from acmelike.errors import UsageError
from acmelike.utils import limits

D3RLPY = {'columns', 'num_episodes'}
IMITATION = {'obs', 'acts', 'indices', 'terminal'}


def d3rlpy_episodes(file: Hdf5) -> Iterator[StoredEpisode]:
  """Episode i is observations_i (or observations_i_j, for a tuple), actions_i, ..."""

  def read(name: str) -> np.ndarray:
    if (array := file.get(name)) is None:
      raise UsageError(f'{file.name} has no {name!r}. Is it incomplete?')
    limits.require_memory(array.nbytes, f'{file.name}, {name!r}, which is read whole,')
    return np.asarray(array[()])

  names = set(file.children())
  for i in range(int(read('num_episodes'))):
    parts = (f'observations_{i}_{j}' for j in itertools.count())
    leaves = enumerate(itertools.takewhile(names.__contains__, parts))
    observations = {f'observations/{j}': read(name) for j, name in leaves}
    yield StoredEpisode(
      place=f'{file.name}, episode {i}',
      observations=observations or {'observations': read(f'observations_{i}')},
      actions=read(f'actions_{i}'),
      rewards=read(f'rewards_{i}'),
      terminated=bool(read(f'terminated_{i}')),
      has_final_observation=False,
    )


def imitation_episodes(file: Npz) -> Iterator[StoredEpisode]:
  """`indices` splits the actions. The observations have one more row an episode."""
  if 'rews' not in file.arrays():
    raise UsageError(
      f"{file.name} holds the imitation library's arrays, but no 'rews'."
    )
  arrays: dict[str, Any] = {name: file.get(name) for name in (*IMITATION, 'rews')}
  buffers.require_room(4 * sum(math.prod(a.shape) for a in arrays.values()), file.name)
  steps = arrays['acts'].shape[0]
  edges = [0, *map(int, arrays['indices'][:]), steps]
  count = len(edges) - 1
  for name, rows in (('obs', steps + count), ('rews', steps), ('terminal', count)):
    if arrays[name].shape[0] != rows:
      raise UsageError(
        f'{file.name}: {name!r} has {arrays[name].shape[0]:,} rows, but {steps:,} '
        f'actions in {count:,} episodes call for {rows:,}.'
      )
  if edges != sorted(edges):
    raise UsageError(f"{file.name}: 'indices' must rise, from 0 to {steps:,}.")
  terminal = arrays['terminal'][:]
  for i, (start, stop) in enumerate(itertools.pairwise(edges)):
    yield StoredEpisode(
      place=f'{file.name}, episode {i}',
      observations={'observations': arrays['obs'][start + i : stop + i + 1]},
      actions=arrays['acts'][start:stop],
      rewards=arrays['rews'][start:stop],
      terminated=bool(terminal[i]),
    )


def nest(leaves: dict[str, np.ndarray]) -> Any:
  return leaves['observations'] if 'observations' in leaves else tuple(leaves.values())
