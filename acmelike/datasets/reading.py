"""`read_episodes`: from a path or a Minari id to `Episodes`."""

import contextlib
import os
import pathlib

import numpy as np

from acmelike.datasets import environment_names, limits
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.hdf5 import Hdf5
from acmelike.datasets.layout import Layout
from acmelike.datasets.minari_reader import read_minari
from acmelike.errors import UsageError


def read_episodes(path: str | os.PathLike, layout: Layout | None = None) -> Episodes:
  """Reads a Minari folder or id, or a D4RL file."""
  origin = os.fspath(path)
  root = os.environ.get('MINARI_DATASETS_PATH') or '~/.minari/datasets'
  for folder in (pathlib.Path(origin), pathlib.Path(root).expanduser() / origin):
    for data in (folder / 'data', folder):
      if (data / 'metadata.json').is_file():
        return read_minari(data, origin, layout and layout.discrete_actions)
  if not os.path.isfile(origin):
    raise UsageError(f'{origin} does not exist.')
  allowance = limits.Allowance(origin, os.path.getsize(origin))
  with limits.blaming(origin), contextlib.closing(Hdf5(origin, origin, allowance)) as f:
    seen, following = f.get('observations')[()], f.get('next_observations')
    terminals = f.get('terminals')[()] > 0
    ends = terminals | (f.get('timeouts')[()] > 0)
    ends[-1] = True
    last = np.flatnonzero(ends)
    final = seen[last] if following is None else following[()][last]
    return Episodes(
      observations=np.insert(seen, last + 1, final, axis=0).astype(np.float32),
      actions=f.get('actions')[()].astype(np.float32),
      rewards=f.get('rewards')[()].reshape(-1).astype(np.float64),
      lengths=np.diff(last, prepend=-1),
      terminated=terminals[last],
      has_final_observation=np.full(len(last), following is not None),
      environment=environment_names.from_d4rl_name(origin),
      origin=origin,
      format='D4RL',
    )
