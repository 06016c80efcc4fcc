"""The hidden layers of policies and critics.

A torso is given to a network as the constructor of a haiku module, which maps a
batch [B, ...] to hidden features [B, H]. The network adds the output layer.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gin
import haiku as hk
import jax
import jax.numpy as jnp

from acmelike.components import Count, check
from acmelike.errors import UsageError
from acmelike.networks.convolution import Convolution, convolve
from acmelike.networks.dense import Dense
from acmelike.networks.observations import Features, TableRows
from acmelike.networks.precision import Precision, computing_in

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


def _normalizer(owner: str, layer_norm: bool) -> Activation:
  if check(f'{owner}.layer_norm', layer_norm, bool):
    return lambda x: hk.LayerNorm(-1, create_scale=True, create_offset=True)(x)
  return lambda x: x


@gin.configurable
class MLPTorso(hk.Module):
  """Dense layers, each followed by any layer normalisation, and the activation."""

  def __init__(
    self,
    hidden_sizes: Sequence[int] = (64, 64),
    activation: Activation = jnp.tanh,
    layer_norm: bool = False,
  ):
    super().__init__()
    self._normalize = _normalizer('MLPTorso', layer_norm)
    self._sizes = check('MLPTorso.hidden_sizes', hidden_sizes, Sequence[Count])
    self._activation = check('MLPTorso.activation', activation, Activation)

  def __call__(self, inputs: jax.Array) -> jax.Array:
    for size in self._sizes:
      inputs = self._activation(self._normalize(Dense(size, _HIDDEN_INIT)(inputs)))
    return inputs


@gin.configurable
class ConvTorso(hk.Module):
  """Strided ReLU convolutions and a dense layer, for images [B, H, W, C] in [0, 1].

  `layers` holds (channels, kernel size, stride) for each convolution. By default
  those are the Atari network's (Mnih et al. 2015) for images of at least 36 pixels
  a side, and two 3 x 3 layers for smaller ones, which alone are padded. With no
  `output_size`, the last convolution's output is the result, with no ReLU.
  """

  def __init__(
    self,
    layers: Sequence[Sequence[int]] | None = None,
    output_size: int | None = 256,
    layer_norm: bool = False,
    padding: str | None = None,
  ):
    super().__init__()
    self._normalize = _normalizer('ConvTorso', layer_norm)
    self._padding = check('ConvTorso.padding', padding, Literal['VALID', 'SAME'] | None)
    self._layers = check('ConvTorso.layers', layers, Sequence[Sequence[Count]] | None)
    self._output_size = check('ConvTorso.output_size', output_size, Count | None)
    if any(len(layer) != 3 for layer in self._layers or ()):
      raise UsageError(
        f'ConvTorso.layers must hold (channels, kernel size, stride), but is {layers}.'
      )

  def __call__(self, images: jax.Array) -> jax.Array:
    is_large = min(images.shape[1:3]) >= 36
    large, small = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), ((16, 3, 1), (32, 3, 2))
    padding = self._padding or ('VALID' if is_large else 'SAME')
    for sizes in self._layers or (large if is_large else small):
      layer = Convolution(tuple(sizes), padding, _HIDDEN_INIT)
      images = jax.nn.relu(linear := self._normalize(layer(images)))
    if self._output_size is None:
      return linear.reshape(len(images), -1)
    dense = hk.Linear(self._output_size, w_init=_HIDDEN_INIT)
    return jax.nn.relu(self._normalize(dense(images.reshape(len(images), -1))))


@gin.configurable
class GridTorso(hk.Module):
  """Embeds a grid's symbols, then 2 x 2 ReLU convolutions (Nikulin et al. 2023).

  It takes one-hot grids [B, H, W, layers, symbols]. Each layer has its own embedding.
  """

  def __init__(self, embedding_size: int = 16, channels: Sequence[int] = (16, 32, 64)):
    super().__init__()
    self._size = check('GridTorso.embedding_size', embedding_size, Count)
    self._channels = check('GridTorso.channels', channels, Sequence[Count])

  def __call__(self, grids: jax.Array) -> jax.Array:
    if len(self._channels) >= min(grids.shape[1:3]):
      raise UsageError(
        f'GridTorso.channels has {len(self._channels)} layers, which leave nothing of '
        f'a grid of {grids.shape[1]} x {grids.shape[2]}.'
      )
    x = self._embed_and_convolve(grids) if self._channels else self._embed(grids)
    for channels in self._channels[1:]:
      # A product over patches, whose gradient is faster on a CPU.
      corners = x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]
      patches = jnp.concatenate(corners, axis=3)
      x = Dense(channels, _HIDDEN_INIT)(patches.reshape(-1, patches.shape[-1]))
      x = jax.nn.relu(x).reshape(*patches.shape[:3], channels)
    return x.reshape(len(x), -1)

  @hk.transparent
  def _embeddings(self, grids: jax.Array) -> jax.Array:
    """[layers, symbols, size]."""
    layers, symbols = grids.shape[3:]
    init, tables = hk.initializers.RandomNormal(self._size**-0.5), []
    for _ in range(layers):
      with hk.name_scope('embedding'):
        tables.append(hk.get_parameter('w', (symbols, self._size), grids.dtype, init))
    return jnp.stack(tables)

  @hk.transparent
  def _embed(self, grids: jax.Array) -> jax.Array:
    return jnp.einsum('bhwls,lse->bhwle', grids, self._embeddings(grids))

  @hk.transparent
  def _embed_and_convolve(self, grids: jax.Array) -> jax.Array:
    """Both are linear, so they are one convolution, with no gradient to pass back."""
    tables, channels = self._embeddings(grids), self._channels[0]
    with hk.name_scope('linear'):
      shape = 4 * len(tables) * self._size, channels
      w = hk.get_parameter('w', shape, grids.dtype, _HIDDEN_INIT)
      b = hk.get_parameter('b', (channels,), grids.dtype, jnp.zeros)
    w = jnp.einsum('lse,pleo->plso', tables, w.reshape(4, -1, self._size, channels))
    images = grids.reshape(*grids.shape[:3], -1)
    return jax.nn.relu(convolve(images, w.reshape(2, 2, -1, channels), 1, 'VALID') + b)


def hidden_features(
  torso: Torso, image_torso: Torso, features: Features, precision: Precision
) -> Hidden:
  """`apply_torsos` at a precision, for an output layer in float32."""
  with computing_in(precision) as dtype:
    hidden = apply_torsos(torso, image_torso, features, dtype)
  return hidden if isinstance(hidden, TableRows) else hidden.astype(float)


def apply_torsos(
  torso: Torso, image_torso: Torso, features: Features, dtype: Any = float
) -> Hidden:
  """Runs each image through its own `image_torso`, then everything through `torso`."""
  if features.table_rows is not None:
    return features.table_rows
  seen = [image_torso()((image / 255.0).astype(dtype)) for image in features.images]
  inputs = jnp.concatenate(
    [features.continuous, features.categories, *seen], axis=1, dtype=dtype
  )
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
  return Dense(size, orthogonal(gain), name='output')(hidden)
