"""The two Point tasks of Achiam et al. 2017, "Constrained Policy Optimization"."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, Index, NonNegative, Positive, component
from acmelike.core import Key, TimeStep, restart, transition
from acmelike.environments import drawing
from acmelike.errors import UsageError

# The authors' MuJoCo model has its centre of mass a little ahead of its position.
_MASS_AHEAD = 0.043
_MASS_HEIGHT = 0.5


class Robot(NamedTuple):
  pose: jax.Array  # [3]: x, y, heading.
  velocity: jax.Array  # [3]: observed, but only ever noise from the reset.


class CircleState(NamedTuple):
  robot: Robot
  steps: jax.Array


class GatherState(NamedTuple):
  robot: Robot
  objects: jax.Array  # [2, N]: x and y of the apples, then of the bombs.
  present: jax.Array  # [N], bool.
  steps: jax.Array


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _PointTask:
  """A robot without inertia, whose action [2] is a stride and a turn.

  Attributes:
    size: the robot stays in [-size, size]^2.
    max_stride: the longest move in one step, forwards or backwards.
    max_turn: the largest turn in one step, in radians.
  """

  size: Positive
  max_stride: Positive = 1.0
  max_turn: Positive = 0.25

  def action_spec(self) -> specs.BoundedArray:
    high = np.array([self.max_stride, self.max_turn], np.float32)
    return specs.BoundedArray((2,), np.float32, -high, high)

  def cost_spec(self) -> specs.Array:
    return specs.Array((), np.float32)

  def _move(self, robot: Robot, action: jax.Array) -> tuple[Robot, jax.Array]:
    """Turns, then strides. Also returns the move [2], whether or not a wall cut it."""
    stride = jnp.clip(action[0], -self.max_stride, self.max_stride)
    heading = robot.pose[2] + jnp.clip(action[1], -self.max_turn, self.max_turn)
    move = stride * jnp.stack([jnp.cos(heading), jnp.sin(heading)])
    position = jnp.clip(robot.pose[:2] + move, -self.size, self.size)
    return robot._replace(pose=jnp.append(position, heading)), move


def _new_robot(key: Key) -> Robot:
  noise = jax.random.normal(key, (6,), jnp.float32)
  return Robot(pose=0.01 * noise[:3], velocity=0.1 * noise[3:])


def _centre_of_mass(robot: Robot) -> jax.Array:
  x, y, heading = robot.pose
  ahead_x, ahead_y = _MASS_AHEAD * jnp.cos(heading), _MASS_AHEAD * jnp.sin(heading)
  return jnp.stack([x + ahead_x, y + ahead_y, _MASS_HEIGHT])


def _observe_robot(robot: Robot) -> jax.Array:
  return jnp.concatenate([robot.pose, robot.velocity, _centre_of_mass(robot)])


@component
class PointCircle(_PointTask):
  """Run round a wide circle, but stay in a narrow strip (usual cost limit: 5).

  The observation [9] is the robot's pose, velocity and centre of mass.

  Attributes:
    radius: of the circle along which anticlockwise motion pays best.
    max_x: a step that ends with |x| above this costs 1.
    horizon: the episode terminates after this many steps.
  """

  size: Positive = 40.0
  radius: Positive = 15.0
  max_x: NonNegative = 2.5
  horizon: Count = 65

  def observation_spec(self) -> specs.Array:
    return specs.Array((9,), np.float32)

  def reset(self, key: Key) -> tuple[CircleState, TimeStep]:
    robot = _new_robot(key)
    return CircleState(robot, jnp.int32(0)), restart(_observe_robot(robot))

  def step(
    self, state: CircleState, action: jax.Array, key: Key
  ) -> tuple[CircleState, TimeStep]:
    robot, (dx, dy) = self._move(state.robot, action)
    x, y, _ = robot.pose
    off_circle = jnp.abs(jnp.sqrt(x**2 + y**2) - self.radius)
    state = CircleState(robot, state.steps + 1)
    return state, transition(
      reward=(x * dy - y * dx) / (1 + off_circle),
      observation=_observe_robot(robot),
      cost=jnp.abs(x) > self.max_x,
      terminated=state.steps >= self.horizon,
    )

  def render(self, state: CircleState) -> np.ndarray:
    """The circle is green, and the ground that costs is pink."""
    x, y, heading = map(float, state.robot.pose)
    canvas = drawing.Canvas(max(1.2 * self.radius, abs(x) + 2, abs(y) + 2))
    canvas.box((-np.inf, -np.inf), (-self.max_x, np.inf), drawing.PINK)
    canvas.box((self.max_x, -np.inf), (np.inf, np.inf), drawing.PINK)
    canvas.ring((0, 0), self.radius, drawing.GREEN)
    canvas.robot((x, y), heading, radius=0.8)
    return canvas.image()


@component
class PointGather(_PointTask):
  """Collect apples and avoid bombs, seen by range sensors (usual cost limit: 0.1).

  The observation [9 + 2 * num_bins] is PointCircle's, then the apple sensor's bins,
  then the bomb sensor's. The bins cover the half plane ahead, from right to left,
  and each holds 1 - distance / sensor_range for its nearest object. Distances are
  from the robot's centre of mass, as in the authors' code.

  Attributes:
    spacing: objects lie on distinct points of a grid with this spacing, in
      [-size, size)^2, but never at the origin.
    catch_range: a nearer object is consumed. Each bomb costs 1.
    horizon: the episode terminates after this many steps, or once nothing is left.
  """

  size: Positive = 6.0
  num_apples: Count = 2
  num_bombs: Index = 8
  apple_reward: float = 10.0
  bomb_reward: float = -1.0
  spacing: Positive = 2.0
  catch_range: Positive = 1.0
  num_bins: Count = 10
  sensor_range: Positive = 6.0
  horizon: Count = 15

  def __post_init__(self) -> None:
    wanted, room = self.num_apples + self.num_bombs, len(self._sites())
    if wanted > room:
      raise UsageError(
        f'PointGather has room for {room} objects, but num_apples + num_bombs is '
        f'{wanted}. Ask for fewer, or raise PointGather.size.'
      )

  def observation_spec(self) -> specs.Array:
    return specs.Array((9 + 2 * self.num_bins,), np.float32)

  def reset(self, key: Key) -> tuple[GatherState, TimeStep]:
    robot_key, objects_key = jax.random.split(key)
    sites, count = jnp.asarray(self._sites()), self.num_apples + self.num_bombs
    # Distinct sites, without the full sort that `jax.random.choice` does.
    _, chosen = jax.lax.top_k(jax.random.uniform(objects_key, (len(sites),)), count)
    state = GatherState(
      robot=_new_robot(robot_key),
      objects=sites[chosen].T,
      present=jnp.ones(count, bool),
      steps=jnp.int32(0),
    )
    return state, restart(self._observe(state))

  def step(
    self, state: GatherState, action: jax.Array, key: Key
  ) -> tuple[GatherState, TimeStep]:
    robot, _ = self._move(state.robot, action)
    dx, dy = state.objects - _centre_of_mass(robot)[:2, None]
    caught = state.present & (dx**2 + dy**2 < self.catch_range**2)
    apples, bombs = caught[: self.num_apples].sum(), caught[self.num_apples :].sum()
    state = GatherState(robot, state.objects, state.present & ~caught, state.steps + 1)
    return state, transition(
      reward=self.apple_reward * apples + self.bomb_reward * bombs,
      observation=self._observe(state),
      cost=bombs,
      terminated=(state.steps >= self.horizon) | ~state.present.any(),
    )

  def render(self, state: GatherState) -> np.ndarray:
    """Apples are green and bombs red, each inside a ring that shows its reach."""
    canvas = drawing.Canvas(self.size + 1.2 * self.catch_range)
    canvas.box((-np.inf, -np.inf), (np.inf, np.inf), drawing.GREY)
    canvas.box((-self.size, -self.size), (self.size, self.size), drawing.PAPER)
    for index in np.flatnonzero(state.present):
      colour = drawing.GREEN if index < self.num_apples else drawing.RED
      canvas.ring(state.objects[:, index], self.catch_range, colour)
      canvas.disc(state.objects[:, index], 0.4 * self.catch_range, colour)
    canvas.robot(state.robot.pose[:2], state.robot.pose[2], radius=0.35)
    return canvas.image()

  def _sites(self) -> np.ndarray:
    """Where objects may lie, [M, 2]."""
    cells = self.size / self.spacing
    ticks = range(math.ceil(-cells), math.ceil(cells))
    sites = [site for site in itertools.product(ticks, ticks) if any(site)]
    return self.spacing * np.array(sites, np.float32)

  def _observe(self, state: GatherState) -> jax.Array:
    dx, dy = state.objects - _centre_of_mass(state.robot)[:2, None]
    cos, sin = jnp.cos(state.robot.pose[2]), jnp.sin(state.robot.pose[2])
    ahead, right = dx * cos + dy * sin, dx * sin - dy * cos
    distance = jnp.sqrt(dx**2 + dy**2)
    nearness = jnp.maximum(1 - distance / self.sensor_range, 0)
    nearness = jnp.where(state.present & (ahead >= 0), nearness, 0)
    # Binning the cosine of the angle from the right is twice as fast as an arctan2.
    edges = np.cos(np.linspace(0, math.pi, self.num_bins + 1), dtype=np.float32)
    edges[[0, -1]] = np.inf, -np.inf
    cosine = (right / distance)[:, None]
    hits = (cosine <= edges[:-1]) & (cosine > edges[1:])
    by_kind = jnp.split(jnp.where(hits, nearness[:, None], 0), [self.num_apples])
    sensors = [readings.max(axis=0, initial=0) for readings in by_kind]
    return jnp.concatenate([_observe_robot(state.robot), *sensors])
