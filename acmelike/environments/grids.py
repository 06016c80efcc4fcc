"""Families of grid worlds: how their levels are drawn, and what they look like."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, Index, component
from acmelike.core import Key, Tree
from acmelike.environments import drawing, grid_dynamics
from acmelike.environments.grid_dynamics import Grid, GridLevel, GridState, take_cells
from acmelike.environments.levels import Family, check_range
from acmelike.errors import UsageError
from acmelike.maths.draws import log_uniform, log_uniform_integer

_MAX_SIZE = 64
_MAX_FIXED_OBJECTS = 10  # Each doubles the states.


class _Grids(Family):
  moving_objects: bool

  @property
  @abc.abstractmethod
  def _extent(self) -> tuple[int, int, int]:
    """The most cells a side, objects, and kinds of object."""

  @abc.abstractmethod
  def _draw(self, key: Key, side: int, num_objects: int) -> GridLevel:
    """A level, padded to those sizes."""

  @property
  def has_exact_returns(self) -> bool:
    return not self.moving_objects

  def observation_spec(self) -> Tree:
    side, num_objects, _ = self._extent
    if self._num_planes:
      return specs.Array(((1 + self._num_planes) * side**2 + 1,), np.float32)
    objects = specs.DiscreteArray(2**num_objects)  # A bit for each that is present.
    return {'cell': specs.DiscreteArray(side**2), 'objects': objects}

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(len(grid_dynamics.MOVES))

  def draw_level(self, key: Key) -> GridLevel:
    return self._draw(key, *self._extent[:2])

  def at_level(self, level: GridLevel) -> Grid:
    return Grid(self, level, self._num_planes)

  def render(self, state: GridState) -> np.ndarray:
    return _picture(self.level, state)

  def render_level(self, level: GridLevel) -> np.ndarray:
    return _picture(level, GridState(level.start, level.exists, None, 0))

  @property
  def _num_planes(self) -> int | None:
    return self._extent[2] if self.moving_objects else None

  def _check_fits(self, free_cells: int) -> None:
    name, (side, num_objects, _) = type(self).__name__, self._extent
    if side > _MAX_SIZE:
      raise UsageError(f'{name} has {side} cells a side, and the limit is {_MAX_SIZE}.')
    if num_objects >= free_cells:
      raise UsageError(
        f'{name} has more objects than free cells: {num_objects} and the agent, for '
        f'{free_cells}. Use fewer objects or walls, or a larger grid.'
      )
    if num_objects > _MAX_FIXED_OBJECTS and not self.moving_objects:
      raise UsageError(
        f'{name} has {num_objects} objects. Without moving_objects each doubles the '
        f'states, and the limit is {_MAX_FIXED_OBJECTS}.'
      )


@component
class GridWorld(_Grids):
  """One design of grid world. Its levels differ in where the agent and objects lie.

  Attributes:
    size: cells a side.
    objects: for each kind, (count, reward, the probability that collecting one ends
      the episode, the probability in each step that a collected one respawns).
    horizon: the steps in an episode.
    walls: cells, numbered row by row from 0.
    moving_objects: objects take a random free cell at each reset and respawn. The
      observation is then a plane for the agent and for each kind, and 0.001 * time.
    seed: picks the level when it is used as an ordinary environment.
  """

  size: Count = 5
  objects: Sequence[Sequence[float]] = ((1, 1, 0, 0.05), (1, -1, 0.5, 0.1))
  horizon: Count = 50
  walls: Sequence[Index] = ()
  moving_objects: bool = False
  seed: Index = 0

  def __post_init__(self) -> None:
    for kind in self.objects or [()]:
      has_count = len(kind) == 4 and kind[0] >= 1 and kind[0] % 1 == 0
      if not (has_count and all(0 <= p <= 1 for p in kind[2:])):
        raise UsageError(
          'GridWorld.objects must hold (count, reward, probability of ending, '
          f'probability of respawning) for each kind, but holds {kind}.'
        )
    if max(self.walls, default=0) >= self.size**2:
      raise UsageError(
        f'GridWorld.walls has cell {max(self.walls)}, but a grid of size {self.size} '
        f'ends at {self.size**2 - 1}.'
      )
    self._check_fits(self.size**2 - len(set(self.walls)))

  @property
  def max_episode_steps(self) -> int:
    return self.horizon

  @property
  def _extent(self) -> tuple[int, int, int]:
    return self.size, sum(int(kind[0]) for kind in self.objects), len(self.objects)

  def _draw(self, key: Key, side: int, num_objects: int) -> GridLevel:
    table = np.array(self.objects, np.float32)
    kinds = np.repeat(np.arange(len(table)), table[:, 0].astype(int))
    exists = jnp.arange(num_objects) < len(kinds)
    kinds = np.pad(kinds, (0, num_objects - len(kinds)))
    inside = np.isin(np.arange(self.size**2), self.walls).reshape(self.size, -1)
    walls = jnp.asarray(_padded(inside, side))
    cells, _ = take_cells(key, ~walls, jnp.append(True, exists))
    return GridLevel(
      jnp.int32(self.size),
      walls,
      cells[0],
      jnp.int32(self.horizon),
      exists,
      cells[1:],
      jnp.asarray(kinds, jnp.int32),
      *jnp.asarray(table[kinds, 1:].T),
    )


@component
class RandomGrids(_Grids):
  """Fully randomised grid worlds (Jackson et al. 2023). Each range is inclusive.

  Each object is its own kind. Its probability of ending the episode is log-uniform in
  [0.01, 1], and of respawning, in [0.001, 0.1]. Walls may shut objects off.

  Attributes:
    sizes: cells a side, uniform. By default (4, 6), unless there are layouts.
    object_counts: uniform.
    horizons: log-uniform.
    num_walls: single cells of the largest grid, so a smaller one gets fewer.
    first_reward: uniform, of the first object.
    other_rewards: uniform.
    layouts: pictures of square mazes, in which '#' is a wall and '.' is free, with
      white space between rows. A level takes one, and its size.
    moving_objects: see `GridWorld`.
    seed: picks the level when it is used as an ordinary environment.
  """

  sizes: Sequence[Count] | None = None
  object_counts: Sequence[Count] = (1, 3)
  horizons: Sequence[Count] = (20, 100)
  num_walls: Index = 0
  first_reward: Sequence[float] = (0.0, 1.0)
  other_rewards: Sequence[float] = (-1.0, 1.0)
  layouts: Sequence[str] = ()
  moving_objects: bool = False
  seed: Index = 0

  def __post_init__(self) -> None:
    if self.sizes and self.layouts:
      raise UsageError('Give RandomGrids.sizes or RandomGrids.layouts, not both.')
    check_range('RandomGrids.sizes', self._sizes)
    for name in ('object_counts', 'horizons', 'first_reward', 'other_rewards'):
      check_range(f'RandomGrids.{name}', vars(self)[name])
    free = [int((~maze).sum()) for maze in self._mazes] or [self._sizes[0] ** 2]
    self._check_fits(min(*free, max(0, self._extent[0] ** 2 - self.num_walls)))

  @property
  def max_episode_steps(self) -> int:
    return self.horizons[1]

  @property
  def _sizes(self) -> Sequence[int]:
    return self.sizes or (4, 6)

  @property
  def _mazes(self) -> list[np.ndarray]:
    return [_read_layout(layout) for layout in self.layouts]

  @property
  def _extent(self) -> tuple[int, int, int]:
    side = max(map(len, self._mazes), default=self._sizes[1])
    return side, self.object_counts[1], self.object_counts[1]

  def _draw(self, key: Key, side: int, num_objects: int) -> GridLevel:
    keys = iter(jax.random.split(key, 8))
    sizes = range(self._sizes[0], self._sizes[1] + 1)
    plans = self._mazes or [np.zeros((size, size), bool) for size in sizes]
    plan = jax.random.randint(next(keys), (), 0, len(plans))
    walls = jnp.array([_padded(inside, side) for inside in plans])[plan]
    fewest, most = self.object_counts
    count = jax.random.randint(next(keys), (), fewest, most + 1)
    exists = jnp.arange(num_objects) < count
    # Walls come last, so that they never leave an object without a cell.
    cells, free = take_cells(next(keys), ~walls, jnp.append(True, exists))
    if self.num_walls:
      largest = ~_padded(np.zeros(self._extent[:1] * 2, bool), side)
      wanted = jnp.ones(self.num_walls, bool)
      _, left = take_cells(next(keys), (free | walls) & largest, wanted)
      walls |= largest & ~left & free
    ranges = np.array([self.first_reward] + [self.other_rewards] * (num_objects - 1))
    return GridLevel(
      size=jnp.array([len(inside) for inside in plans], jnp.int32)[plan],
      walls=walls,
      start=cells[0],
      horizon=log_uniform_integer(next(keys), *self.horizons),
      exists=exists,
      cells=cells[1:],
      kinds=jnp.arange(num_objects, dtype=jnp.int32),
      rewards=jax.random.uniform(next(keys), exists.shape, jnp.float32, *ranges.T),
      end_chances=log_uniform(next(keys), 0.01, 1.0, exists.shape),
      respawn_chances=log_uniform(next(keys), 0.001, 0.1, exists.shape),
    )


@component
class GridMixture(_Grids):
  """Draws each level from one of several families, chosen uniformly.

  Attributes:
    families: in all of which objects move, or in none.
    seed: picks the level when it is used as an ordinary environment.
  """

  families: Sequence[GridWorld | RandomGrids]
  seed: Index = 0

  def __post_init__(self) -> None:
    if len({family.moving_objects for family in self.families}) != 1:
      raise UsageError(
        'GridMixture.families must hold at least one family, and all must have the '
        'same moving_objects.'
      )

  @property
  def moving_objects(self) -> bool:  # type: ignore[override]
    return self.families[0].moving_objects

  @property
  def max_episode_steps(self) -> int:
    return max(family.max_episode_steps for family in self.families)

  @property
  def _extent(self) -> Any:
    return tuple(map(max, zip(*(each._extent for each in self.families), strict=True)))

  def _draw(self, key: Key, side: int, num_objects: int) -> GridLevel:
    choice_key, key = jax.random.split(key)
    choice = jax.random.randint(choice_key, (), 0, len(self.families))
    levels = [family._draw(key, side, num_objects) for family in self.families]
    return jax.tree.map(lambda *each: jnp.stack(each)[choice], *levels)


def _padded(walls: np.ndarray, side: int) -> np.ndarray:
  return np.pad(walls, (0, side - len(walls)), constant_values=True).ravel()


def _read_layout(layout: str) -> np.ndarray:
  rows = layout.split()
  if not rows or any(len(row) != len(rows) or row.strip('#.') for row in rows):
    raise UsageError(
      "Each of RandomGrids.layouts must be a square of '#' and '.', with white space "
      f'between its rows, but one is {layout!r:.80}.'
    )
  return np.array([[mark == '#' for mark in row] for row in rows])


def _picture(level: GridLevel, state: GridState) -> np.ndarray:
  """Objects are green or red discs, by their reward. A ring marks a likely ending."""
  side, size = math.isqrt(len(level.walls)), int(level.size)
  canvas = drawing.Canvas(size / 2)

  def centre(cell: int) -> np.ndarray:
    return np.array([cell % side + 0.5 - size / 2, size / 2 - cell // side - 0.5])

  canvas.box((-size, -size), (size, size), drawing.GREY)
  for cell in (row * side + column for row in range(size) for column in range(size)):
    colour = drawing.INK if level.walls[cell] else drawing.PAPER
    canvas.box(centre(cell) - 0.48, centre(cell) + 0.48, colour)
  cells = level.cells if state.object_cells is None else state.object_cells
  for i in np.flatnonzero(state.present):
    colour = drawing.GREEN if level.rewards[i] > 0 else drawing.RED
    canvas.disc(centre(cells[i]), 0.1 + 0.28 * min(abs(level.rewards[i]), 1), colour)
    if level.end_chances[i] >= 0.5:
      canvas.ring(centre(cells[i]), 0.43, drawing.INK)
  canvas.box(centre(state.cell) - 0.25, centre(state.cell) + 0.25, drawing.BLUE)
  return canvas.image()
