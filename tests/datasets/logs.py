"""Random logs, and the same log in each format."""

import csv
import json

import h5py
import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from acmelike.datasets.layout import Layout
from acmelike.datasets.reading import read_episodes
from acmelike.errors import UsageError


def random_log(seed, discrete=False):
  """Returns the arrays of steps, and all T + 1 observations of each episode."""
  rng = np.random.default_rng(seed)
  lengths = rng.integers(1, 15, rng.integers(2, 9))
  steps, ends = lengths.sum(), np.cumsum(lengths) - 1
  episode = np.repeat(np.arange(len(lengths)), lengths)
  seen = rng.normal(size=(steps + len(lengths), rng.integers(2, 13))).astype('f4')
  terminals, timeouts = np.zeros((2, steps), bool)
  terminals[ends] = rng.random(len(ends)) < 0.5
  timeouts[ends] = ~terminals[ends] | (rng.random(len(ends)) < 0.3)
  continuous = rng.normal(size=(steps, 2)).astype('f4')
  return {
    'observations': seen[np.arange(steps) + episode],
    'next_observations': seen[np.arange(steps) + episode + 1],
    'actions': rng.integers(0, 3, steps) if discrete else continuous,
    'rewards': rng.normal(size=steps),
    'costs': rng.random(steps),
    'terminals': terminals,
    'timeouts': timeouts,
  }, seen


def _hdf5(path, arrays):
  with h5py.File(path, 'w') as file:
    file.update(arrays)


def _csv(path, arrays):
  columns = {}
  for name, array in arrays.items():
    spread = {f'{name}_{i}': part for i, part in enumerate(array.T)}
    columns.update(spread if array.ndim > 1 else {name: array})
  names = sorted(columns)  # So observations_10 comes before observations_2.
  with path.open('w', newline='') as file:
    rows = zip(*(columns[name].tolist() for name in names), strict=True)
    csv.writer(file).writerows([names, *rows])


def _lists(arrays):
  return {name: array.tolist() for name, array in arrays.items()}


def _json_steps(path, arrays):
  rows = zip(*_lists(arrays).values(), strict=True)
  lines = [json.dumps(dict(zip(arrays, row, strict=True))) for row in rows]
  path.write_text('\n'.join(lines) + '\n')


def _json_batches(path, arrays):
  starts = range(0, len(arrays['rewards']), 7)
  batches = [_lists({k: v[i : i + 7] for k, v in arrays.items()}) for i in starts]
  path.write_text('\n'.join(json.dumps({'type': 'SampleBatch', **b}) for b in batches))


WRITERS = {
  'h5': _hdf5,
  'npz': lambda path, arrays: np.savez_compressed(path, **arrays),
  'csv': _csv,
  'parquet': lambda path, arrays: pq.write_table(pa.table(_lists(arrays)), path),
  'jsonl': _json_steps,
  'json': _json_batches,
}


def write(path, arrays):
  WRITERS[path.suffix[1:]](path, arrays)
  return path


def read(path, **layout):
  return read_episodes(path, Layout(**layout))


def read_text(folder, text, name='log.csv', **layout):
  (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
  return read(folder / name, **layout)


def refusal(function, *args, **kwargs):
  with pytest.raises(UsageError) as caught:
    function(*args, **kwargs)
  return str(caught.value)


def assert_same_episodes(ours, theirs):
  """In every array, bit for bit."""

  def arrays(x):
    ends = x.lengths, x.terminated, x.has_final_observation
    return x.observations, x.actions, x.rewards, x.costs, x.discounts, ends

  def same(a, b):
    np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)

  jax.tree.map(same, arrays(ours), arrays(theirs))
