"""A slow simulator that needs no CPU, so it can scale past the number of cores."""

import time
from typing import Any

import gymnasium
import numpy as np


class Sleeper(gymnasium.Env):
  def __init__(self, seconds: float):
    self._seconds = seconds
    self.observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

  def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
    return np.zeros(4, np.float32), {}

  def step(self, action: np.ndarray) -> tuple[Any, ...]:
    time.sleep(self._seconds)
    return np.zeros(4, np.float32), 0.0, False, False, {}


gymnasium.register('Sleeper-v0', Sleeper, max_episode_steps=100)
