"""A U-Net over time (Jackson et al. 2024, arXiv 2404.06356)."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
from acmelike.errors import UsageError
from acmelike.networks.convolution import convolve
from acmelike.networks.precision import Precision, computing_in

_GROUPS = 8


@component
class UNet:
  """Convolutions at several resolutions of time, each told the level of noise.

  Attributes:
    width: the channels at the finest resolution, a multiple of 8.
    num_levels: each has half the time steps of the one before, and twice the channels.
  """

  width: Count = 64
  num_levels: Count = 2
  precision: Precision = 'float32'

  def __post_init__(self) -> None:
    if self.width % _GROUPS:
      raise UsageError(
        f'UNet.width must be a multiple of {_GROUPS}, but is {self.width}.'
      )

  def __call__(self, windows: jax.Array, noise_level: jax.Array) -> jax.Array:
    """Within `hk.transform`: [B, L, C] to the same. `noise_level`: [B] or [1]."""
    if windows.shape[1] < 2 ** (self.num_levels - 1):
      raise UsageError(
        f'UNet.num_levels = {self.num_levels} halves a window of {windows.shape[1]} '
        'steps to nothing.'
      )
    angles = noise_level[:, None] * np.geomspace(1, 1e-4, self.width // 8)
    waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)
    with computing_in(self.precision) as dtype:
      embed = hk.nets.MLP([self.width] * 2, activation=jax.nn.silu, activate_final=True)
      x, embedding, skips = windows.astype(dtype), embed(waves.astype(dtype)), []
      for level in range(self.num_levels):
        x = _halve(x) if level else x
        x = _unit(x, self.width * 2**level, 3, embedding)
        skips.append(x := _unit(x, self.width * 2**level, 3))
      for skip in reversed(skips[:-1]):
        _, length, width = skip.shape
        x = jax.image.resize(x, (len(x), length, x.shape[2]), 'nearest')
        x = jnp.concatenate([_unit(x, width, 2, embedding), skip], axis=2)
        x = _unit(_unit(x, width, 3), width, 3)
    return hk.Linear(windows.shape[2], name='output')(x.astype(windows.dtype))


def _unit(
  x: jax.Array, width: int, kernel: int, embedding: jax.Array | None = None
) -> jax.Array:
  inputs = kernel * x.shape[2]
  with hk.name_scope('linear'):  # A dense layer over each patch of time steps.
    init = hk.initializers.TruncatedNormal(inputs**-0.5)
    w = hk.get_parameter('w', (inputs, width), x.dtype, init)
    b = hk.get_parameter('b', (width,), x.dtype, jnp.zeros)
  x = convolve(x[:, None], w.reshape(1, kernel, -1, width), 1, 'SAME')[:, 0] + b
  if embedding is not None:
    x += hk.Linear(width)(embedding)[:, None]
  return jax.nn.relu(_GroupNorm()(x))


class _GroupNorm(hk.Module):
  """As haiku's, but it sums over time first, and has its gradient in closed form."""

  def __call__(self, x: jax.Array) -> jax.Array:
    scale = hk.get_parameter('scale', x.shape[2:], x.dtype, jnp.ones)
    offset = hk.get_parameter('offset', x.shape[2:], x.dtype, jnp.zeros)
    return _standardize(x) * scale + offset


def _group_mean(x: jax.Array) -> jax.Array:
  """[B, L, C] to [B, 1, C]."""
  means = x.mean(axis=1).reshape(len(x), _GROUPS, -1).mean(axis=2)
  return means.repeat(x.shape[2] // _GROUPS, axis=1)[:, None]


def _scores_and_factor(x: jax.Array) -> tuple[jax.Array, jax.Array]:
  centred = x - _group_mean(x)
  factor = jax.lax.rsqrt(_group_mean(centred**2) + 1e-5)
  return centred * factor, factor


@jax.custom_vjp
def _standardize(x: jax.Array) -> jax.Array:
  return _scores_and_factor(x)[0]


def _forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
  kept = _scores_and_factor(x)
  return kept[0], kept


def _backward(kept: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array]:
  scores, factor = kept
  return (factor * (g - _group_mean(g) - scores * _group_mean(g * scores)),)


_standardize.defvjp(_forward, _backward)


def _halve(x: jax.Array) -> jax.Array:
  return jnp.maximum(x[:, :-1:2], x[:, 1::2])
