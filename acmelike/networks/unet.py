"""A U-Net over time (Jackson et al. 2024, arXiv 2404.06356)."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
from acmelike.errors import UsageError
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
  # A product over patches: on a CPU, small convolutions are several times slower.
  padded = jnp.pad(x, ((0, 0), ((kernel - 1) // 2, kernel // 2), (0, 0)))
  patches = [padded[:, shift : shift + x.shape[1]] for shift in range(kernel)]
  x = hk.Linear(width)(jnp.concatenate(patches, axis=2))
  if embedding is not None:
    x += hk.Linear(width)(embedding)[:, None]
  return jax.nn.relu(_GroupNorm()(x))


class _GroupNorm(hk.Module):
  """As haiku's, but it sums over time first, which makes the U-Net a third faster."""

  def __call__(self, x: jax.Array) -> jax.Array:
    batch_size, _, width = x.shape

    def group_mean(values: jax.Array) -> jax.Array:
      means = values.mean(axis=1).reshape(batch_size, _GROUPS, -1).mean(axis=2)
      return means.repeat(width // _GROUPS, axis=1)[:, None]

    scale = hk.get_parameter('scale', (width,), x.dtype, jnp.ones)
    offset = hk.get_parameter('offset', (width,), x.dtype, jnp.zeros)
    centred = x - group_mean(x)
    return centred * (scale * jax.lax.rsqrt(group_mean(centred**2) + 1e-5)) + offset


def _halve(x: jax.Array) -> jax.Array:
  return jnp.maximum(x[:, :-1:2], x[:, 1::2])
