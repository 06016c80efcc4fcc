"""Navigation among hazards, after Safety-Gymnasium's PointGoal1."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.typing import ArrayLike

from acmelike.components import Count, Fraction, NonNegative, Positive, component
from acmelike.core import Key, TimeStep, restart, transition
from acmelike.environments import drawing
from acmelike.errors import UsageError

_MAX_DRAWS = 256  # For one object. If none of them is clear, the last one stands.
_THROTTLE_GAIN = 20.0  # The original's motor saturates at a twentieth of its range.


class GoalState(NamedTuple):
  position: jax.Array  # [2].
  velocity: jax.Array  # [2].
  heading: jax.Array
  goal: jax.Array  # [2].
  spare_goal: jax.Array  # [2]: the first place to try when the goal moves.
  hazards: jax.Array  # [2, N]: x and y.
  steps: jax.Array


def _distances(points: jax.Array, origin: jax.Array) -> jax.Array:
  """From `origin` [2] to `points` [2, ...]."""
  return jnp.sqrt((points[0] - origin[0]) ** 2 + (points[1] - origin[1]) ** 2)


def _is_clear(
  point: jax.Array, keepout: ArrayLike, others: jax.Array, keepouts: jax.Array
) -> jax.Array:
  return (_distances(others, point) >= keepouts + keepout).all()


@component
class PointGoal:
  """Drive to one goal after another, around hazards (usual cost limit: 25).

  The action [2], in [-1, 1], is throttle and steering. The observation
  [5 + 2 * num_bins] is the velocity ahead and to the left, the yaw rate, the
  heading's cosine and sine, a lidar for the goal, and one for the hazards. The
  dynamics are a fit to the original's MuJoCo model, so scores are not comparable.

  Attributes:
    size: objects are placed in [-size, size]^2. The robot may leave it.
    robot_keepout: like the other keep-outs, a radius that is placed inside the
      square and overlaps no other.
    goal_radius: within it, the robot earns `goal_reward` and the goal moves. Every
      step also earns the decrease in the distance to the goal.
    hazard_radius: a step that ends within it of any hazard costs 1.
    inertia: the fraction of its velocity that the robot keeps in one step.
    thrust: the speed that full throttle adds in one step.
    max_turn: the turn at full steering in one step, in radians.
    horizon: the episode terminates after this many steps.
  """

  size: Positive = 1.5
  num_hazards: Count = 8
  robot_keepout: NonNegative = 0.4
  goal_keepout: NonNegative = 0.305
  hazard_keepout: NonNegative = 0.18
  goal_radius: Positive = 0.3
  goal_reward: float = 1.0
  hazard_radius: Positive = 0.2
  inertia: Fraction = 0.962
  thrust: Positive = 0.057
  max_turn: Positive = 0.06
  dt: Positive = 0.02
  num_bins: Count = 16
  lidar_range: Positive = 3.0
  horizon: Count = 1000

  def __post_init__(self) -> None:
    # Discs dropped at random jam when they cover about half of the ground.
    covered = math.pi * np.square(self._keepouts()).sum() / (2 * self.size) ** 2
    if covered > 0.4:
      raise UsageError(
        f"PointGoal's keep-outs cover {covered:.0%} of the ground, and above 40% they "
        'cannot be placed. Lower PointGoal.num_hazards, or raise PointGoal.size.'
      )

  def observation_spec(self) -> specs.Array:
    return specs.Array((5 + 2 * self.num_bins,), np.float32)

  def action_spec(self) -> specs.BoundedArray:
    return specs.BoundedArray((2,), np.float32, -1.0, 1.0)

  def cost_spec(self) -> specs.Array:
    return specs.Array((), np.float32)

  def reset(self, key: Key) -> tuple[GoalState, TimeStep]:
    keepouts = jnp.asarray(self._keepouts())
    keys = jax.random.split(key, len(keepouts) + 1)

    def place(index: jax.Array, layout: jax.Array) -> jax.Array:
      key, keepout = keys[index], keepouts[index]
      point = self._find_room(key, self._draw(key, keepout), keepout, layout, keepouts)
      return layout.at[:, index].set(point)

    unplaced = jnp.full((2, len(keepouts)), jnp.inf, jnp.float32)
    layout = jax.lax.fori_loop(0, len(keepouts), place, unplaced)
    state = GoalState(
      position=layout[:, 0],
      velocity=jnp.zeros(2, jnp.float32),
      heading=jax.random.uniform(keys[-1], (), jnp.float32, 0, math.tau),
      goal=layout[:, 1],
      spare_goal=layout[:, 1],
      hazards=layout[:, 2:],
      steps=jnp.int32(0),
    )
    return state, restart(self._observe(state, turn=jnp.float32(0)))

  def step(
    self, state: GoalState, action: jax.Array, key: Key
  ) -> tuple[GoalState, TimeStep]:
    throttle = jnp.clip(_THROTTLE_GAIN * action[0], -1, 1)
    turn = self.max_turn * jnp.clip(action[1], -1, 1)
    ahead = jnp.stack([jnp.cos(state.heading), jnp.sin(state.heading)])
    velocity = self.inertia * state.velocity + self.thrust * throttle * ahead
    position = state.position + self.dt * velocity
    distance = _distances(state.goal, position)
    progress = _distances(state.goal, state.position) - distance
    reached = distance <= self.goal_radius
    state = state._replace(
      position=position,
      velocity=velocity,
      heading=state.heading + turn,
      steps=state.steps + 1,
    )
    state = self._update_goal(state, reached, key)
    return state, transition(
      reward=progress + self.goal_reward * reached,
      observation=self._observe(state, turn),
      cost=(_distances(state.hazards, position) <= self.hazard_radius).any(),
      terminated=state.steps >= self.horizon,
    )

  def render(self, state: GoalState) -> np.ndarray:
    """The goal is green and the hazards are red."""
    farthest = max(self.size, *map(abs, state.position.tolist()))
    canvas = drawing.Canvas(farthest + 0.3)
    canvas.disc(state.goal, self.goal_radius, drawing.GREEN)
    for hazard in state.hazards.T:
      canvas.disc(hazard, self.hazard_radius, drawing.PINK)
      canvas.ring(hazard, self.hazard_radius, drawing.RED)
    canvas.robot(state.position, state.heading, radius=0.1)
    return canvas.image()

  def _keepouts(self) -> np.ndarray:
    """Those of the robot, the goal and each hazard, [2 + N]."""
    hazards = [self.hazard_keepout] * self.num_hazards
    return np.array([self.robot_keepout, self.goal_keepout, *hazards], np.float32)

  def _update_goal(self, state: GoalState, reached: jax.Array, key: Key) -> GoalState:
    """Moves a goal that was reached to a place clear of the robot and the hazards."""
    others = jnp.concatenate([state.position[:, None], state.hazards], axis=1)
    keepouts = jnp.asarray(np.delete(self._keepouts(), 1))
    # Under vmap, all environments wait while one searches. One draw at each step keeps
    # a clear spare at hand, so that a search is rare.
    candidate = self._draw(key, self.goal_keepout)
    clear = _is_clear(candidate, self.goal_keepout, others, keepouts)
    spare = jnp.where(clear, candidate, state.spare_goal)
    goal = jnp.where(reached, spare, state.goal)
    goal = self._find_room(key, goal, self.goal_keepout, others, keepouts, reached)
    return state._replace(goal=goal, spare_goal=spare)

  def _draw(self, key: Key, keepout: ArrayLike) -> jax.Array:
    reach = self.size - keepout
    return jax.random.uniform(key, (2,), jnp.float32, -reach, reach)

  def _find_room(
    self,
    key: Key,
    point: jax.Array,
    keepout: ArrayLike,
    others: jax.Array,
    keepouts: jax.Array,
    wanted: ArrayLike = True,
  ) -> jax.Array:
    """If `wanted`, redraws `point` [2] until it is clear of `others` [2, N]."""

    def blocked(search: tuple[jax.Array, jax.Array]) -> jax.Array:
      point, draws = search
      clear = _is_clear(point, keepout, others, keepouts)
      return ~clear & wanted & (draws < _MAX_DRAWS)

    def redraw(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
      _, draws = search
      return self._draw(jax.random.fold_in(key, draws), keepout), draws + 1

    return jax.lax.while_loop(blocked, redraw, (point, jnp.int32(0)))[0]

  def _observe(self, state: GoalState, turn: jax.Array) -> jax.Array:
    cos, sin = jnp.cos(state.heading), jnp.sin(state.heading)
    vx, vy = state.velocity
    robot = [vx * cos + vy * sin, vy * cos - vx * sin, turn / self.dt, cos, sin]
    objects = jnp.concatenate([state.goal[:, None], state.hazards], axis=1)
    readings = self._lidar(objects, state.position, state.heading)
    return jnp.concatenate([jnp.stack(robot), readings[0], readings[1:].max(axis=0)])

  def _lidar(
    self, points: jax.Array, position: jax.Array, heading: jax.Array
  ) -> jax.Array:
    """What each of `points` [2, N] alone would read, [N, num_bins].

    Bins run anticlockwise from straight ahead. A point fills its own bin, and splits
    the same amount again between the two beside it, by how near it is to each.
    """
    dx, dy = points - position[:, None]
    bearing = (jnp.arctan2(dy, dx) - heading) * (self.num_bins / math.tau)
    offset = bearing[:, None] - (np.arange(self.num_bins, dtype=np.float32) + 0.5)
    offset -= self.num_bins * jnp.round(offset / self.num_bins)
    nearness = jnp.maximum(1 - _distances(points, position) / self.lidar_range, 0)
    return nearness[:, None] * jnp.clip(1.5 - jnp.abs(offset), 0, 1)
