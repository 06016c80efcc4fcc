"""Losses whose minimum puts V above the mean of Q (Hansen-Estruch et al. 2023).

Each maps advantages u = Q - V to a loss for each.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from acmelike.components import Fraction, Positive, component
from acmelike.errors import UsageError

ValueLoss = Callable[[jax.Array], jax.Array]

_MIN_ADVANTAGE = 1e-6


def _check_level(name: str, level: float) -> None:
  if level in (0, 1):
    raise UsageError(f'{name} must be above 0 and below 1.')


@component
class ExpectileLoss:
  """|tau - 1[u < 0]| u^2, with tau the `expectile`. At 0.5, V is the mean of Q."""

  expectile: Fraction = 0.7

  def __post_init__(self) -> None:
    _check_level('ExpectileLoss.expectile', self.expectile)

  def __call__(self, u: jax.Array) -> jax.Array:
    return jnp.where(u < 0, 1 - self.expectile, self.expectile) * u**2


@component
class QuantileLoss:
  """|tau - 1[u < 0]| |u|, with tau the `quantile`. At 0.5, V is the median of Q."""

  quantile: Fraction = 0.6

  def __post_init__(self) -> None:
    _check_level('QuantileLoss.quantile', self.quantile)

  def __call__(self, u: jax.Array) -> jax.Array:
    return jnp.where(u < 0, 1 - self.quantile, self.quantile) * jnp.abs(u)


@component
class ExponentialLoss:
  """exp(beta u) - beta u, which is least at V = log(E exp(beta Q)) / beta.

  Attributes:
    beta: the inverse temperature, in 1 / reward.
    cap: where exp(beta u) passes this, the loss goes on in a straight line.
  """

  beta: Positive = 1.0
  cap: Positive = 6.0

  def __post_init__(self) -> None:
    if self.cap <= 1:
      raise UsageError(f'ExponentialLoss.cap must be above 1, but is {self.cap}.')

  def __call__(self, u: jax.Array) -> jax.Array:
    z = self.beta * u
    capped = jnp.minimum(z, math.log(self.cap))
    return jnp.exp(capped) + self.cap * (z - capped) - z


def implicit_weights(loss: ValueLoss, u: jax.Array) -> jax.Array:
  """Theorem 4.1: in proportion to |loss'(u)| / |u|, for advantages u [N].

  Where V minimises the loss, it is the mean of Q under these weights.
  """
  u = jnp.where(u < 0, -1, 1) * jnp.maximum(jnp.abs(u), _MIN_ADVANTAGE)
  weights = jnp.abs(jax.grad(lambda u: loss(u).sum())(u) / u)
  return weights / weights.sum()
