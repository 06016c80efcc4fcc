"""gymnax's tasks as pure environments."""

import sys

import numpy as np
import pytest

from acmelike.environments import make_environment
from acmelike.environments.gymnax_adapter import GymnaxEnvironment
from acmelike.errors import UsageError
from tests.environments.rollouts import KEY, jit, roll_out

gymnax = pytest.importorskip('gymnax')


def test_termination_shows_the_true_last_observation():
  *_, before, last = roll_out(make_environment('gymnax:CartPole-v1'), 1)
  assert last.discount == 0
  assert abs(before.observation[2]) < np.radians(12) < abs(last.observation[2])


@pytest.mark.parametrize(('time_limit', 'length'), [(None, 200), (210, 210)])
def test_time_limit_is_a_truncation(time_limit, length):
  environment = make_environment('gymnax:Pendulum-v1', time_limit=time_limit)
  spec = environment.action_spec()
  assert (spec.shape, spec.minimum, spec.maximum) == ((1,), -2, 2)
  timesteps = roll_out(environment, np.zeros(1, np.float32))
  assert (len(timesteps), timesteps[-1].discount) == (length, 1)


def test_kwargs_set_parameters_and_constructor_arguments():
  kwargs = {'rows': 6, 'max_steps_in_episode': 2}
  environment = make_environment('gymnax:Catch-bsuite', kwargs)
  assert environment.observation_spec().shape == (6, 5)
  assert len(roll_out(environment, 0)) == 2


def test_cost_comes_from_info_or_a_function_of_it():
  class Costly(type(gymnax.make('CartPole-v1')[0])):
    def step_env(self, key, state, action, params):
      *rest, info = super().step_env(key, state, action, params)
      return *rest, {**info, 'cost': 3 * action}

  assert make_environment('gymnax:CartPole-v1').cost_spec() is None
  environment = GymnaxEnvironment(Costly(), Costly().default_params)
  assert environment.cost_spec().shape == ()
  assert roll_out(environment, 1, max_steps=1)[0].cost == 3
  doubled = make_environment(environment, cost_fn=lambda *args: 2 * args[3]['cost'])
  assert roll_out(doubled, 1, max_steps=1)[0].cost == 6


def test_action_bounds_may_be_jax_arrays():
  environment = make_environment('gymnax:Reacher-misc')
  assert environment.action_spec().maximum.tolist() == [1, 1]
  assert environment.cost_spec() is None


def test_a_discrete_observation_is_categorical():
  environment = make_environment('gymnax:FrozenLake-misc')
  spec = environment.observation_spec()
  assert (spec.dtype, spec.minimum, spec.maximum) == (np.int32, 0, 15)
  spec.validate(jit(environment.reset)(KEY)[1].observation)


@pytest.mark.parametrize(
  ('name', 'kwargs', 'message'),
  [
    ('gymnax:Cartpole', {}, "Did you mean 'CartPole-v1'"),
    ('gymnax:CartPole-v1', {'gravty': 1}, "Did you mean 'gravity'"),
    ('gymnax:Catch-bsuite', {'row': 1}, "Did you mean 'rows'"),
  ],
)
def test_mistakes_are_named(name, kwargs, message):
  with pytest.raises(UsageError, match=message):
    make_environment(name, kwargs)


def test_the_missing_extra_is_named(monkeypatch):
  monkeypatch.setitem(sys.modules, 'gymnax', None)
  with pytest.raises(UsageError, match=r'\[gymnax\]'):
    make_environment('gymnax:CartPole-v1')
