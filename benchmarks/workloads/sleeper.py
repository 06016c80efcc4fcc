"""A slow simulator. One that sleeps can scale past the number of cores."""

import time
from typing import Any

import gymnasium
import numpy as np


class Sleeper(gymnasium.Env):
  more_seconds = 0.0  # For each step of all those in this process.

  def __init__(self, seconds: float, computes: bool = False):
    self._seconds, self._computes = seconds, computes
    self.observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

  def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
    return np.zeros(4, np.float32), {}

  def step(self, action: np.ndarray) -> tuple[Any, ...]:
    seconds = self._seconds + self.more_seconds
    if self._computes:
      end = time.thread_time() + seconds
      while time.thread_time() < end:
        pass
    else:
      time.sleep(seconds)
    return np.zeros(4, np.float32), 0.0, False, False, {}


gymnasium.register('Sleeper-v0', Sleeper, max_episode_steps=100)
