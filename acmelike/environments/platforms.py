"""Carts on platforms: the same reward at every step, until the cart rolls off."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, Fraction, Index, component
from acmelike.core import Key, TimeStep, Tree, restart, transition
from acmelike.core.random_bits import fast_random
from acmelike.environments import drawing
from acmelike.environments.levels import Family, check_range
from acmelike.environments.wrappers import InnerSpecs
from acmelike.errors import UsageError
from acmelike.maths.draws import log_uniform_integer

_TOP_SPEED = 2
_SPEEDS = 2 * _TOP_SPEED + 1
_MAX_REACH = 1000


class PlatformLevel(NamedTuple):
  reach: Any  # Cells from the middle to either end.
  horizon: Any
  slip: Any
  right_action: Any


class CartState(NamedTuple):
  position: Any
  speed: Any
  time: Any


@component
class Platforms(Family):
  """Two actions push a cart left or right. It starts at rest in the middle.

  A push changes its speed by 1, up to 2 cells a step. The observation numbers its
  position and speed. Rolling off is a termination, and the horizon a truncation.

  Attributes:
    reward: of every step. If it is positive the cart should stay on, as in CartPole;
      if negative it should leave, as in Acrobot.
    reaches: cells from the middle to either end, uniform and inclusive.
    horizons: log-uniform.
    most_slip: a level's probability of the opposite push is uniform up to this.
    seed: picks the level when it is used as an ordinary environment.
  """

  has_exact_returns = True

  reward: float = 1.0
  reaches: Sequence[Count] = (3, 7)
  horizons: Sequence[Count] = (50, 200)
  most_slip: Fraction = 0.1
  seed: Index = 0

  def __post_init__(self) -> None:
    check_range('Platforms.reaches', self.reaches)
    check_range('Platforms.horizons', self.horizons)
    if self.reaches[1] > _MAX_REACH:
      raise UsageError(
        f'Platforms.reaches ends at {self.reaches[1]}, and the limit is {_MAX_REACH}.'
      )

  @property
  def max_episode_steps(self) -> int:
    return self.horizons[1]

  def observation_spec(self) -> specs.DiscreteArray:
    return specs.DiscreteArray((2 * self.reaches[1] + 1) * _SPEEDS)

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(2)

  def draw_level(self, key: Key) -> PlatformLevel:
    keys = jax.random.split(key, 3)
    low, high = jnp.array([self.reaches[0], 0]), jnp.array([self.reaches[1] + 1, 2])
    reach, right_action = jax.random.randint(keys[0], (2,), low, high, jnp.int32)
    horizon = log_uniform_integer(keys[1], *self.horizons)
    slip = self.most_slip * jax.random.uniform(keys[2], dtype=jnp.float32)
    return PlatformLevel(reach, horizon, slip, right_action)

  def at_level(self, level: PlatformLevel) -> '_Platform':
    return _Platform(self, level)

  def render_level(self, level: PlatformLevel) -> np.ndarray:
    canvas, end = drawing.Canvas(self.reaches[1] + 1), int(level.reach) + 0.5
    canvas.box((-end, -1), (end, 0), drawing.GREEN if self.reward > 0 else drawing.RED)
    canvas.box((-0.5, 0), (0.5, 1), drawing.BLUE)
    return canvas.image()


@dataclasses.dataclass(frozen=True, eq=False)
class _Platform(InnerSpecs):
  family: Platforms
  level: PlatformLevel

  def reset(self, key: Key) -> tuple[CartState, TimeStep]:
    state = CartState(jnp.int32(0), jnp.int32(0), jnp.int32(0))
    return state, restart(self._observe(state))

  def step(
    self, state: CartState, action: jax.Array, key: Key
  ) -> tuple[CartState, TimeStep]:
    slips = fast_random(jax.random.uniform, key) < self.level.slip
    state, falls = self._push(state, (action == self.level.right_action) ^ slips)
    reward, is_late = jnp.float32(self.family.reward), state.time >= self.level.horizon
    return state, transition(
      reward, self._observe(state), terminated=falls, truncated=is_late
    )

  def exact_return(self, policy: Callable[[Tree], jax.Array] | None) -> jax.Array:
    """By backward induction over (time, position, speed). See `LevelFamily`."""
    level, rows = self.level, jnp.arange(self.family.observation_spec().num_values)
    position, speed = jnp.divmod(rows[:, None], _SPEEDS)
    states = CartState(position - self.family.reaches[1], speed - _TOP_SPEED, 0)
    after, falls = self._push(states, jnp.arange(2) == level.right_action)
    probabilities = policy(rows) if policy else None

    def step_back(_: Any, values: jax.Array) -> jax.Array:
      q = self.family.reward + jnp.where(falls, 0, values[self._observe(after)])
      q = (1 - level.slip) * q + level.slip * q[:, ::-1]
      return jnp.sum(probabilities * q, axis=1) if policy else q.max(axis=1)

    values = jax.lax.fori_loop(0, level.horizon, step_back, jnp.zeros(len(rows)))
    return values[self._observe(CartState(0, 0, 0))]

  def _push(self, state: CartState, right: jax.Array) -> tuple[CartState, jax.Array]:
    speed = jnp.clip(state.speed + jnp.where(right, 1, -1), -_TOP_SPEED, _TOP_SPEED)
    moved = state.position + speed
    position = jnp.clip(moved, -self.level.reach, self.level.reach)
    return CartState(position, speed, state.time + 1), position != moved

  def _observe(self, state: CartState) -> jax.Array:
    cell = state.position + self.family.reaches[1]
    return jnp.int32(cell * _SPEEDS + state.speed + _TOP_SPEED)
