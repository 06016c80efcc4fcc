"""A unit of reward in which values, and not only rewards, are near 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import across
from acmelike.maths.reward_scale import RewardScale

_DISCOUNT = 0.99
_USUAL_VALUE = 2.0
_BATCHES_KEPT = 20


class ReturnScale(NamedTuple):
  """max(the rewards' own scale, |V| / 2), where V is the value of a typical state:

      V = mean reward / (1 - 0.99 mean discount)

  The means are of recent batches, since V grows as a policy lasts longer.
  """

  rewards: RewardScale
  means: jax.Array  # [2]: of rewards, and of discounts.
  batches: jax.Array

  @classmethod
  def empty(cls) -> 'ReturnScale':
    return cls(RewardScale.empty(), jnp.zeros(2, jnp.float32), jnp.float32(0))

  @property
  def unit(self) -> jax.Array:
    value = self.means[0] / (1 - _DISCOUNT * self.means[1])
    return jnp.maximum(self.rewards.unit, jnp.abs(value) / _USUAL_VALUE)

  def update(self, rewards: jax.Array, discounts: jax.Array) -> 'ReturnScale':
    """Takes in the environment's rewards and discounts, of any shape."""
    new = across.mean(jnp.stack([rewards.mean(), discounts.mean()]))
    batches = jnp.minimum(self.batches + 1, _BATCHES_KEPT)
    means = self.means + (new - self.means) / batches
    return ReturnScale(self.rewards.update(rewards), means, batches)
