"""What every table promises, and the laws of those that sample with replacement."""

import collections

import jax
import numpy as np
import pytest
from scipy import stats

from acmelike import core
from acmelike.errors import UsageError
from acmelike.replay import (
  DatasetTable,
  MixedTable,
  Queue,
  UniformTable,
  mix_with_dataset,
)
from tests import fakes
from tests.replay.test_queue import items

KEY = jax.random.key(0)
SPEC = items([0] * 4, [True] * 4)
DATASET = items(-np.arange(1, 11), []).data  # Negative, unlike what is inserted.


def small(batch_size):
  return UniformTable(batch_size, max_size=10, min_size=6)


def filled(table):
  state = table.init(SPEC)
  for numbers in np.arange(1, 17).reshape(4, 4):
    state = table.insert(state, items(numbers, numbers % 4 > 0))
  return state


@pytest.mark.parametrize(
  'table',
  [Queue(8), small(8), DatasetTable(DATASET, 8), mix_with_dataset(DATASET, small, 8)],
  ids=lambda table: type(table).__name__,
)
def test_a_batch_holds_whole_valid_items_and_the_state_keeps_its_form(table):
  assert isinstance(table, core.Table)
  state = jax.jit(lambda: filled(table))()
  assert table.can_sample(state)
  sample = jax.jit(table.sample)
  after, batch = sample(state, KEY)
  fakes.assert_identical(batch, sample(state, KEY)[1])
  numbers = np.asarray(batch.data['n'])
  assert numbers.shape == batch.keys.shape == batch.probabilities.shape == (8,)
  assert ((numbers < 0) | (numbers % 4 > 0)).all()
  np.testing.assert_array_equal(batch.data['pair'], items(numbers, []).data['pair'])
  after = table.update_priorities(after, batch.keys, batch.probabilities)
  forms = [jax.tree.map(lambda x: (x.shape, x.dtype), s) for s in (state, after)]
  assert forms[0] == forms[1]


def test_a_uniform_table_holds_the_newest_and_waits_for_its_warm_up():
  rng, table = np.random.default_rng(0), small(300)
  insert, sample = jax.jit(table.insert), jax.jit(table.sample)
  state, model = table.init(SPEC), collections.deque(maxlen=10)
  for numbers in np.arange(80).reshape(20, 4):
    valid = rng.random(4) < 0.6
    state = insert(state, items(numbers, valid))
    model.extend(numbers[valid])
    assert table.can_sample(state) == (len(model) >= 6)
    if table.can_sample(state):
      batch = sample(state, jax.random.key(numbers[0]))[1]
      assert set(batch.data['n'].tolist()) == set(model)
      np.testing.assert_allclose(batch.probabilities, 1 / len(model), rtol=1e-6)


def test_every_item_of_a_dataset_is_equally_likely():
  batch = DatasetTable(DATASET, 20_000).sample((), KEY)[1]
  counts = np.bincount(-batch.data['n'])[1:]
  assert len(counts) == 10
  assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(('share', 'rows'), [(0, 0), (1 / 16, 2), (0.5, 16), (1, 32)])
def test_shares_are_exact(share, rows):
  table = mix_with_dataset(DATASET, small, 32, share)
  assert bool(table.can_sample(table.init(SPEC))) == (share == 1)
  batch = jax.jit(lambda: table.sample(filled(table), KEY)[1])()
  is_logged = np.asarray(batch.data['n']) < 0
  assert (is_logged.sum(), len(is_logged)) == (rows, 32)
  chances = np.where(is_logged, share, 1 - share) / 10
  np.testing.assert_allclose(batch.probabilities, chances, rtol=1e-6)


@pytest.mark.parametrize(
  ('mistake', 'message'),
  [
    (lambda: mix_with_dataset(DATASET, small, 10, 0.25), 'nearest share'),
    (lambda: UniformTable(max_size=10), 'would never give a batch'),
    (lambda: UniformTable(1, 3, 1).init(SPEC), 'less than the 4 items'),
    (lambda: small(1).init(None), 'needs a source'),
    (lambda: MixedTable([Queue()]), 'have a batch_size'),
    (
      lambda: MixedTable([DatasetTable(DATASET), DatasetTable(np.ones(3))]).sample(
        ((), ()), KEY
      ),
      'different items',
    ),
  ],
)
def test_mistakes_are_named(mistake, message):
  with pytest.raises(UsageError, match=message):
    mistake()
