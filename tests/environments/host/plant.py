"""A small simulator with two named costs, which counts its calls."""

import os

import gymnasium
import numpy as np


class Plant(gymnasium.Env):
  observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
  action_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
  calls = 0

  def __init__(self, ends=0.0, fault=None, wear=2.0):
    self._ends, self._fault, self._wear = ends, fault, wear

  def reset(self, *, seed=None, options=None):
    super().reset(seed=seed)
    self._steps = 0
    return np.zeros(1, np.float32), {}

  def step(self, action):
    Plant.calls += 1
    self._steps += 1
    power = float(action[0])
    cost = {'wear': self._wear, 'heat': power}
    if self._steps == 15 and self._fault == 'renames':
      cost = {'heat': power}
    elif self._steps == 15 and self._fault == 'raises':
      raise ValueError('the pump seized')
    elif self._steps == 15 and self._fault == 'exits':
      os._exit(7)
    info = {'cost': cost, 'fuel': np.float32(3), 'self': self}
    observation = self.np_random.normal(size=1).astype(np.float32)
    return observation, power, self.np_random.random() < self._ends, False, info


gymnasium.register('Plant-v0', entry_point=Plant, max_episode_steps=20)
