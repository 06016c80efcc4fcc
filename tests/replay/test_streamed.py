"""A dataset in shards gives the batches that it gives in memory, and fair ones."""

import jax
import numpy as np
import pytest
from scipy import stats

from acmelike.core.trees import take
from acmelike.replay import DatasetTable, UniformTable
from acmelike.replay.ring import Ring
from acmelike.replay.streamed import Shards, StreamedItems, as_records
from tests import fakes

pytest.importorskip('fcntl', reason='Windows cannot stream')


def in_shards(folder, items, cuts):
  paths = [folder / f'{i}.bin' for i in range(len(cuts) + 1)]
  for path, records in zip(paths, np.split(as_records(items), cuts), strict=True):
    records.tofile(path)
  return StreamedItems(Shards(paths, jax.eval_shape(lambda x: take(x, 0), items)))


def test_batches_are_the_same_whether_or_not_they_were_foreseen(tmp_path):
  rng = np.random.default_rng(0)
  items = {
    'frame': rng.integers(0, 255, (50, 3, 5), np.uint8),
    'rest': (rng.random(50) < 0.5, rng.random((50, 2), 'f4'), np.zeros((50, 0), 'i4')),
  }
  table = DatasetTable(in_shards(tmp_path, items, [1, 20, 49]), 64)
  keys = jax.random.split(jax.random.key(0), 4)
  ahead = table.read_ahead(np.asarray(jax.vmap(table.slots_for)(keys[1:3])))
  sample = jax.jit(lambda dataset, key: table.with_dataset(dataset).sample((), key)[1])
  for key in keys:
    for dataset in (ahead, table.dataset):
      fakes.assert_identical(sample(dataset, key), sample(items, key))
  each = jax.vmap(sample, (None, 0))
  fakes.assert_identical(each(table.dataset, keys), each(items, keys))


@pytest.mark.parametrize('size', [1000, 2**22 + 1, 1_700_000_000, 2**31 - 1])
def test_no_part_of_a_large_dataset_is_favoured(size):
  table = DatasetTable(np.broadcast_to(0, size), batch_size=1_000_000)
  slots = np.asarray(table.slots_for(jax.random.key(0)), np.int64)
  assert slots.min() >= 0 and slots.max() < size
  for bins in (slots * 20 // size, slots % 20):
    assert stats.chisquare(np.bincount(bins, minlength=20)).pvalue > 1e-3


def test_nor_of_a_large_replay_buffer():
  table, size = UniformTable(100_000, max_size=2e9), 1_700_000_000
  _, sample = jax.jit(table.sample)(Ring((), 0, size), jax.random.key(0))
  assert stats.chisquare(np.histogram(sample.keys, 20, (0, size))[0]).pvalue > 1e-3
