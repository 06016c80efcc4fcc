import jax
import numpy as np
import pytest

from acmelike import core
from acmelike.adders import NStepAdder, ScaledRewards


def make_stream(rng, count):
  """Episodes that terminate, are truncated, or break off as a restart does."""
  lengths = rng.integers(1, 7, count)
  length = np.concatenate([np.arange(1, n + 1) for n in lengths])[:count]
  ends, kind = np.append(length[1:] == 1, False), rng.integers(3, size=count)
  reward, cost = rng.normal(size=(2, count)).astype(np.float32)
  t = np.arange(count, dtype=np.float32)
  return core.Step(
    observation={'t': t},
    action=-t,
    reward=reward,
    cost=cost,
    discount=np.float32(1) - (ends & (kind == 0)),
    last=ends & (kind < 2),
    next_observation={'t': t + 0.5},
    episode=core.EpisodeTotals(reward, cost, length.astype(np.int32)),
    extras={'unwanted': t},
  )


def by_hand(steps, t, n, gamma):
  reward, cost, factor = 0.0, 0.0, 1.0
  for k in range(t, t + n):
    if k > t and steps.episode.length[k] == 1:
      break
    reward, cost = reward + factor * steps.reward[k], cost + factor * steps.cost[k]
    factor, end = factor * gamma * steps.discount[k], k
  return t, -t, reward, cost, factor, end + 0.5


def feed(adder, steps, size):
  add, rows = jax.jit(adder.add), []
  state = adder.init(jax.tree.map(lambda x: x[0], steps))
  for t in range(0, len(steps.reward), size):
    state, items = add(state, jax.tree.map(lambda x, t=t: x[t : t + size], steps))
    assert len(items.valid) == size
    rows.extend(np.stack(jax.tree.leaves(items.data), axis=1)[items.valid])
  return np.array(rows)


@pytest.mark.parametrize(
  ('n', 'size'), [(1, 1), (1, 6), (2, 3), (3, 1), (5, 2), (8, 20)]
)
def test_each_step_starts_one_transition_within_its_episode(n, size):
  steps, adder = make_stream(np.random.default_rng(n + size), 120), NStepAdder(n, 0.9)
  assert isinstance(adder, core.Adder)
  expected = [by_hand(steps, t, n, 0.9) for t in range(120 - n + 1)]
  np.testing.assert_allclose(feed(adder, steps, size), expected, atol=1e-5)
  assert any(row[4] == 0 for row in expected)


def test_rewards_are_scaled_before_they_are_summed():
  steps = make_stream(np.random.default_rng(0), 30)
  treated = steps._replace(reward=2 * steps.reward - 1)
  got = feed(ScaledRewards(NStepAdder(3, 0.9), scale=2, shift=-1), steps, 10)
  expected = [by_hand(treated, t, 3, 0.9) for t in range(28)]
  np.testing.assert_allclose(got, expected, atol=1e-5)
