"""Small simulators. Workers import this module, so it must not import JAX."""

import ctypes
import os
import pathlib
import signal
import sys
import time
from typing import ClassVar

import dm_env
import gin
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium import spaces


@gin.configurable
class Walk(gymnasium.Env):
  """Observes (position, steps), in one array that it overwrites.

  The reward is the step's number and the cost ten times that. It terminates after
  `length` steps: by default a random number from 2 to 6.
  """

  metadata: ClassVar = {'render_modes': ['rgb_array']}
  observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
  action_space = spaces.Box(-1, 1, (1,), np.float64)

  def __init__(self, length=None, cost='info', stride=1.0, render_mode=None):
    self.length, self.cost, self.stride = length, cost, stride
    self.render_mode = render_mode
    self.state = np.zeros(2)

  def reset(self, *, seed=None, options=None):
    super().reset(seed=seed)
    self.state[:] = self.np_random.uniform(), 0
    self.end = self.length or self.np_random.integers(2, 7)
    return self.state, {}

  def step(self, action):
    assert self.action_space.contains(action)
    self.state += self.stride * action[0], 1
    steps = self.state[1]
    terminated = steps == self.end
    if self.cost == 'sixth':
      return self.state, steps, 10 * steps, terminated, False, {}
    info = {'cost': 10 * steps} if self.cost == 'info' else {}
    return self.state, steps, terminated, False, info

  def render(self):
    if self.render_mode == 'rgb_array':
      return np.full((4, 6, 3), self.state[1], np.uint8)


gymnasium.register('FakeWalk-v0', Walk, max_episode_steps=5)
WALK = f'gymnasium:{__name__}:FakeWalk-v0'


class DmWalk(dm_env.Environment):
  """Ends after three steps, with the given discount."""

  def __init__(self, seed, last_discount=0.0):
    self.random, self.last_discount = np.random.default_rng(seed), last_discount

  def observation_spec(self):
    return {'x': specs.Array((), float), 'more': [specs.DiscreteArray(4)]}

  def action_spec(self):
    return specs.BoundedArray((2,), float, -1, [1, 2])

  def reset(self):
    self.x, self.steps = self.random.uniform(), 0
    return dm_env.restart({'x': self.x, 'more': [0]})

  def step(self, action):
    self.action_spec().validate(action)
    self.x, self.steps = self.x + action.sum(), self.steps + 1
    observation = {'x': self.x, 'more': [self.steps]}
    if self.steps == 3:
      return dm_env.truncation(1.0, observation, self.last_discount)
    return dm_env.transition(1.0, observation)


class Echo(gymnasium.Env):
  """Samples its observations, and checks and remembers its actions."""

  observations: ClassVar = []
  actions: ClassVar = []

  def __init__(self, observation_space=None, action_space=None, info=None):
    self.observation_space = observation_space or spaces.Discrete(2)
    self.action_space = action_space or spaces.Discrete(2)
    self.info = info or {}

  def reset(self, *, seed=None, options=None):
    self.observations.append(self.observation_space.sample())
    return self.observations[-1], self.info

  def step(self, action):
    assert self.action_space.contains(action), action
    assert action.dtype == self.action_space.dtype
    self.actions.append(action)
    return self.reset()[0], 0, False, False, self.info


class Faulty(Walk):
  """Commits its fault when an action is 1, which the probe's never is."""

  def __init__(self, fault, folder=None):
    super().__init__(length=100)
    self.fault, self.folder = fault, folder
    self.note('built')

  def note(self, event):
    if self.folder:
      pathlib.Path(self.folder, f'{event}-{os.getpid()}').touch()

  def close(self):
    self.note('closed')

  def render(self):
    os._exit(1)  # As MuJoCo does without a GL context.

  def step(self, action):
    observation, reward, terminated, _, info = super().step(action)
    fault = self.fault if action[0] == 1 else None
    if fault:
      self.note('fault')
    if fault == 'raise':
      raise KeyError('the gearbox broke')
    if fault == 'sys.exit':
      sys.exit('no licence')
    if fault == 'exit':
      os._exit(7)
    if fault == 'kill':
      os.kill(os.getpid(), signal.SIGKILL)
    if fault == 'slow':
      time.sleep(0.1)
    if fault == 'hang':
      time.sleep(600)
    if fault == 'native hang':  # Deaf to signals, and holding the GIL.
      signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
      ctypes.PyDLL(None).sleep(600)
    if fault == 'four values':
      return observation, reward, terminated, info
    observations = {'nan': np.array([0, np.nan]), 'shape': np.zeros(1)}
    rewards = {'inf reward': np.inf, 'no reward': None}
    infos = {'nan cost': {'cost': np.nan}, 'costs': {'cost': [1, 2]}, 'no cost': {}}
    observation = observations.get(fault, observation)
    return observation, rewards.get(fault, reward), False, False, infos.get(fault, info)


class Spy(Walk):
  """Observes its process id, and whether that process has imported JAX."""

  def __init__(self, seconds=0.0):
    super().__init__()
    self.seconds = seconds

  def step(self, action):
    time.sleep(self.seconds)
    return np.array([os.getpid(), 'jax' in sys.modules]), 0.0, False, False, {}


def wrapped_walk():
  return gymnasium.make('FakeWalk-v0', length=100, disable_env_checker=True)


@gin.configurable
def configured_walk(length, noise=None):
  return Walk(length=length)


@gin.configurable
def double(value):
  return 2 * value


@gin.configurable
def distance(observation, action, next_observation, info, scale=1.0):
  return scale * (next_observation[0] - observation[0])
