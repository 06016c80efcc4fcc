import sys

import numpy as np
import pytest

from acmelike.environments.host import runner
from acmelike.environments.host.environment import make_host_environment
from acmelike.errors import DivergenceError, SimulatorError, UsageError

pytest.importorskip('gymnasium')

from tests.environments.host import fakes

ANYWHERE = {
  'raise': r"fakes.py.*raise KeyError.*KeyError: 'the gearbox broke'",
  'sys.exit': 'no licence',
  'hang': r'hung.*0.3 seconds.*timeout_seconds.*time.sleep\(600\)',
  'nan': r'NaN in its observation \(environment 1\)',
  'inf reward': 'infinity in its reward',
  'no reward': 'reward None, which is not a number',
  'shape': r'shape \(1,\), but its space has shape \(2,\)',
  'nan cost': 'NaN in its cost',
  'costs': 'vector of costs',
  'no cost': r"info\['cost'\] at first, but left it out",
  'four values': '4 values from step',
}
IN_A_WORKER = {
  **{fault: ANYWHERE[fault] for fault in ('raise', 'hang', 'nan', 'shape')},
  'exit': 'died.*status 7',
  'kill': 'died.*signal 9',
  'native hang': 'hung',
}


@pytest.mark.parametrize(
  ('num_workers', 'fault', 'words'),
  [(0, *case) for case in ANYWHERE.items()]
  + [(1, *case) for case in IN_A_WORKER.items()],
)
def test_a_fault_names_the_environment_and_closes_it(start, num_workers, fault, words):
  simulators = start(
    fakes.Faulty,
    num_envs=2,
    kwargs={'fault': fault},
    num_workers=num_workers,
    timeout_seconds=0.3 if 'hang' in fault else None,
  )
  simulators.reset()
  with pytest.raises(SimulatorError, match=f"(?s)'Faulty'.*{words}"):
    simulators.step(np.array([[0], [1]]))
  with pytest.raises(SimulatorError, match='closed'):
    simulators.reset()


@pytest.mark.parametrize('num_workers', [0, 1])
def test_the_timeout_is_for_one_environment_not_the_batch(start, num_workers):
  options = {'kwargs': {'fault': 'slow'}, 'timeout_seconds': 0.6}
  simulators = start(fakes.Faulty, 20, num_workers=num_workers, **options)
  simulators.reset()
  assert (simulators.step(np.ones((20, 1)))[0].reward == 1).all()


def test_a_constructor_that_hangs(monkeypatch):
  monkeypatch.setattr(runner, 'MIN_START_SECONDS', 0.1)
  with pytest.raises(SimulatorError, match='hung'):
    make_host_environment(lambda: fakes.time.sleep(600), timeout_seconds=0.1)


def test_a_constructor_that_raises():
  with pytest.raises(SimulatorError, match='ZeroDivisionError'):
    make_host_environment(lambda: 1 / 0)


def test_nan_cannot_hide_in_an_image(start):
  space = fakes.spaces.Box(0, 255, (2, 2), np.uint8)
  simulators = start(fakes.Echo, kwargs={'observation_space': space})
  space.sample = lambda: np.full((2, 2), np.nan)
  with pytest.raises(SimulatorError, match='NaN'):
    simulators.reset()


def test_nan_actions_are_blamed_on_the_policy(start):
  simulators = start('gymnasium:Pendulum-v1')
  simulators.reset()
  with pytest.raises(DivergenceError, match='policy sent NaN'):
    simulators.step(np.array([[np.nan]]))


def test_steps_need_a_reset_and_the_right_shape(start):
  simulators = start(fakes.WALK, 2)
  with pytest.raises(UsageError, match='Reset'):
    simulators.step(np.zeros((2, 1)))
  simulators.reset()
  with pytest.raises(UsageError, match=r'shape \(2, 1\)'):
    simulators.step(np.zeros(1))


@pytest.mark.parametrize(
  ('name', 'options', 'words'),
  [
    ('gymnasium:Cartpole-v1', {}, "Did you mean 'CartPole-v1'"),
    ('gymnasum:CartPole-v1', {}, "Did you mean 'gymnasium'"),
    ('gymnasium:no_such_module:A-v0', {}, "'no_such_module'.*PYTHONPATH"),
    ('velocity:Hopper-v4', {}, "Did you mean 'Hopper-v5'"),
    ('dm_control:cheetah_run', {}, "Did you mean 'cheetah-run'"),
    ('dm_control:cheetah-run', {'kwargs': {'timelimit': 1}}, "mean 'time_limit'"),
    ('envpool:Hoper-v5', {}, "Did you mean 'Hopper-v5'"),
    ('envpool:Hopper-v5', {'kwargs': {'frameskip': 1}}, "mean 'frame_skip'"),
    ('envpool:Hopper-v5', {'kwargs': {'num_envs': 4}}, 'NUM_ENVS'),
    ('envpool:Maze-v0', {'time_limit': 101}, 'after 100 steps at the latest'),
    (fakes.WALK, {'kwargs': {'max_episode_steps': 0}}, 'max_episode_steps must be'),
    (fakes.WALK, {'kwargs': {'lenght': 1}}, "Did you mean 'length'"),
    (fakes.Walk, {'kwargs': {'lenght': 1}}, "Did you mean 'length'"),
    (fakes.WALK, {'time_limit': 0}, 'time_limit must be'),
    (fakes.WALK, {'num_workers': -1}, 'num_workers must be'),
    (fakes.Echo, {'kwargs': {'info': {'cost': [0, 1]}}}, 'vector of costs.*cost_fn'),
    (fakes.Walk(), {}, 'without parentheses'),
    (dict, {}, 'must return one gymnasium.Env'),
  ],
)
def test_mistakes_are_found_at_construction(name, options, words):
  if str(name).startswith(('dm_control', 'envpool')):
    pytest.importorskip(name.split(':')[0])
  with pytest.raises(UsageError, match=words):
    make_host_environment(name, **options)


@pytest.mark.parametrize(
  ('name', 'module', 'extra'),
  [
    ('gymnasium:CartPole-v1', 'gymnasium', 'gymnasium'),
    ('velocity:Hopper-v5', 'mujoco', 'mujoco'),
    ('gymnasium:Hopper-v5', 'mujoco', 'mujoco'),
    ('dm_control:cheetah-run', 'dm_control.suite', 'dm_control'),
    ('envpool:Hopper-v5', 'envpool', 'envpool'),
  ],
)
def test_a_missing_extra_is_named(monkeypatch, name, module, extra):
  monkeypatch.setitem(sys.modules, module, None)
  with pytest.raises(UsageError, match=f"'{extra}' extra"):
    make_host_environment(name)


def test_a_built_environment_passes_through_but_takes_no_options():
  environment = make_host_environment(fakes.WALK)
  assert make_host_environment(environment) is environment
  with pytest.raises(UsageError, match='action_repeat cannot apply'):
    make_host_environment(environment, action_repeat=2)
