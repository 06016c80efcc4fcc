"""Running statistics for observation normalisation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import across
from acmelike.maths import Moments

_LARGEST = np.finfo(np.float32).max  # Not infinity, which in parameters is divergence.
_MIN_VARIANCE = 1e-20  # Above what rounding leaves of a simulator's zeros.
_NARROW = 0.01


class ObservationStatistics(NamedTuple):
  """The moments and the range of each column, [Q]."""

  mean: jax.Array
  variance: jax.Array
  num_samples: jax.Array
  low: jax.Array
  high: jax.Array

  @classmethod
  def empty(cls, shape: tuple[int, ...]) -> 'ObservationStatistics':
    low, high = (jnp.full(shape, x) for x in (_LARGEST, -_LARGEST))
    return cls(*Moments.empty(shape), low, high)

  @property
  def std(self) -> jax.Array:
    return jnp.sqrt(self.variance + _MIN_VARIANCE)

  def update(self, batch: Any) -> 'ObservationStatistics':
    """Takes in a batch [B, Q]."""
    below, above = across.maximum((-batch.min(axis=0), batch.max(axis=0)))
    return ObservationStatistics(
      *Moments(self.mean, self.variance, self.num_samples).update(batch),
      low=jnp.minimum(self.low, -below),
      high=jnp.maximum(self.high, above),
    )

  def standardize(self, values: Any) -> jax.Array:
    """(values - mean) / std, with each narrow column held to the range that was seen.

    A column is narrow if its std is under a hundredth of its mean, or of 1. It may be
    a constant, a sensor's noise, or a signal in tiny units, and its moments cannot
    tell which. Within the range the network has learned which; just beyond, the
    division would take it far from all that it has met.
    """
    is_narrow = self.std < _NARROW * jnp.maximum(jnp.abs(self.mean), 1)

    def held(x: jax.Array) -> jax.Array:
      return jnp.where(is_narrow, jnp.clip(x, self.low, self.high), x)

    # The mean too, which rounding or a glitch can move off a constant.
    return (held(values) - held(self.mean)) / self.std
