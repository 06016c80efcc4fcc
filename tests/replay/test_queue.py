import collections

import jax
import numpy as np
import pytest

from acmelike import core
from acmelike.errors import UsageError
from acmelike.replay import Queue


def items(numbers, valid):
  numbers = np.asarray(numbers, np.int32)
  return core.Items(
    {'n': numbers, 'pair': np.stack([numbers, -numbers], 1)}, np.array(valid)
  )


@pytest.mark.parametrize('max_size', [None, 3, 9])
@pytest.mark.parametrize('fraction_valid', [1.0, 0.6])
def test_it_behaves_as_a_bounded_deque(max_size, fraction_valid):
  rng, queue = np.random.default_rng(0), Queue(max_size)
  assert isinstance(queue, core.Table)
  insert, sample = jax.jit(queue.insert), jax.jit(queue.sample)
  state, model = (
    queue.init(items([0] * 3, [True] * 3)),
    collections.deque(maxlen=max_size or 3),
  )
  batches = 0
  for numbers in np.arange(180).reshape(60, 3):
    valid = rng.random(3) < fraction_valid
    state = insert(state, items(numbers, valid))
    model.extend(numbers[valid])
    assert queue.can_sample(state) == (len(model) == model.maxlen)
    if queue.can_sample(state) and rng.random() < 0.8:
      state, batch = sample(state, jax.random.key(0))
      state = queue.update_priorities(state, batch.keys, batch.probabilities)
      jax.tree.map(
        np.testing.assert_array_equal, batch.data, items(list(model), []).data
      )
      model.clear()
      batches += 1
  assert batches > 5


def test_a_size_that_would_lose_items_is_refused():
  with pytest.raises(UsageError, match='multiple of the 3'):
    Queue(4).init(items([0] * 3, [True] * 3))
