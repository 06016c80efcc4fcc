"""A simulator that fails now and then. Workers import it, so it imports no JAX."""

import os
import time

import gymnasium
import numpy as np

LENGTH = 5


class Glitchy(gymnasium.Env):
  """Observes (its episode's number, the steps taken, the step that will fail or 0).

  Each step pays 1 and costs 1, and the fifth terminates. One that has failed stays
  broken, so it must be built anew. The probe's simulator, of seed 0, never fails.
  """

  observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
  action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

  def __init__(self, faults=('raise', 'nan', 'nan reward'), rate=0.0, in_reset=0.0):
    self.faults, self.rate, self.in_reset = faults, rate, in_reset
    self.is_broken = False

  def reset(self, *, seed=None, options=None):
    super().reset(seed=seed)
    if seed == 0:
      self.rate = self.in_reset = 0
    random = self.np_random
    doom = random.integers(1, LENGTH + 1) * (random.random() < self.rate)
    self.state = np.array([random.integers(2**20), 0.0, doom])
    if random.random() < self.in_reset:
      return self.fail(random.choice(['raise', 'nan']))[0], {}
    return self.state.copy(), {}

  def step(self, action):
    if self.is_broken:
      os._exit(99)
    self.state[1] += 1
    if self.state[1] == self.state[2] or action[0] == -0.75:
      return self.fail(self.np_random.choice(self.faults))
    return self.state.copy(), 1.0, self.state[1] == LENGTH, False, {'cost': 1.0}

  def fail(self, fault):
    self.is_broken = True
    if fault == 'raise':
      raise OSError('The cable is loose.')
    if fault == 'exit':
      os._exit(7)
    if fault == 'hang':
      time.sleep(600)
    observation = self.state * (np.nan if fault == 'nan' else 1)
    return (
      observation,
      np.nan if fault == 'nan reward' else -99,
      True,
      False,
      {'cost': 9},
    )


gymnasium.register('Glitchy-v0', Glitchy)
NAME = f'gymnasium:{__name__}:Glitchy-v0'
