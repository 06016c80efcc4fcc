"""Gymnasium-Robotics' Adroit tasks, with D4RL's rewards and episode ends.

In three of them, D4RL charges for the distance from the palm to the object, where
some versions of Gymnasium-Robotics pay for it. So those rewards are computed here.
"""

from typing import Any

import numpy as np
from gymnasium_robotics.envs.adroit_hand import (
  adroit_door,
  adroit_hammer,
  adroit_pen,
  adroit_relocate,
)


def _distance(a: np.ndarray, b: np.ndarray) -> float:
  return float(np.linalg.norm(a - b))


class _OwnReward:
  data: Any
  _reward: Any

  def __init__(self, render_mode: str | None = None):
    super().__init__(render_mode=render_mode)  # type: ignore[call-arg]

  def step(self, action: Any) -> tuple[Any, ...]:
    observation, _, *rest = super().step(action)  # type: ignore[misc]
    return observation, float(self._reward()), *rest

  def _site(self, name: str) -> np.ndarray:
    return self.data.site(name).xpos


class Door(_OwnReward, adroit_door.AdroitHandDoorEnv):
  def _reward(self) -> float:
    angle = self.data.joint('door_hinge').qpos[0]
    reach = _distance(self._site('S_grasp'), self._site('S_handle'))
    bonus = 2 * (angle > 0.2) + 8 * (angle > 1.0) + 10 * (angle > 1.35)
    motion = np.square(self.data.qvel).sum()
    return bonus - 0.1 * reach - 0.1 * (angle - 1.57) ** 2 - 1e-5 * motion


class Hammer(_OwnReward, adroit_hammer.AdroitHandHammerEnv):
  def _reward(self) -> float:
    hammer, head = self.data.body('Object').xpos, self._site('tool')
    nail = self._site('S_target')
    reach = _distance(self._site('S_grasp'), hammer)
    left = _distance(nail, self._site('nail_goal'))
    is_lifted = min(hammer[2], head[2]) > 0.04
    bonus = 2 * is_lifted + 25 * (left < 0.02) + 75 * (left < 0.01)
    motion = np.linalg.norm(self.data.qvel)
    return bonus - 0.1 * reach - _distance(head, nail) - 10 * left - 0.01 * motion


class Relocate(_OwnReward, adroit_relocate.AdroitHandRelocateEnv):
  def _reward(self) -> float:
    ball = self.data.body('Object').xpos
    palm, target = self._site('S_grasp'), self._site('target')
    left = _distance(ball, target)
    carrying = (ball[2] > 0.04) * (1 - 0.5 * (_distance(palm, target) + left))
    bonus = 10 * (left < 0.1) + 20 * (left < 0.05)
    return bonus + carrying - 0.1 * _distance(palm, ball)


class Pen(adroit_pen.AdroitHandPenEnv):
  """Dropping the pen ends the episode."""

  def __init__(self, render_mode: str | None = None):
    super().__init__(render_mode=render_mode)

  def step(self, action: Any) -> tuple[Any, ...]:
    observation, reward, _, truncated, info = super().step(action)
    is_dropped = bool(self.data.body('Object').xpos[2] < 0.075)
    return observation, reward, is_dropped, truncated, info
