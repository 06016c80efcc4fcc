"""Diffusion over continuous noise levels (Karras et al. 2022, arXiv 2206.00364).

The data has unit variance, and at level sigma it is x + sigma * noise.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, NonNegative, Positive, component
from acmelike.core import Key
from acmelike.errors import UsageError

# From noisy data [B, ...] and levels, [B] or [1], to an estimate of the clean data.
Denoiser = Callable[[jax.Array, jax.Array], jax.Array]
# From noisy data, its level and the step's number, to data that is moved.
Guide = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

_RHO = 7
_CHURNED_LEVELS = (0.05, 50.0)
_CHURN_SURPLUS = 1.003  # S_noise: a learned denoiser removes slightly too much.
_LOWEST_MAX_SIGMA = 4.0


def _expand(sigma: jax.Array, x: jax.Array) -> jax.Array:
  return sigma.reshape(-1, *[1] * (x.ndim - 1))


def precondition(network: Denoiser, x: jax.Array, sigma: jax.Array) -> jax.Array:
  """Equation 7: x / q^2 + (sigma / q) F(x / q, ln(sigma) / 4); q^2 = sigma^2 + 1."""
  q = jnp.sqrt(_expand(sigma, x) ** 2 + 1)
  return x / q**2 + _expand(sigma, x) / q * network(x / q, jnp.log(sigma) / 4)


def loss(
  denoise: Denoiser, data: jax.Array, sigma: jax.Array, noise: jax.Array
) -> jax.Array:
  """Equation 8: mean (q / sigma)^2 (D(x + sigma noise, sigma) - x)^2. `sigma`: [B]."""
  level = _expand(sigma, data)
  errors = denoise(data + level * noise, sigma) - data
  return jnp.mean((1 + level**-2) * errors**2)


@component
class HeunSampler:
  """Algorithm 2: second-order steps down the levels, each after some fresh noise.

  Attributes:
    steps: K. The denoiser is called 2 K - 1 times.
    min_sigma: the last level before 0.
    max_sigma: the first, at which the data must be lost in the noise.
    churn: S_churn. Each step raises its level by churn / K, and at most by 41%.
  """

  steps: Count = 32
  min_sigma: Positive = 0.002
  max_sigma: Positive = 80.0
  churn: NonNegative = 80.0

  def __post_init__(self) -> None:
    if self.max_sigma < _LOWEST_MAX_SIGMA:
      raise UsageError(
        f'HeunSampler.max_sigma = {self.max_sigma:g} does not reach noise: the data '
        'has a std of 1, and sampling starts from none of it. Give at least '
        f'{_LOWEST_MAX_SIGMA:g}.'
      )
    if self.steps < 2 or self.min_sigma >= self.max_sigma:
      raise UsageError(
        'A HeunSampler needs at least 2 steps, and a min_sigma below its max_sigma.'
      )

  @property
  def sigmas(self) -> np.ndarray:
    """Equation 5: the levels [K], falling."""
    ends = self.max_sigma ** (1 / _RHO), self.min_sigma ** (1 / _RHO)
    return np.linspace(*ends, self.steps) ** _RHO

  def sample(
    self,
    denoise: Denoiser,
    key: Key,
    shape: tuple[int, ...],
    guide: Guide | None = None,
  ) -> jax.Array:
    """Data of that shape, [B, ...]. `guide` comes before every step but the last."""
    sigmas, (low, high) = self.sigmas, _CHURNED_LEVELS
    rise = min(self.churn / self.steps, math.sqrt(2) - 1)
    raised = sigmas * (1 + rise * ((low <= sigmas) & (sigmas <= high)))
    added = _CHURN_SURPLUS * np.sqrt(raised**2 - sigmas**2)
    keys = jax.random.split(key, self.steps + 1)

    def slope(x: jax.Array, sigma: jax.Array) -> jax.Array:
      return (x - denoise(x, sigma[None])) / sigma

    def step(x: jax.Array, given: Any) -> tuple[jax.Array, None]:
      number, key, (sigma, start, std, end) = given
      x = guide(x, sigma, number) if guide else x
      x = x + std * jax.random.normal(key, shape)
      first = slope(x, start)
      second = slope(x + (end - start) * first, end)
      return x + (end - start) * (first + second) / 2, None

    x = self.max_sigma * jax.random.normal(keys[0], shape)
    levels = np.stack([sigmas[:-1], raised[:-1], added[:-1], sigmas[1:]], axis=1)
    steps = jnp.arange(self.steps - 1), keys[1:-1], jnp.asarray(levels, x.dtype)
    x = jax.lax.scan(step, x, steps)[0]
    # Euler's step to level 0 lands on the denoiser's estimate.
    x = x + float(added[-1]) * jax.random.normal(keys[-1], shape)
    return denoise(x, jnp.asarray(raised[-1:], x.dtype))
