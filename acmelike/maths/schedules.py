"""Schedules: from the fraction of the run that is done to a factor on a setting."""

from collections.abc import Callable
from typing import Any

import gin
import jax.numpy as jnp

Schedule = Callable[[Any], Any]


@gin.register
def no_decay(progress: Any) -> float:
  """Always 1."""
  return 1.0


@gin.register
def linear_decay(progress: Any) -> Any:
  """From 1 to 0 in a straight line, and 0 from then on."""
  return (1 - progress) * (progress < 1)


@gin.register
def cosine_decay(progress: Any) -> Any:
  """From 1 to 0 along half a cosine, and 0 from then on."""
  return 0.5 * (1 + jnp.cos(jnp.pi * progress)) * (progress < 1)


@gin.configurable
def warmup_cosine_decay(progress: Any, warmup: float = 0.1, start: float = 0.1) -> Any:
  """From `start` to 1 in a straight line over the fraction `warmup`, then a cosine."""
  rising = start + (1 - start) * progress / max(warmup, 1e-9)
  falling = cosine_decay((progress - warmup) / max(1 - warmup, 1e-9))
  return jnp.where(progress < warmup, rising, falling)


@gin.configurable
def exponential_decay(progress: Any, final: float = 0.1) -> Any:
  """From 1 to `final` by a steady ratio, and `final` from then on."""
  return final ** jnp.minimum(progress, 1)


@gin.configurable
def late_decay(
  progress: Any,
  start: float = 0.5,
  end: float = 1.0,
  final: float = 0.1,
  warmup: float = 0.0,
) -> Any:
  """From 1 to `final` by a steady ratio, between the fractions `start` and `end`.

  Until the fraction `warmup` it rises likewise, from a thousandth.
  """
  rising = 1e-3 ** jnp.clip(1 - progress / warmup, 0, 1) if warmup else 1
  return rising * final ** jnp.clip((progress - start) / max(end - start, 1e-9), 0, 1)
