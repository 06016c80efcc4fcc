"""A convolution whose gradient stays fast inside a loop on a CPU.

XLA's fast kernel takes only the order of axes below, and inside a loop nothing brings
a gradient's convolutions into it. So each tangent is written in the order whose
transpose has it. The barriers keep XLA from undoing that.
"""

import functools

import haiku as hk
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.lax import optimization_barrier as barrier

_FAST = 'NHWC', 'HWIO', 'NHWC'


def _plain(
  stride: int, padding: str, x: jax.Array, w: jax.Array, axes: tuple = _FAST
) -> jax.Array:
  strides = stride, stride
  return jax.lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=axes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _convolve(stride: int, padding: str, x: jax.Array, w: jax.Array) -> jax.Array:
  return _plain(stride, padding, x, w)


def _jvp(stride: int, padding: str, primals: tuple, tangents: tuple) -> tuple:
  (x, w), (dx, dw), terms = primals, tangents, []
  if not isinstance(dx, SymbolicZero):
    kernel = barrier(w.swapaxes(2, 3))
    terms.append(_plain(stride, padding, dx, kernel, ('NHWC', 'HWOI', 'NHWC')))
  if not isinstance(dw, SymbolicZero):
    both = barrier(x.swapaxes(0, 3)), barrier(jnp.moveaxis(dw, 2, 0))
    term = _plain(stride, padding, *both, ('CHWN', 'IHWO', 'HWNC'))
    terms.append(jnp.moveaxis(barrier(term), 2, 0))
  return _convolve(stride, padding, x, w), sum(terms[1:], terms[0])


_convolve.defjvp(_jvp, symbolic_zeros=True)


class Convolution(hk.Module):
  """haiku's `Conv2D`, with the same parameters."""

  def __init__(
    self, layer: tuple[int, ...], padding: str, w_init: hk.initializers.Initializer
  ):
    """`layer` is the channels, the kernel size and the stride."""
    super().__init__('conv2_d')
    self._layer, self._padding, self._w_init = layer, padding, w_init

  def __call__(self, x: jax.Array) -> jax.Array:
    channels, kernel, stride = self._layer
    shape = kernel, kernel, x.shape[-1], channels
    w = hk.get_parameter('w', shape, x.dtype, self._w_init)
    b = hk.get_parameter('b', (channels,), x.dtype, jnp.zeros)
    convolve = _convolve if jax.default_backend() == 'cpu' else _plain
    return convolve(stride, self._padding, x, w) + b
