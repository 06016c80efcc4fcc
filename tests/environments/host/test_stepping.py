"""Rewards, costs and episode ends, against plain loops and hand-computed numbers."""

import chex
import numpy as np
import pytest

from acmelike.environments.host import velocity
from acmelike.environments.host.environment import make_host_environment

pytest.importorskip('gymnasium')

import gymnasium

from tests.environments.host import fakes

ROBOTS = {
  'Hopper-v5': (0.7402, False, 11),
  'HalfCheetah-v5': (3.2096, False, 17),
  'Walker2d-v5': (2.3415, False, 17),
  'Swimmer-v5': (0.2282, False, 8),
  'Ant-v5': (2.6222, True, 27),
  'Humanoid-v5': (1.4149, True, 348),
}


def episode(simulators, action=((0.5,),)):
  simulators.reset()
  timesteps = [simulators.step(np.array(action))[0]]
  while not timesteps[-1].last()[0]:
    timesteps.append(simulators.step(np.array(action))[0])
  return timesteps


def column(timesteps, field):
  return [getattr(timestep, field)[0] for timestep in timesteps]


@pytest.mark.parametrize(
  ('name', 'cost'),
  [
    ('gymnasium:CartPole-v1', lambda info: 0),
    ('velocity:Swimmer-v5', lambda info: info['x_velocity'] > 0.2282),
  ],
)
def test_equals_a_plain_gymnasium_loop(start, name, cost):
  if name.startswith('velocity'):
    pytest.importorskip('mujoco')
  simulators = start(name, 2, seed=3, time_limit=20)
  plain = [gymnasium.make(name.split(':')[1], max_episode_steps=20) for _ in range(2)]
  seeds = (np.random.SeedSequence(3).generate_state(2) >> 1).tolist()
  for environment, seed, first in zip(plain, seeds, simulators.reset(), strict=True):
    environment.action_space.seed(seed)
    np.testing.assert_array_equal(first, np.float32(environment.reset(seed=seed)[0]))
  seen = set()
  for _ in range(100):
    actions = np.array([environment.action_space.sample() for environment in plain])
    timestep, current = simulators.step(actions)
    for i, environment in enumerate(plain):
      observation, reward, terminated, truncated, info = environment.step(actions[i])
      np.testing.assert_array_equal(timestep.observation[i], np.float32(observation))
      assert timestep.reward[i] == np.float32(reward)
      assert timestep.cost[i] == cost(info)
      assert timestep.discount[i] == (not terminated)
      assert timestep.last()[i] == (terminated or truncated)
      if terminated or truncated:
        observation, _ = environment.reset()
      np.testing.assert_array_equal(current[i], np.float32(observation))
      seen.add((terminated, truncated, cost(info)))
  assert len(seen) >= 3


@pytest.mark.parametrize(
  ('length', 'time_limit', 'steps', 'discount'),
  [(3, None, 3, 0), (9, None, 5, 1), (5, None, 5, 0), (9, 2, 2, 1), (9, 7, 7, 1)],
)
def test_how_episodes_end(start, length, time_limit, steps, discount):
  simulators = start(fakes.WALK, kwargs={'length': length}, time_limit=time_limit)
  assert column(episode(simulators), 'discount') == [1] * (steps - 1) + [discount]


@pytest.mark.parametrize(('time_limit', 'steps'), [(None, 5), (8, 8)])
def test_time_limit_replaces_that_of_a_factory(start, time_limit, steps):
  assert len(episode(start(fakes.wrapped_walk, time_limit=time_limit))) == steps


@pytest.mark.parametrize('discount', [0.0, 1.0])
def test_dm_env_ends_by_its_discount(start, discount):
  simulators = start(fakes.DmWalk, kwargs={'last_discount': discount})
  assert column(episode(simulators, [[0, 0]]), 'discount') == [1, 1, discount]


def test_dm_control_takes_kwargs_and_a_longer_time_limit(start):
  pytest.importorskip('dm_control')
  name, kwargs = 'dm_control:cartpole-balance', {'time_limit': 0.05}
  assert column(episode(start(name, kwargs=kwargs)), 'discount') == [1] * 5
  simulators = start(name, time_limit=1100, action_repeat=100)
  assert len(episode(simulators)) == 11


def test_dm_control_from_a_factory_is_seeded_and_shows_its_physics(start):
  suite = pytest.importorskip('dm_control.suite')
  one, other = (
    start(
      lambda: suite.load('cartpole', 'balance'),
      cost_fn=lambda *step: step[3]['physics'].time(),
    )
    for _ in range(2)
  )
  np.testing.assert_array_equal(one.reset()['position'], other.reset()['position'])
  assert one.step(np.zeros((1, 1)))[0].cost == pytest.approx(0.01)


