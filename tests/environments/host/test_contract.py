"""What every back end promises."""

import functools

import jax
import numpy as np
import pytest
from dm_env import StepType

from acmelike import core
from acmelike.environments.host.environment import make_host_environment
from acmelike.errors import SimulatorError

pytest.importorskip('gymnasium')

from tests.environments.host import fakes

BACK_ENDS = {
  'gymnasium': ('gymnasium:Pendulum-v1', 'gymnasium'),
  'module': (fakes.WALK, 'gymnasium'),
  'factory': (fakes.wrapped_walk, 'gymnasium'),
  'dm_env': (fakes.DmWalk, 'dm_env'),
  'velocity': ('velocity:Hopper-v5', 'mujoco'),
  'dm_control': ('dm_control:cartpole-swingup', 'dm_control'),
  'envpool': ('envpool:CartPole-v1', 'envpool'),
  'envpool-dict': ('envpool:CartpoleSwingup-v1', 'envpool'),
  'velocity-envpool': ('velocity:envpool:Hopper-v5', 'envpool'),
}
NUM_ENVS, LIMIT = 3, 4

pytestmark = pytest.mark.parametrize('back_end', BACK_ENDS)


@functools.cache
def make(back_end, num_workers=0, action_repeat=1):
  name, module = BACK_ENDS[back_end]
  pytest.importorskip(module)
  return make_host_environment(
    name, time_limit=LIMIT, num_workers=num_workers, action_repeat=action_repeat
  )


def actions(environment):
  spec = environment.action_spec()
  return np.broadcast_to(spec.maximum, (NUM_ENVS, *spec.shape))


def roll(environment, simulators, steps=9):
  """The first observations, then time steps and observations stacked over time."""
  first = simulators.reset()
  results = [simulators.step(actions(environment)) for _ in range(steps)]
  return first, *jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def flat(observations, batch_rank):
  leaves = jax.tree.leaves(observations)
  return np.concatenate([x.reshape(*x.shape[:batch_rank], -1) for x in leaves], -1)


def test_results_are_numpy_arrays_that_match_the_specs(back_end, start):
  environment = make(back_end)
  assert isinstance(environment, core.HostEnvironment)
  simulators = start(environment, NUM_ENVS)
  first = simulators.reset()
  timestep, current = simulators.step(actions(environment))

  def check(spec, leaf):
    assert type(leaf) is np.ndarray
    assert (leaf.shape, leaf.dtype) == ((NUM_ENVS, *spec.shape), spec.dtype)

  for observation in first, timestep.observation, current:
    jax.tree.map(check, environment.observation_spec(), observation)
  check(np.int32(0), timestep.step_type)
  for leaf in timestep.reward, timestep.discount, timestep.cost:
    check(np.float32(0), leaf)


def test_resets_happen_within_the_step(back_end, start):
  environment = make(back_end)
  _, timesteps, current = roll(environment, start(environment, NUM_ENVS))
  assert set(timesteps.step_type.flat) == {StepType.MID, StepType.LAST}
  differs = (flat(timesteps.observation, 2) != flat(current, 2)).any(-1)
  np.testing.assert_array_equal(differs, timesteps.last())
  assert (timesteps.discount[timesteps.mid()] == 1).all()
  assert (timesteps.reward != 0).all()  # A step spent on a reset would pay nothing.
  for last, discount in zip(timesteps.last().T, timesteps.discount.T, strict=True):
    lengths = np.diff(np.flatnonzero(last), prepend=-1)
    assert (lengths <= LIMIT).all()
    assert (lengths[discount[last] == 1] == LIMIT).all()


def test_workers_do_not_change_results(back_end, start):
  in_process, spread = (
    roll(environment, start(environment, NUM_ENVS, seed=5))
    for environment in (make(back_end), make(back_end, num_workers=2))
  )
  jax.tree.map(np.testing.assert_array_equal, in_process, spread)


def test_every_environment_seed_and_reset_starts_elsewhere(back_end, start):
  one, other = (start(make(back_end), NUM_ENVS, seed) for seed in (0, 1))
  firsts = [flat(simulators.reset(), 1) for simulators in (one, one, other)]
  assert len(np.unique(np.concatenate(firsts), axis=0)) == 3 * NUM_ENVS


def test_reset_restarts_the_time_limit(back_end, start):
  environment = make(back_end)
  simulators = start(environment, NUM_ENVS)
  for _ in range(2):
    _, timesteps, _ = roll(environment, simulators, LIMIT - 1)
    assert not (timesteps.last() & (timesteps.discount == 1)).any()


def test_action_repeat_sums_steps_up_to_the_end_of_the_episode(back_end, start):
  single, repeated = make(back_end), make(back_end, action_repeat=3)
  _, steps, _ = roll(single, start(single, NUM_ENVS), LIMIT)
  _, decisions, _ = roll(repeated, start(repeated, NUM_ENVS), 2)
  for i in range(NUM_ENVS):
    length = np.argmax(steps.last()[:, i]) + 1
    for decision, begin in enumerate(range(0, length, 3)):
      end = min(begin + 3, length)
      got = jax.tree.map(lambda x, at=(decision, i): x[at], decisions)
      wanted = jax.tree.map(lambda x, at=(end - 1, i): x[at], steps)._replace(
        reward=steps.reward[begin:end, i].sum(), cost=steps.cost[begin:end, i].sum()
      )
      jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-5), got, wanted
      )


def test_later_calls_overwrite_nothing(back_end, start):
  environment = make(back_end)
  simulators = start(environment, NUM_ENVS)
  results = simulators.reset(), simulators.step(actions(environment))
  before = jax.tree.map(np.copy, results)
  roll(environment, simulators, LIMIT)
  jax.tree.map(np.testing.assert_array_equal, results, before)


def test_close_may_be_repeated(back_end, start):
  simulators = start(make(back_end), NUM_ENVS)
  simulators.close()
  simulators.close()
  with pytest.raises(SimulatorError, match='after it was closed'):
    simulators.reset()
