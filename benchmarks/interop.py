"""Checks that files written by the real d3rlpy read back whole.

python benchmarks/interop.py
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
import peers
from numpy.testing import assert_array_equal

from acmelike.datasets.reading import read_episodes

_WRITER = pathlib.Path(__file__).resolve().parent / 'workloads' / 'd3rlpy_files.py'


def check(path: pathlib.Path) -> str:
  """Compares every value with what d3rlpy itself read from the file."""
  expected = json.loads(path.with_suffix('.json').read_text())
  episodes = read_episodes(path)
  assert (episodes.actions.dtype == np.int32) == expected['discrete']
  assert len(episodes.lengths) == len(expected['episodes'])
  is_tuple = isinstance(episodes.observations, tuple)
  leaves = episodes.observations if is_tuple else [episodes.observations]
  for i, episode in enumerate(expected['episodes']):
    steps = episodes.starts[i] + np.arange(episodes.lengths[i])
    seen = episode['observations'] if is_tuple else [episode['observations']]
    for leaf, values in zip(leaves, seen, strict=True):
      assert_array_equal(leaf[steps + i], values)
    actions = np.ravel(episode['actions']).astype(episodes.actions.dtype)
    assert_array_equal(episodes.actions[steps].ravel(), actions)
    assert_array_equal(episodes.rewards[steps], np.ravel(episode['rewards']))
    assert episodes.terminated[i] == episode['terminated']
  return f'{len(episodes.rewards)} steps in {len(episodes.lengths)} episodes are equal'


def main() -> None:
  try:
    python = peers.D3RLPY.install()
  except peers.Unavailable as error:
    sys.exit(str(error))
  with tempfile.TemporaryDirectory() as folder:
    # Isolated, so that the modules beside the script hide none of d3rlpy's.
    command = [python, '-I', _WRITER, folder]
    subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL)
    for path in sorted(pathlib.Path(folder).glob('*.h5')):
      print(f'{peers.D3RLPY.pins[0]}, {path.stem}: {check(path)}')


if __name__ == '__main__':
  main()
