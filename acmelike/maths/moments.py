"""Running mean and variance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import across


class Moments(NamedTuple):
  """The mean and variance of everything seen so far; 0 and 1 before anything is."""

  mean: jax.Array
  variance: jax.Array
  num_samples: jax.Array  # A float, so that it cannot overflow.

  @classmethod
  def empty(cls, shape: tuple[int, ...] = ()) -> 'Moments':
    return cls(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))

  @property
  def std(self) -> jax.Array:
    return jnp.sqrt(self.variance + 1e-8)

  def update(self, batch: Any) -> 'Moments':
    """Merges a batch [B, ...] by Chan et al.'s pairwise formula."""
    size = len(batch) * across.count()
    num_samples = self.num_samples + size
    weight = size / num_samples
    shift = across.mean(batch.mean(axis=0)) - self.mean
    variance = (1 - weight) * (self.variance + weight * shift**2)
    variance += weight * across.variance(batch)
    return Moments(self.mean + weight * shift, variance, num_samples)