@pytest.mark.parametrize('cost', ['info', 'sixth'])
def test_own_costs_are_summed_over_repeats(start, cost):
  kwargs = {'length': 3, 'cost': cost}
  environment = make_host_environment(fakes.WALK, kwargs=kwargs, action_repeat=2)
  assert environment.cost_spec().shape == ()
  timesteps = episode(start(environment))
  assert column(timesteps, 'reward') == [1 + 2, 3]
  assert column(timesteps, 'cost') == [10 + 20, 30]


def test_no_cost_spec_without_costs():
  assert make_host_environment(fakes.WALK, kwargs={'cost': None}).cost_spec() is None


def test_cost_fn_wins_and_sees_both_observations(start):
  simulators = start(fakes.WALK, cost_fn=fakes.distance, kwargs={'cost': 'sixth'})
  simulators.reset()
  costs = [simulators.step(np.array([[0.5]]))[0].cost[0] for _ in range(12)]
  assert costs == pytest.approx([0.5] * 12)


def test_envpool_cost_fn_sees_one_environment_at_a_time(start):
  pytest.importorskip('envpool')

  def cost_fn(observation, action, next_observation, info):
    return next_observation[0] - observation[0] + action[0] + info['elapsed_step']

  simulators = start('envpool:Hopper-v5', 2, cost_fn=cost_fn, time_limit=3)
  observation, actions = simulators.reset(), np.array([[0.5, 0, 0], [-0.5, 0, 0]])
  for elapsed in 1, 2, 3, 1, 2:
    timestep, current = simulators.step(actions)
    moved = timestep.observation[:, 0] - observation[:, 0]
    assert timestep.cost == pytest.approx(moved + actions[:, 0] + elapsed, abs=1e-5)
    observation = current


def test_envpool_termination_wins_at_the_time_limit(start):
  pytest.importorskip('envpool')
  length = len(episode(start('envpool:CartPole-v1'), [1]))
  for limit, discount in (length, 0), (length - 1, 1):
    timesteps = episode(start('envpool:CartPole-v1', time_limit=limit), [1])
    assert (len(timesteps), timesteps[-1].discount[0]) == (limit, discount)


@pytest.mark.parametrize('robot', ROBOTS)
def test_speed_limits(robot):
  limit, planar, _ = ROBOTS[robot]
  x = limit * np.array([0.9999, 1.0001, -2, 0.8])
  info = {'x_velocity': x, 'y_velocity': limit * np.array([0, 0, 0, 0.8])}
  costs = velocity.LIMITS[robot](None, None, None, info)
  assert list(costs) == [False, True, planar, planar]


@pytest.mark.parametrize('robot', ROBOTS)
def test_velocity_is_the_same_task_on_envpool(start, robot):
  pytest.importorskip('mujoco')
  pytest.importorskip('envpool')
  # The two robots that move in space differ by rounding, which then grows fast.
  time_limit = 3 if robot in ('Ant-v5', 'Humanoid-v5') else 30
  options = {'kwargs': {'reset_noise_scale': 0.0}, 'time_limit': time_limit}
  plain = make_host_environment(f'velocity:{robot}', num_workers=0, **options)
  assert plain.observation_spec().shape == (ROBOTS[robot][2],)
  one, other = start(plain), start(f'velocity:envpool:{robot}', **options)
  np.testing.assert_allclose(one.reset(), other.reset(), atol=1e-6)
  spec, random = plain.action_spec(), np.random.default_rng(0)
  for _ in range(70):
    action = random.uniform(spec.minimum, spec.maximum, (1, *spec.shape))
    got, wanted = other.step(action)[0], one.step(action)[0]
    chex.assert_trees_all_close(got, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(('limit', 'steps'), [(None, 5), (-1, 9), (7, 7)])
def test_max_episode_steps_means_what_it_does_to_gymnasium(start, limit, steps):
  kwargs = {'length': 9, 'max_episode_steps': limit}
  assert len(episode(start(fakes.WALK, kwargs=kwargs))) == steps


def test_time_limit_replaces_that_of_a_registered_function(start):
  gymnasium.register('WrappedWalk-v0', fakes.wrapped_walk)
  assert len(episode(start('gymnasium:WrappedWalk-v0', time_limit=8))) == 8


@pytest.mark.parametrize(
  ('options', 'steps'),
  [
    ({'kwargs': {'max_episode_steps': None}}, 500),
    ({'time_limit': 503}, 503),
    ({'kwargs': {'duration': 101}}, 505),
    ({'kwargs': {'duration': 1}, 'time_limit': 10}, 10),
  ],
)
def test_envpool_parking_lasts_as_long_as_it_is_told(start, options, steps):
  pytest.importorskip('envpool')
  timesteps = episode(start('envpool:Parking-v0', **options), [[0, 0]])
  assert (len(timesteps), timesteps[-1].discount[0]) == (steps, 1)
