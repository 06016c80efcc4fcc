"""Delayed chains (Oh et al. 2020): the first action decides the last reward."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, Index, component
from acmelike.core import Key, TimeStep, Tree, restart, transition
from acmelike.core.random_bits import fast_random
from acmelike.environments import drawing
from acmelike.environments.levels import Family, check_range
from acmelike.environments.wrappers import InnerSpecs


class ChainLevel(NamedTuple):
  length: Any
  good_action: Any


class ChainState(NamedTuple):
  time: Any
  first_action: Any


@component
class DelayedChains(Family):
  """Two actions. The first of an episode decides whether its last step pays 1 or -1.

  The observation is the state: 0 at the start, then 2 * time - 1 + first action.

  Attributes:
    lengths: the steps in an episode, uniform and inclusive.
    noisy: every other step pays 1 or -1 at random.
    distracting_bits: with any, the observation is instead whether action 0 is the
      good one, whether the good one was taken, and this many random bits.
    seed: picks the level when it is used as an ordinary environment.
  """

  lengths: Sequence[Count] = (5, 30)
  noisy: bool = False
  distracting_bits: Index = 0
  seed: Index = 0

  def __post_init__(self) -> None:
    check_range('DelayedChains.lengths', self.lengths)

  @property
  def max_episode_steps(self) -> int:
    return self.lengths[1]

  @property
  def has_exact_returns(self) -> bool:
    return not self.distracting_bits

  def observation_spec(self) -> specs.Array:
    if self.distracting_bits:
      return specs.Array((2 + self.distracting_bits,), np.float32)
    return specs.DiscreteArray(2 * self.lengths[1] + 1)

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(2)

  def draw_level(self, key: Key) -> ChainLevel:
    low, high = jnp.array([self.lengths[0], 0]), jnp.array([self.lengths[1] + 1, 2])
    return ChainLevel(*jax.random.randint(key, (2,), low, high, jnp.int32))

  def at_level(self, level: ChainLevel) -> '_Chain':
    return _Chain(self, level)

  def render_level(self, level: ChainLevel) -> np.ndarray:
    """A row of states for each first action, which are grey if they pay noise."""
    canvas = drawing.Canvas(self.lengths[1] / 2 + 2)
    *path, end = np.arange(1, int(level.length) + 1) - self.lengths[1] / 2
    canvas.disc((-self.lengths[1] / 2, 0), 0.8, drawing.BLUE)
    for action, y in enumerate((2, -2)):
      for x in path:
        canvas.disc((x, y), 0.4, drawing.GREY if self.noisy else drawing.INK)
      is_good = action == level.good_action
      canvas.disc((end, y), 0.8, drawing.GREEN if is_good else drawing.RED)
    return canvas.image()


@dataclasses.dataclass(frozen=True, eq=False)
class _Chain(InnerSpecs):
  family: DelayedChains
  level: ChainLevel

  def reset(self, key: Key) -> tuple[ChainState, TimeStep]:
    state = ChainState(jnp.int32(0), jnp.int32(0))
    return state, restart(self._observe(state, self._bits(key)[1:]))

  def step(
    self, state: ChainState, action: jax.Array, key: Key
  ) -> tuple[ChainState, TimeStep]:
    first_action = jnp.where(state.time == 0, action, state.first_action)
    state, bits = ChainState(state.time + 1, first_action), self._bits(key)
    ends = state.time >= self.level.length
    prize = jnp.where(first_action == self.level.good_action, 1, -1)
    reward = jnp.where(ends, prize, (2 * bits[0] - 1) * self.family.noisy)
    return state, transition(reward, self._observe(state, bits[1:]), terminated=ends)

  def exact_return(self, policy: Callable[[Tree], jax.Array] | None) -> jax.Array:
    if policy is None:
      return jnp.float32(1)
    return 2 * policy(jnp.zeros(1, jnp.int32))[0, self.level.good_action] - 1

  def _bits(self, key: Key) -> jax.Array:
    return fast_random(
      jax.random.bernoulli, key, 0.5, (1 + self.family.distracting_bits,)
    )

  def _observe(self, state: ChainState, bits: jax.Array) -> jax.Array:
    if not self.family.distracting_bits:
      return jnp.maximum(2 * state.time - 1 + state.first_action, 0)
    good = self.level.good_action
    facts = jnp.array([good == 0, (state.time > 0) & (state.first_action == good)])
    return jnp.concatenate([facts, bits]).astype(jnp.float32)
