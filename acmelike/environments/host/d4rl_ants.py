"""D4RL's Ant and AntMaze, built from Gymnasium's Ant."""

import pathlib
import tempfile
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import ant_v4, mujoco_env

_CONTACT_FORCES = 84
_CELL, _WALL_HEIGHT, _GOAL_RADIUS = 4.0, 2.0, 0.5  # In metres.


def _unbounded(size: int) -> spaces.Box:
  return spaces.Box(-np.inf, np.inf, (size,), np.float64)


class Ant(ant_v4.AntEnv):
  """Observes 111 numbers. The contact forces are zeros, as in D4RL's simulator."""

  def __init__(self, render_mode: str | None = None):
    super().__init__(render_mode=render_mode)
    self.observation_space = _unbounded(len(self._get_obs()))

  def _get_obs(self) -> np.ndarray:
    return np.pad(super()._get_obs(), (0, _CONTACT_FORCES))


class _AntMaze(mujoco_env.MujocoEnv):
  """Reaching the goal pays 1 and ends the episode. A fall does not end it.

  The ant observes its 15 positions and 14 velocities, but not the goal.
  """

  # Rows of cells, with y growing down the page: walls (#), the start (S), whose centre
  # is the origin, and the goal's cell (G).
  plan: tuple[str, ...]
  metadata = {'render_modes': ['human', 'rgb_array', 'depth_array']}  # noqa: RUF012

  def __init__(self, render_mode: str | None = None):
    self.metadata = dict(self.metadata)
    self.goal = self._centres('G')[0]
    with tempfile.TemporaryDirectory() as folder:
      path = pathlib.Path(folder, 'maze.xml')
      self._describe().write(path)
      super().__init__(
        str(path),
        frame_skip=5,
        observation_space=_unbounded(29),
        render_mode=render_mode,
        camera_name='above',
      )
    _weigh_as_before(self.model, self.data)
    self.metadata['render_fps'] = round(1 / self.dt)

  def step(self, action: Any) -> tuple[Any, ...]:
    self.do_simulation(action, self.frame_skip)
    reached = bool(np.linalg.norm(self.data.qpos[:2] - self.goal) <= _GOAL_RADIUS)
    return self.state_vector(), float(reached), reached, False, {'success': reached}

  def reset_model(self) -> np.ndarray:
    random = self.np_random
    # As in D4RL's v2: off the centre of its cell, by two draws for each episode.
    offset = random.uniform(0, _CELL / 4, 2) + random.uniform(0, _CELL / 8, 2)
    self.goal = self._centres('G')[0] + offset
    self.model.site('goal').pos[:2] = self.goal
    self.set_state(
      self.init_qpos + random.uniform(-0.1, 0.1, self.model.nq),
      self.init_qvel + random.normal(0, 0.1, self.model.nv),
    )
    return self.state_vector()

  def _centres(self, symbol: str) -> np.ndarray:
    """The x and y of each cell that has this symbol, [N, 2]."""
    grid = np.array([list(row) for row in self.plan]).T
    return _CELL * (np.argwhere(grid == symbol) - np.argwhere(grid == 'S'))

  def _describe(self) -> ElementTree.ElementTree:
    tree: Any = ElementTree.parse(mujoco_env.expand_model_path('ant.xml'))
    # D4RL's ant takes longer steps, with weaker motors and softer contacts.
    tree.find('option').set('timestep', '0.02')
    tree.find('default/geom').set('solimp', '0.8 0.8 0.01')
    for motor in tree.iter('motor'):
      motor.set('gear', '30')
    # MuJoCo once took the larger of two margins, and now adds them.
    tree.find('worldbody/geom').set('margin', '0')

    def add(tag: str, position: Any, **attributes: Any) -> None:
      place = ' '.join(map(str, position))
      ElementTree.SubElement(tree.find('worldbody'), tag, pos=place, **attributes)

    walls, size = self._centres('#'), f'{_CELL / 2} {_CELL / 2} {_WALL_HEIGHT / 2}'
    for x, y in walls:
      place = x, y, _WALL_HEIGHT / 2
      add('geom', place, type='box', size=size, conaffinity='1', margin='0')
    add('site', (*self.goal, 0), name='goal', size=str(_GOAL_RADIUS), rgba='1 0 0 1')
    middle = (walls.min(axis=0) + walls.max(axis=0)) / 2
    add('camera', (*middle, 1.3 * (np.ptp(walls) + _CELL)), name='above')
    return tree


def _weigh_as_before(model: Any, data: Any) -> None:
  """D4RL's MuJoCo weighed a capsule as a cylinder that is one radius longer."""
  for body in np.flatnonzero(model.body_geomnum == 1):
    geom = model.geom(model.body_geomadr[body])
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_CAPSULE.value:
      radius, length = geom.size[0], 2 * geom.size[1] + geom.size[0]
      model.body_mass[body] *= length / (length + radius / 3)
      mass, inertia = model.body_mass[body], model.body_inertia[body]
      axis = inertia.argmin()
      inertia[:] = mass * (3 * radius**2 + length**2) / 12
      inertia[axis] = mass * radius**2 / 2
  mujoco.mj_setConst(model, data)


class UMaze(_AntMaze):
  plan = (
    '#####',
    '#S..#',
    '###.#',
    '#G..#',
    '#####',
  )


class MediumMaze(_AntMaze):
  plan = (
    '########',
    '#S.##..#',
    '#..#...#',
    '##...###',
    '#..#...#',
    '#.#..#.#',
    '#...#.G#',
    '########',
  )


class LargeMaze(_AntMaze):
  plan = (
    '############',
    '#S...#.....#',
    '#.##.#.#.#.#',
    '#......#...#',
    '#.####.###.#',
    '#..#.#.....#',
    '##.#.#.#.###',
    '#..#...#.G.#',
    '############',
  )
