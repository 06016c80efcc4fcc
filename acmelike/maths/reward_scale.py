"""Reward normalisation, so that the scale of a task's rewards does not matter."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import across


class RewardScale(NamedTuple):
  """The root mean square of all rewards so far that were not 0.

  Zeros are left out, or a sparse reward of 1 would grow with its rarity. Nothing is
  subtracted, since a shift changes the best policy wherever episodes can end.
  """

  mean_square: jax.Array
  num_samples: jax.Array  # A float, so that it cannot overflow.

  @classmethod
  def empty(cls) -> 'RewardScale':
    return cls(jnp.float32(0), jnp.float32(0))

  @property
  def unit(self) -> jax.Array:
    """What to divide rewards by; 1 while all have been 0."""
    return jnp.sqrt(jnp.where(self.mean_square > 0, self.mean_square, 1))

  def update(self, rewards: jax.Array) -> 'RewardScale':
    """Takes in rewards of any shape."""
    sums = jnp.sum(rewards**2), jnp.sum(rewards != 0, dtype=jnp.float32)
    squares, new = across.total(sums)
    count = self.num_samples + new
    change = (squares - new * self.mean_square) / jnp.maximum(count, 1)
    return RewardScale(self.mean_square + change, count)
