"""The laws of the level samplers, on levels that are just random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acmelike.errors import UsageError
from acmelike.sources import (
  FrozenSampler,
  L1ValueLoss,
  MaxMonteCarlo,
  PositiveValueLoss,
  RandomSampler,
  ReplaySampler,
)
from acmelike.sources.meta.level_scores import FinishedLife
from acmelike.sources.meta.lifetimes import Task

KEY, AGENTS = jax.random.key(0), 4


def draw(key):
  return Task(jax.random.uniform(key), jnp.int32(1))


def deals(sampler, calls):
  """Agents finish at random. A level's score is its number, where it gets one."""
  rng = np.random.default_rng(0)
  renew = jax.jit(lambda state, *more: sampler.renew(state, draw, *more))
  state, tasks = jax.device_get(sampler.init(KEY, draw, AGENTS))
  levels = tasks.level
  for key in jax.random.split(KEY, calls):
    finished = rng.random(AGENTS) < 0.5
    scores = np.where(finished & (rng.random(AGENTS) < 0.9), levels, np.nan)
    after, tasks, metrics = jax.device_get(renew(state, finished, scores, key))
    levels = np.where(finished, tasks.level, levels)
    yield state, after, finished, scores, levels, metrics
    state = after


@pytest.mark.parametrize('distribution', ['top_k', 'rank'])
def test_the_buffers_laws(distribution):
  sampler = ReplaySampler(12, distribution=distribution)
  scored, seen, replayed, sums = set(), set(), [], 0
  for before, after, finished, scores, levels, metrics in deals(sampler, 400):
    scored |= set(scores[np.isfinite(scores)])
    seen |= set(before.tasks.level)
    assert len(set(after.slots)) == AGENTS
    assert_array_equal(after.tasks.level[after.slots], levels)
    assert_array_equal(after.scores[after.scored], after.tasks.level[after.scored])
    for level in levels[finished]:
      assert level in scored or level not in seen
      replayed.append(level in seen)
    evicted = (set(before.tasks.level) & scored) - set(after.tasks.level)
    idle = np.isin(np.arange(12), after.slots, invert=True)
    assert not evicted or (after.scored & (after.scores > max(evicted)))[idle].all()
    sums += np.array([metrics['replayed_level_score'], metrics['fresh_level_score']])
  assert np.mean(replayed) == pytest.approx(0.5, abs=0.06)
  replayed_mean, fresh_mean = sums[:, 0] / sums[:, 1]
  assert replayed_mean > 0.85 and fresh_mean == pytest.approx(0.5, abs=0.06)
  assert (np.diff(sampler.ranked(after)[0].level) < 0).all()


SCORES, WAITS = np.array([0.3, 2.0, -1.0, 1.0]), np.array([1, 2, 3, 10])


@pytest.mark.parametrize(
  ('distribution', 'staleness', 'weights'),
  [
    ('top_k', 0.0, np.array([0, 1, 0, 1])),
    ('softmax', 0.0, np.exp(SCORES / 2)),
    ('rank', 0.4, np.array([3, 1, 4, 2]) ** -0.5),
  ],
)
def test_replays_follow_their_distribution(distribution, staleness, weights):
  sampler = ReplaySampler(
    7,
    replay_probability=1,
    distribution=distribution,
    temperature=2,
    staleness=staleness,
  )
  state = sampler.init(KEY, draw, 2)[0]._replace(
    scores=jnp.array([9, 9, *SCORES, 9]),
    scored=jnp.array([0, 1, 1, 1, 1, 1, 0], bool),
    drawn_at=jnp.array([0, 0, *(21 - WAITS), 0]),
    draws=jnp.int32(20),
  )

  def slot(key):
    finished, scores = jnp.array([True, False]), jnp.full(2, jnp.nan)
    return sampler.renew(state, draw, finished, scores, key)[0].slots[0]

  counts = np.bincount(
    jax.jit(jax.vmap(slot))(jax.random.split(KEY, 8000)), minlength=7
  )
  expected = (1 - staleness) * weights / weights.sum() + staleness * WAITS / WAITS.sum()
  assert_allclose(counts / 8000, [0, 0, *expected, 0], atol=0.02)


def test_a_first_score_counts_whole_and_a_later_one_by_the_rate():
  sampler = ReplaySampler(6, replay_probability=1, score_rate=0.25)
  state = sampler.init(KEY, draw, 2)[0]._replace(
    scores=jnp.full(6, 8.0), scored=jnp.arange(6) != 1
  )
  after, _, metrics = jax.jit(sampler.renew, static_argnums=1)(
    state, draw, jnp.ones(2, bool), jnp.full(2, 4.0), KEY
  )
  assert after.scores.tolist() == [7, 4, 8, 8, 8, 8]
  assert metrics['replayed_level_score'].total == 4


def test_frozen_levels_repeat_and_random_ones_do_not():
  frozen, fresh = (
    [level for deal in deals(sampler, 40) for level in deal[4][deal[2]]]
    for sampler in (FrozenSampler(5), RandomSampler())
  )
  assert len(set(frozen)) == 5 and len(set(fresh)) == len(fresh)


def test_a_buffer_too_small_for_the_agents_is_refused():
  with pytest.raises(UsageError, match='at least 12'):
    ReplaySampler(11).init(KEY, draw, AGENTS)


def test_the_scores_from_a_critic():
  life = FinishedLife(None, None, np.array([1.0, 2]), np.array([3.0, -1]), 4.0)
  scores = PositiveValueLoss(), L1ValueLoss(), MaxMonteCarlo()
  assert [score(None, life, KEY) for score in scores] == [1.5, 2, 2.5]
  assert MaxMonteCarlo()(None, life._replace(best_return=-np.inf), KEY) == 0
