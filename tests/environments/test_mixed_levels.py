"""Platforms, and mixtures of families."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.core import ACTION_MASK
from acmelike.core.trees import take
from acmelike.environments import (
  DelayedChains,
  GridWorld,
  LevelMixture,
  Platforms,
  make_environment,
)
from acmelike.environments.mixtures import MixedLevel
from acmelike.environments.platforms import PlatformLevel
from acmelike.errors import UsageError
from tests.environments.test_levels import draw, roll_out


@pytest.mark.parametrize('reward', [1.0, -1.0])
def test_a_platforms_exact_returns_equal_a_plain_recursion_and_monte_carlo(reward):
  level = PlatformLevel(reach=3, horizon=9, slip=0.2, right_action=0)
  platform = Platforms(reward, reaches=(2, 4)).at_level(level)
  logits = jnp.asarray(np.random.default_rng(0).normal(size=(9 * 5, 2)))
  probabilities = np.asarray(jax.nn.softmax(logits))

  @functools.cache
  def value(time, position, speed, is_best):
    if time == 9 or abs(position) > 3:
      return 0.0
    speeds = min(speed + 1, 2), max(speed - 1, -2)
    right, left = (value(time + 1, position + x, x, is_best) for x in speeds)
    q = reward + np.array([0.8 * right + 0.2 * left, 0.8 * left + 0.2 * right])
    return q.max() if is_best else probabilities[5 * (position + 4) + speed + 2] @ q

  best, mean = map(
    platform.exact_return, (None, jnp.asarray(probabilities).__getitem__)
  )
  assert (best, mean) == pytest.approx([value(0, 0, 0, x) for x in (True, False)], 1e-5)
  _, after, counts = roll_out(platform, logits.__getitem__, 9, 4000)
  returns = np.sum(after.reward * counts, axis=1)
  assert abs(returns.mean() - mean) < 4 * returns.std() / 4000**0.5
  # Only a fall is a termination, so an early end must be one.
  ends = after.last() & counts
  assert not after.discount[:, :8][ends[:, :8]].any()
  assert set(after.discount[:, 8][ends[:, 8]]) == {0, 1}


def test_a_mixed_level_plays_as_its_own_family_does():
  families = GridWorld(3), DelayedChains((4, 4)), Platforms()
  mixture = LevelMixture(families, (2, 1, 1))
  levels = draw(mixture, 2000)
  shares = np.bincount(levels.family) / 2000
  assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.04)

  def allowed(observation):
    return jnp.where(observation[ACTION_MASK], 0, -jnp.inf)

  @jax.jit
  def exact(level):
    mixed = mixture.at_level(level)
    return mixed.exact_return(None), mixed.exact_return(lambda x: x[ACTION_MASK] / 5)

  own_levels = jax.tree.map(jnp.asarray, take(levels.levels, 0))
  for index, count in enumerate((5, 2, 2)):
    level, own = (
      MixedLevel(index, own_levels),
      families[index].at_level(own_levels[index]),
    )

    def uniform(seen, count=count):
      return jnp.full((len(jax.tree.leaves(seen)[0]), count), 1 / count)

    best, mean = exact(level)
    alone = [*map(own.exact_return, (None, uniform))]
    np.testing.assert_allclose([best, mean], alone, atol=1e-4)
    if index:
      _, after, counts = roll_out(mixture.at_level(level), allowed, 200, 500)
      assert (after.observation[ACTION_MASK].sum(axis=-1) == count).all()
      returns = np.sum(after.reward * counts, axis=1)
      assert abs(returns.mean() - mean) < 4 * returns.std() / 500**0.5


@pytest.mark.parametrize(
  ('make', 'message'),
  [
    (lambda: LevelMixture([]), 'at least one family'),
    (lambda: LevelMixture([Platforms()], (1, 2)), 'a weight for each'),
    (lambda: LevelMixture([GridWorld(moving_objects=True)]), 'are integers'),
    (lambda: LevelMixture([make_environment('mix:small')]), 'no action mask'),
    (lambda: Platforms(reaches=(5, 2)), r'\(lowest, highest\)'),
    (lambda: Platforms(reaches=(5, 2000)), 'the limit is 1000'),
  ],
)
def test_bad_settings(make, message):
  with pytest.raises(UsageError, match=message):
    make()
