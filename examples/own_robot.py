"""CPO on a MuJoCo robot of your own: a crane that must not swing its load.

python examples/run.py --gin_files=examples/own_robot.gin

Needs the 'mujoco' extra. The robot is in own_robot.xml.
"""

import pathlib
from typing import Any, ClassVar

import gin
import gymnasium
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv


@gin.configurable
class Crane(MujocoEnv):
  """Pays for being near the target. A step with the load swung too far costs 1."""

  metadata: ClassVar[dict[str, Any]] = {'render_modes': ['rgb_array'], 'render_fps': 20}

  def __init__(self, max_swing: float = 0.2, render_mode: str | None = None):
    self._max_swing = max_swing  # In radians.
    super().__init__(
      str(pathlib.Path(__file__).absolute().with_suffix('.xml')),
      frame_skip=2,
      observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64),
      render_mode=render_mode,
      camera_name='side',
    )

  def reset_model(self) -> np.ndarray:
    self.set_state(self.np_random.normal(scale=0.02, size=2), np.zeros(2))
    return self.state_vector()

  def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
    self.do_simulation(action, self.frame_skip)
    position, swing = self.data.qpos
    reward = 1 - abs(position - self.model.site('target').pos[0]) / 2
    info = {'cost': float(abs(swing) > self._max_swing)}
    return self.state_vector(), reward, False, False, info
