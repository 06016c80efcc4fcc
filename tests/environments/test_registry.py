"""From the ENV macro to an environment."""

import subprocess
import sys
import types

import dm_env
import gin
import numpy as np
import pytest

from acmelike import environments
from acmelike.environments import ActionRepeat, Pendulum, make_environment
from acmelike.errors import UsageError
from tests.environments.fakes import Counter
from tests.environments.rollouts import roll_out

STILL = np.zeros(1, np.float32)


class Simulator(Counter, dm_env.Environment):
  """Has every method that a pure environment has."""


class Recipe(Counter):
  def open(self, num_envs, seed, render=False):
    raise AssertionError('No simulator may start.')


def factory():
  raise AssertionError('No simulator may be built.')


@pytest.mark.parametrize(
  ('name', 'settings', 'length'),
  [
    ('Pendulum', {}, 200),
    ('Pendulum', {'time_limit': 2.5e2}, 250),
    ('Pendulum', {'time_limit': 10, 'action_repeat': 4}, 3),
    ('Pendulum', {'cost_fn': lambda *_: 1, 'num_workers': 2}, 200),
    (Pendulum, {'action_repeat': 2}, 100),
    (ActionRepeat(Pendulum(), 3), {}, 67),
  ],
)
def test_time_limits_count_simulator_steps(name, settings, length):
  timesteps = roll_out(make_environment(name, **settings), STILL)
  assert (len(timesteps), timesteps[-1].discount) == (length, 1)


def test_kwargs_reach_the_constructor():
  class Open(Counter):
    def __init__(self, **kwargs):
      super().__init__(**kwargs)

  assert make_environment('PointCircle', {'horizon': 7}).horizon == 7
  assert make_environment(Counter, {'end': 7}).end == 7
  assert make_environment(Open, {'end': 7}).end == 7


@pytest.mark.parametrize('name', ["'PointCircle'", '@PointCircle', '@PointCircle()'])
def test_gin_bindings_reach_built_in_tasks(name):
  try:
    gin.parse_config([f'make_environment.name = {name}', 'PointCircle.size = 9'])
    assert make_environment().size == 9
  finally:
    gin.clear_config()


def test_a_cost_function_gives_a_task_costs():
  assert make_environment('CartPole').cost_spec() is None
  assert make_environment('CartPole', cost_fn=lambda *_: 0).cost_spec().shape == ()


@pytest.mark.parametrize(
  'name',
  [
    'gymnasium:a:B',
    'envpool:A',
    'dm_control:a',
    'velocity:A',
    factory,
    Simulator,
    Recipe(),
  ],
)
def test_host_environments_are_handed_on_unbuilt(name, monkeypatch):
  host = types.SimpleNamespace(make_host_environment=lambda name, **rest: (name, rest))
  monkeypatch.setitem(sys.modules, 'acmelike.environments.host.environment', host)
  settings = {
    'kwargs': {'a': 1},
    'time_limit': 5,
    'action_repeat': 2,
    'cost_fn': max,
    'num_workers': 3,
    'timeout_seconds': 4.0,
    'log_info': ('fuel',),
    'python': None,
    'max_restarts': 2,
  }
  assert make_environment(name, **settings) == (name, settings)


@pytest.mark.parametrize(
  ('name', 'settings', 'message'),
  [
    ('pointcircel', {}, "Did you mean 'PointCircle'"),
    ('Hopper-v5', {}, r"Did you mean 'gymnasium:Hopper-v5'\?"),
    ('CartPole-v1', {}, "'gymnasium:CartPole-v1' or the built-in 'CartPole'"),
    ('Humanoid', {}, 'Built in: PointCircle'),
    ('gymnasum:Hopper-v5', {}, "Did you mean 'gymnasium:'"),
    ('gym:Hopper-v5', {}, "'gymnasium:'"),
    ('atari:Pong', {}, 'The prefixes are'),
    (3, {}, 'ENV must be a name'),
    (Simulator(), {}, 'without parentheses'),
    (Counter(), {'kwargs': {'end': 1}}, 'already built'),
    ('PointCircle', {'kwargs': {'horizn': 5}}, "Did you mean 'horizon'"),
    ('Acrobot', {'kwargs': {'xyz': 5}}, 'It takes gravity, torque, dt'),
    ('PointCircle', {'kwargs': {'max_turn': 0}}, 'PointCircle.max_turn must be'),
    ('CartPole', {'kwargs': [1]}, 'kwargs must be a dictionary'),
    ('CartPole', {'time_limit': 0}, 'time_limit must be'),
    ('CartPole', {'action_repeat': 1.5}, 'action_repeat must be'),
    ('CartPole', {'num_workers': -1}, 'num_workers must be'),
    ('CartPole', {'timeout_seconds': 0}, 'timeout_seconds must be'),
    ('CartPole', {'cost_fn': 'speed'}, 'cost_fn must be a function'),
    ('CartPole', {'cost_fn': lambda observation: 0}, 'cost_fn must take'),
    (
      'CartPole',
      {'cost_fn': lambda o, *_: o},
      r'scalar, or a dictionary of them, but returns shape \(4,\)',
    ),
    (
      'CartPole',
      {'cost_fn': lambda *_: None},
      'scalar, or a dictionary of them, but returns None',
    ),
    ('CartPole', {'cost_fn': lambda o, *_: float(o[0])}, '^cost_fn cannot be traced'),
  ],
)
def test_mistakes_are_named(name, settings, message):
  with pytest.raises(UsageError, match=message):
    make_environment(name, **settings)


def test_importing_the_package_does_not_import_jax():
  code = 'import sys, acmelike.environments; sys.exit("jax" in sys.modules)'
  subprocess.run([sys.executable, '-c', code], check=True, timeout=60)


def test_public_names_resolve():
  for name in environments.__all__:
    getattr(environments, name)
  assert not hasattr(environments, 'Hopper')
