"""Denoising diffusion in a few discrete steps (Ho et al. 2020, arXiv 2006.11239)."""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
from acmelike.core import Key
from acmelike.errors import UsageError

# From noisy data [B, D] and step indices, [B] or [1], to the noise in that data.
NoisePredictor = Callable[[jax.Array, jax.Array], jax.Array]

_MAX_SIGNAL_LEFT = 0.05  # Of the variance, at the last step.


@component
class DDPM:
  """Step i, from 0, keeps 1 - beta_i of the variance and adds beta_i of noise.

  Attributes:
    steps: T.
    schedule: 'vp' discretises the variance-preserving process of Song et al. 2021;
      'cosine' is Nichol and Dhariwal's; 'linear' is Ho's, for some 1,000 steps.
  """

  steps: Count = 5
  schedule: Literal['vp', 'cosine', 'linear'] = 'vp'

  def __post_init__(self) -> None:
    if self.signal[-1] > _MAX_SIGNAL_LEFT:
      raise UsageError(
        f'DDPM.schedule = {self.schedule!r} does not reach noise in {self.steps:,} '
        f'steps: {self.signal[-1]:.0%} of the signal is left, and sampling starts from '
        "none. Raise DDPM.steps, or choose 'vp'."
      )

  @functools.cached_property
  def betas(self) -> np.ndarray:
    t = np.arange(1, self.steps + 1)
    if self.schedule == 'vp':
      return -np.expm1(-0.1 / self.steps - 4.95 * (2 * t - 1) / self.steps**2)
    if self.schedule == 'linear':
      return np.linspace(1e-4, 2e-2, self.steps)
    times = np.arange(self.steps + 1) / self.steps
    signal = np.cos((times + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.minimum(1 - signal[1:] / signal[:-1], 0.999)

  @property
  def signal(self) -> np.ndarray:
    """Alpha bar [T]: the fraction of the data's variance left after each step."""
    return np.cumprod(1 - self.betas)

  def loss(
    self, predict: NoisePredictor, data: jax.Array, index: jax.Array, noise: jax.Array
  ) -> jax.Array:
    """Equation 14, summed over dimensions. `data`, `noise`: [B, D]. `index`: [B]."""
    signal = jnp.asarray(self.signal, data.dtype)[index, None]
    noisy = jnp.sqrt(signal) * data + jnp.sqrt(1 - signal) * noise
    return jnp.mean(jnp.sum((predict(noisy, index) - noise) ** 2, axis=1))

  def sample(
    self,
    predict: NoisePredictor,
    key: Key,
    shape: tuple[int, int],
    temperature: float = 1.0,
    bound: float | None = None,
    extra_steps: int = 0,
  ) -> jax.Array:
    """Algorithm 2, with variances beta, for data of `shape` (B, D).

    Args:
      temperature: the factor on the noise that each step but the last adds.
      bound: clips the data to this magnitude after each step.
      extra_steps: how many more times the last step is taken.
    """
    order = np.array([*range(self.steps - 1, -1, -1), *[0] * extra_steps])
    betas, signal = self.betas[order], self.signal[order]
    stds = temperature * np.sqrt(betas) * (order > 0)
    factors = np.stack([betas / np.sqrt(1 - signal), np.sqrt(1 - betas), stds], 1)

    def step(x: jax.Array, given: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
      index, (removed, kept, std), noise = given
      x = (x - removed * predict(x, index[None])) / kept + std * noise
      return x if bound is None else jnp.clip(x, -bound, bound), None

    noise = jax.random.normal(key, (1 + len(order), *shape))
    steps = jnp.asarray(order), jnp.asarray(factors, noise.dtype), noise[1:]
    return jax.lax.scan(step, noise[0], steps)[0]
