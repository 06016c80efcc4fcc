"""A hand-written dm_env loop, with Acme's actor interface."""

import dm_env
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

import acmelike
from acmelike.core import EnvironmentSpec
from acmelike.errors import UsageError
from acmelike.experiment import AcmeActor, Policy

SPEC = EnvironmentSpec(
  specs.Array((2,), np.float64), specs.DiscreteArray(999, np.int64)
)


class Banker:
  """Its action is its parameter, plus the rewards of the episode so far."""

  reads_rewards = True

  def initial_memory(self):
    return jnp.zeros(())

  def select_action(self, params, memory, timestep, noise):
    memory += timestep.reward
    return (params + memory).astype(int), (), memory


class Countdown(dm_env.Environment):
  """Pays 1, 2 and 3, and ends."""

  def reset(self):
    self._time = 0
    return dm_env.restart(np.zeros(2))

  def step(self, action):
    self.action_spec().validate(action)
    if self._time == 3:
      return self.reset()
    self._time += 1
    make = dm_env.termination if self._time == 3 else dm_env.transition
    return make(float(self._time), np.zeros(2))

  def observation_spec(self):
    return SPEC.observations

  def action_spec(self):
    return SPEC.actions


def roll_out(actor, steps=3):
  environment, actions = Countdown(), []
  actor.observe_first(timestep := environment.reset())
  for _ in range(steps):
    actions.append(action := actor.select_action(timestep.observation))
    actor.observe(action, next_timestep=(timestep := environment.step(action)))
    actor.update()
  return actions


def test_rewards_reach_the_memory_and_each_episode_starts_anew():
  actor = AcmeActor(Policy(Banker(), 10.0, SPEC))
  assert roll_out(actor) == roll_out(actor) == [10, 11, 13]
  assert roll_out(actor, steps=6) == [10, 11, 13, 16, 10, 11]


def test_update_takes_fresh_parameters_and_keeps_the_memory():
  versions = iter([100.0, 200.0, 300.0, np.zeros(2)])
  actor = AcmeActor(Policy(Banker(), 10.0, SPEC), get_params=lambda: next(versions))
  assert roll_out(actor) == [10, 101, 203]
  with pytest.raises(UsageError, match='same networks'):
    actor.update()


def test_parameters_outlive_the_buffers_that_they_came_in():
  policy = Policy(Banker(), first := jnp.float32(1), SPEC)
  first.delete()
  assert policy([0, 0]) == 1
  policy.params = second = jnp.float32(2)
  second.delete()
  assert policy([0, 0], reward=0) == 2


def test_a_bare_actor_is_refused():
  with pytest.raises(UsageError, match=r'Policy\(actor, params, spec\)'):
    AcmeActor(Banker())


@pytest.mark.slow
def test_a_loaded_policy_acts_the_same_through_the_adapter(finished):
  policy, actor = (
    acmelike.load_policy(finished),
    AcmeActor(acmelike.load_policy(finished)),
  )
  actor.observe_first(dm_env.restart([0, 1]))
  actions = [actor.select_action([0, 1]) for _ in range(20)]
  assert actions == [policy([0, 1]) for _ in range(20)]
