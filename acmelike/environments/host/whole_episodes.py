"""The game beneath Gymnasium wrappers that clip its rewards or end it at each life.

Learners should see what the wrappers make, and reports the raw score. So a lost
life becomes a discount of 0 within the episode, and the raw reward goes in the info.
"""

from typing import Any

import numpy as np

from acmelike.environments.host import parallel_envs
from acmelike.environments.host.spaces import ACTION_MASK
from acmelike.environments.host.task import DISCOUNT, RAW_REWARD

# The rewards that enter the innermost of these are the raw ones. The last two are
# Stable-Baselines3's, which are often copied; hence names, and not classes.
_OVER_RAW_REWARDS = {
  'ClipReward',
  'NormalizeReward',
  'RecordEpisodeStatistics',
  'ClipRewardEnv',
  'Monitor',
}


def wrappers_of(environment: Any) -> list[Any]:
  """From the outermost to the innermost."""
  import gymnasium

  layers = []
  while isinstance(environment, gymnasium.Wrapper):
    layers.append(environment)
    environment = environment.env
  return layers


def uncover(environment: Any) -> Any:
  """Something with the environment's `reset` and `step`, whose episodes are whole."""
  return _Game(environment) if wrappers_of(environment) else environment


class _Tap:
  """Watches the calls that reach one layer.

  It replaces the layer's methods. As a wrapper it would hide the layer's attributes
  from the one above, which may read them.
  """

  def __init__(self, layer: Any):
    self.reward, self.has_ended, self.resets = 0.0, False, 0
    self._step, self._reset = layer.step, layer.reset
    layer.step, layer.reset = self.step, self.reset

  def step(self, *arguments: Any, **keywords: Any) -> Any:
    result = self._step(*arguments, **keywords)
    self._note(result)
    return result

  def reset(self, *arguments: Any, **keywords: Any) -> Any:
    self.reward, self.has_ended, self.resets = 0.0, False, self.resets + 1
    return self._reset(*arguments, **keywords)

  def _note(self, result: Any) -> None:
    self.has_ended = len(result) > 4 and bool(result[-3] or result[-2])


class _RewardTap(_Tap):
  def _note(self, result: Any) -> None:
    self.reward += parallel_envs.scalar(result[1], 'reward')


class _Game:
  def __init__(self, environment: Any):
    import gymnasium

    layers = wrappers_of(environment)
    self._environment, self._core = environment, _Tap(layers[-1].env)
    scored = [
      layer
      for layer in layers
      if _OVER_RAW_REWARDS & {kind.__name__ for kind in type(layer).__mro__}
    ]
    self._scores = _RewardTap(scored[-1].env) if scored else None
    self._atari, self._lives = None, 0
    for layer in layers:
      is_atari = isinstance(layer, gymnasium.wrappers.AtariPreprocessing)
      if is_atari and layer.terminal_on_life_loss:
        # It would start a new game at each life lost.
        self._atari, layer.terminal_on_life_loss = layer, False
    self._next_start: Any = None
    self._resumes = False  # Whether a reset has been seen to let the game go on.

  def reset(self, seed: int | None) -> Any:
    start, self._next_start = self._next_start, None
    start = start or self._new_game(seed)
    if self._atari:
      self._lives = self._atari.ale.lives()
    return start

  def step(self, action: Any) -> Any:
    result = self._environment.step(action)
    if len(result) not in (5, 6):
      return result
    observation, *signals, terminated, truncated, info = result
    info = dict(info)
    if self._scores:
      info[RAW_REWARD], self._scores.reward = self._scores.reward, 0.0
    if self._atari:
      before, self._lives = self._lives, self._atari.ale.lives()
      if self._lives < before:
        info[DISCOUNT] = 0.0
    if terminated and not truncated and not self._core.has_ended:
      # A wrapper ended it. That was only a life if its reset lets the game go on.
      observation = parallel_envs.snapshot(observation)
      info = {
        key: x.copy() if isinstance(x, np.ndarray) else x for key, x in info.items()
      }
      resets, start = self._core.resets, self._environment.reset(seed=None)
      if self._core.resets == resets:
        observation, terminated, self._resumes = start[0], False, True
        info[DISCOUNT] = 0.0
        if ACTION_MASK in start[1]:
          info[ACTION_MASK] = start[1][ACTION_MASK]
      else:
        self._next_start = start
    return observation, *signals, terminated, truncated, info

  def _new_game(self, seed: int | None) -> Any:
    resets, start = self._core.resets, self._environment.reset(seed=seed)
    if not self._resumes or self._core.resets > resets:
      return start
    # A time limit came first, so the wrapper holds the reset back. Go beneath it.
    for layer in wrappers_of(self._environment):
      if self._core.resets == resets:
        layer.env.reset()
    return self._environment.reset(seed=seed)
