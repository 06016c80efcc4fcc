"""Grid worlds and chains, against the rules written out in plain Python."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.core import LevelFamily
from acmelike.environments import (
  DelayedChains,
  GridMixture,
  GridWorld,
  RandomGrids,
  make_environment,
)
from acmelike.environments.checks import check_shapes
from acmelike.environments.named_levels import NAMED_LEVELS
from acmelike.errors import UsageError

KEY = jax.random.key(0)
CRAMPED = {'size': 3, 'walls': [1, 4], 'horizon': 12}
OBJECTS = [(2, 1, 0.2, 0.3), (1, -0.5, 0.6, 0.8)]


def draw(family, count):
  keys = jax.random.split(KEY, count)
  return jax.device_get(jax.jit(jax.vmap(family.draw_level))(keys))


def roll_out(environment, logits_of, steps, num_envs):
  """States and time steps [num_envs, steps], and which are in the first episode."""

  def episode(key):
    def step(now, key):
      act_key, key = jax.random.split(key)
      action = jax.random.categorical(act_key, logits_of(now[1].observation))
      return (environment.step(now[0], action, key),) * 2

    return jax.lax.scan(step, environment.reset(key), jax.random.split(key, steps))[1]

  states, after = jax.device_get(
    jax.jit(jax.vmap(episode))(jax.random.split(KEY, num_envs))
  )
  return states, after, np.cumsum(after.last(), axis=1) - after.last() == 0


@pytest.mark.parametrize('name', NAMED_LEVELS)
def test_every_named_family_builds_and_keeps_the_contract(name):
  family = make_environment(name)
  assert isinstance(family, LevelFamily)
  level = jax.tree.map(
    lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(family.draw_level, KEY)
  )
  check_shapes(family.at_level(level))
  assert family.at_level(level).observation_spec() == family.observation_spec()


@pytest.mark.parametrize('name', ['grid:small', 'grid:mazes', 'grid:tabular'])
def test_the_start_and_the_objects_have_free_cells_of_their_own(name):
  levels = draw(make_environment(name), 300)
  for level in (jax.tree.map(lambda x, i=i: x[i], levels) for i in range(300)):
    cells = [level.start, *level.cells[level.exists]]
    assert len(set(cells)) == len(cells) and not level.walls[cells].any()
    side = int(len(level.walls) ** 0.5)
    inside = level.walls.reshape(side, side)[: level.size, : level.size]
    assert (~inside).sum() == (~level.walls).sum()
  walls = levels.walls.sum(axis=1)
  if name == 'grid:small':
    assert set(levels.size) == {4, 5, 6} and set(walls[levels.size == 6]) == {7}
    assert set(levels.exists.sum(axis=1)) == {1, 2, 3}
    assert np.median(levels.horizon) == pytest.approx((20 * 100) ** 0.5, rel=0.15)
    assert levels.rewards[:, 0].min() >= 0 > levels.rewards[:, 1].min()
  else:
    designs = set(zip(walls, levels.horizon * (name == 'grid:tabular'), strict=True))
    assert len(designs) == {'grid:mazes': 4, 'grid:tabular': 5}[name]


def test_exact_returns_equal_a_plain_recursion_and_monte_carlo():
  world = GridWorld(objects=OBJECTS, **CRAMPED, seed=1)
  level, logits = world.level, np.random.default_rng(0).normal(size=(9, 8, 5))
  probs = np.asarray(jax.nn.softmax(logits))

  def arrive(time, cell, present, is_best):
    total = 0.0
    for returns in itertools.product([False, True], repeat=3):
      probability, after, reward = 1.0, [], 0.0
      for i in range(3):
        odds = 0 if present[i] else level.respawn_chances[i]
        probability *= odds if returns[i] else 1 - odds
        after.append(returns[i] or (present[i] and level.cells[i] != cell))
      goes_on = 1.0
      for i in range(3):
        if present[i] and level.cells[i] == cell:
          reward, goes_on = level.rewards[i], 1 - level.end_chances[i]
      total += probability * (
        reward + goes_on * value(time + 1, cell, tuple(after), is_best)
      )
    return total

  @functools.cache
  def value(time, cell, present, is_best):
    if time == 12:
      return 0.0
    q = []
    for down, right in [(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)]:
      row, column = cell // 3 + down, cell % 3 + right
      moves = 0 <= row < 3 and 0 <= column < 3 and 3 * row + column not in (1, 4)
      q.append(arrive(time, 3 * row + column if moves else cell, present, is_best))
    return max(q) if is_best else probs[cell, np.dot(present, [1, 2, 4])] @ q

  def logits_of(seen):
    return jnp.asarray(logits)[seen['cell'], seen['objects']]

  grid = world.at_level(level)
  best, mean = jax.jit(
    lambda: (
      grid.exact_return(None),
      grid.exact_return(lambda seen: jax.nn.softmax(logits_of(seen))),
    )
  )()
  for found, is_best in ((best, True), (mean, False)):
    assert found == pytest.approx(
      value(0, int(level.start), (True,) * 3, is_best), 1e-4
    )
  _, after, counts = roll_out(world, logits_of, 12, 8000)
  returns = np.sum(after.reward * counts, axis=1)
  assert (
    abs(returns.mean() - mean) < 4 * returns.std() / 8000**0.5 < 0.1 * (best - mean)
  )
  assert after.last().any(axis=1).all() and not after.discount[after.last()].any()


def test_moving_objects_visit_every_free_cell_and_share_none():
  world = GridWorld(objects=OBJECTS, **CRAMPED, moving_objects=True)
  states, after, _ = roll_out(world, lambda _: jnp.zeros(5), 12, 200)
  planes = after.observation[..., :-1].reshape(200, 12, 3, 9)
  np.testing.assert_array_equal(planes[:, :, 0].argmax(axis=-1), states.cell)
  np.testing.assert_array_equal(
    planes[:, :, 1].sum(-1), states.present[..., :2].sum(-1)
  )
  assert planes.sum(axis=2).max() == 1
  assert set(np.nonzero(planes[:, :, 1:])[-1]) == set(range(9)) - {1, 4}
  np.testing.assert_allclose(after.observation[0, :, -1], np.arange(1, 13) / 1000, 1e-6)
  picture = world.render(jax.tree.map(lambda x: x[0, 0], states))
  assert (picture != world.render_level(world.level)).any()


@pytest.mark.parametrize('settings', [{}, {'noisy': True, 'distracting_bits': 3}])
def test_a_chains_first_action_decides_its_last_reward(settings):
  chains = DelayedChains((4, 4), **settings)
  states, after, _ = roll_out(chains, lambda _: jnp.log(jnp.array([0.8, 0.2])), 4, 2000)
  good = chains.level.good_action
  assert after.last()[:, 3].all() and not after.last()[:, :3].any()
  np.testing.assert_array_equal(
    after.reward[:, 3] > 0, states.first_action[:, 0] == good
  )
  assert set(after.reward[:, :3].flat) == ({-1, 1} if settings else {0})
  exact = chains.at_level(chains.level).exact_return(lambda _: np.array([[0.8, 0.2]]))
  assert after.reward[:, 3].mean() == pytest.approx(exact, abs=0.07)


@pytest.mark.parametrize(
  ('make', 'message'),
  [
    (lambda: GridWorld(2, [(3, 1, 0, 0)], walls=[0]), 'more objects than free cells'),
    (lambda: RandomGrids((2, 9), (1, 4)), 'more objects than free cells'),
    (lambda: RandomGrids((4, 4), num_walls=13), 'more objects than free cells'),
    (lambda: GridWorld(9, [(11, 1, 0, 0)]), 'the limit is 10'),
    (lambda: GridWorld(objects=[(1, 1, 2, 0)]), 'probability of ending'),
    (lambda: GridWorld(walls=[25]), 'ends at 24'),
    (lambda: RandomGrids(sizes=(6, 4)), r'\(lowest, highest\)'),
    (lambda: RandomGrids(layouts=['.. .x']), 'must be a square'),
    (lambda: GridMixture([GridWorld(), GridWorld(moving_objects=True)]), 'the same'),
    (lambda: make_environment('grid:huge'), 'grid:tiny'),
    (lambda: make_environment('grid:tiny', {'sed': 1}), "mean 'seed'"),
  ],
)
def test_bad_settings(make, message):
  with pytest.raises(UsageError, match=message):
    make()
