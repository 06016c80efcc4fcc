"""The hidden layers of policies and critics.

A torso is given to a network as the constructor of a haiku module, which maps a
batch [B, ...] to hidden features [B, H]. The network adds the output layer.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gin
import haiku as hk
import jax
import jax.numpy as jnp

from acmelike.components import Count, check
from acmelike.errors import UsageError
from acmelike.networks.observations import Features, TableRows

Activation = Callable[[jax.Array], jax.Array]
Torso = Callable[[], Callable[[jax.Array], jax.Array]]
Hidden = jax.Array | TableRows

for _name in ('elu', 'gelu', 'leaky_relu', 'relu', 'silu', 'tanh'):
  gin.external_configurable(getattr(jax.nn, _name), _name, module='jax.nn')


@jax.custom_batching.sequential_vmap
def _orthonormal_columns(matrix: jax.Array) -> jax.Array:
  """One at a time under `vmap`: batched QRs that run at once can deadlock on a CPU."""
  q, r = jnp.linalg.qr(matrix)
  return q * jnp.sign(jnp.diag(r))


def orthogonal(gain: float) -> hk.initializers.Initializer:
  """Draws what haiku's `Orthogonal` draws."""

  def initialize(shape: Sequence[int], dtype: Any) -> jax.Array:
    inputs, outputs = math.prod(shape[:-1]), shape[-1]
    tall = max(inputs, outputs), min(inputs, outputs)
    q = _orthonormal_columns(jax.random.normal(hk.next_rng_key(), tall, dtype))
    return gain * (q if inputs > outputs else q.T).reshape(shape)

  return initialize


_HIDDEN_INIT = orthogonal(math.sqrt(2))


@gin.configurable
class MLPTorso(hk.Module):
  """Dense layers, each followed by the activation."""

  def __init__(
    self, hidden_sizes: Sequence[int] = (64, 64), activation: Activation = jnp.tanh
  ):
    super().__init__()
    self._sizes = check('MLPTorso.hidden_sizes', hidden_sizes, Sequence[Count])
    self._activation = check('MLPTorso.activation', activation, Activation)

  def __call__(self, inputs: jax.Array) -> jax.Array:
    for size in self._sizes:
      inputs = self._activation(hk.Linear(size, w_init=_HIDDEN_INIT)(inputs))
    return inputs


@gin.configurable
class ConvTorso(hk.Module):
  """Strided ReLU convolutions and a dense layer, for images [B, H, W, C] in [0, 1].

  `layers` holds (channels, kernel size, stride) for each convolution. By default
  those are the Atari network's (Mnih et al. 2015) for images of at least 36 pixels
  a side, and two 3 x 3 layers for smaller ones.
  """

  def __init__(
    self, layers: Sequence[Sequence[int]] | None = None, output_size: int = 256
  ):
    super().__init__()
    self._layers = check('ConvTorso.layers', layers, Sequence[Sequence[Count]] | None)
    self._output_size = check('ConvTorso.output_size', output_size, Count)
    if any(len(layer) != 3 for layer in self._layers or ()):
      raise UsageError(
        f'ConvTorso.layers must hold (channels, kernel size, stride), but is {layers}.'
      )

  def __call__(self, images: jax.Array) -> jax.Array:
    is_large = min(images.shape[1:3]) >= 36
    large, small = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), ((16, 3, 1), (32, 3, 2))
    for channels, kernel, stride in self._layers or (large if is_large else small):
      padding = 'VALID' if is_large else 'SAME'
      layer = hk.Conv2D(channels, kernel, stride, padding=padding, w_init=_HIDDEN_INIT)
      images = jax.nn.relu(layer(images))
    dense = hk.Linear(self._output_size, w_init=_HIDDEN_INIT)
    return jax.nn.relu(dense(images.reshape(len(images), -1)))


def apply_torsos(torso: Torso, image_torso: Torso, features: Features) -> Hidden:
  """Runs each image through its own `image_torso`, then everything through `torso`."""
  if features.table_rows is not None:
    return features.table_rows
  seen = [image_torso()(image / 255.0) for image in features.images]
  inputs = jnp.concatenate([features.quantities, features.categories, *seen], axis=1)
  hidden = torso()(inputs)
  if jnp.ndim(hidden) != 2 or len(hidden) != len(inputs):
    raise UsageError(
      f'A torso must map inputs [B, D] to features [B, H], but mapped {inputs.shape} '
      f'to {jnp.shape(hidden)}.'
    )
  return hidden


def output_layer(hidden: Hidden, size: int, gain: float) -> jax.Array:
  """A network's last layer, [B, size]: a linear one, or a table that starts at 0."""
  if isinstance(hidden, TableRows):
    return hk.get_parameter('table', (hidden.count, size), init=jnp.zeros)[hidden.rows]
  return hk.Linear(size, w_init=orthogonal(gain), name='output')(hidden)
