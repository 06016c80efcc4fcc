"""A convolution whose derivatives stay fast inside a loop on a CPU.

XLA's fast kernel takes only the order of axes below, and inside a loop nothing brings
a derivative's convolutions into it. So those are a primitive of our own, which is
written in that order when it is compiled, after JAX has transposed and batched it. A
small layer, such as MinAtar's, is faster still as a product over patches.
"""

import functools
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.lax import optimization_barrier as barrier

from acmelike.networks.dense import product

_FAST = 'NHWC', 'HWIO', 'NHWC'
_MOST_IN_A_PATCH = 100

# The gradient of sum(y * convolve(x, w)) in one of the three, given the other two in
# the order of _ROLES. That in y is the convolution. Each is the others' transpose.
_gradient = Primitive('convolution_gradient')
_ROLES = 'xwy'


def _plain(
  stride: int, padding: str, x: jax.Array, w: jax.Array, axes: tuple = _FAST
) -> jax.Array:
  strides = stride, stride
  return jax.lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=axes)


def _compute(
  a: jax.Array, b: jax.Array, *, role: str, shape: tuple, stride: int, padding: str
) -> jax.Array:
  """The orders below transpose to the fast one. Barriers keep XLA from undoing that."""
  convolve = functools.partial(_plain, stride, padding)

  def of_images(x: jax.Array) -> jax.Array:
    return convolve(x, barrier(a.swapaxes(2, 3)), ('NHWC', 'HWOI', 'NHWC'))

  def of_kernel(w: jax.Array) -> jax.Array:
    both = barrier(a.swapaxes(0, 3)), barrier(jnp.moveaxis(w, 2, 0))
    return jnp.moveaxis(barrier(convolve(*both, ('CHWN', 'IHWO', 'HWNC'))), 2, 0)

  if role == 'y':
    return convolve(a, b)
  function = of_images if role == 'x' else of_kernel
  return jax.linear_transpose(function, jax.ShapeDtypeStruct(shape, a.dtype))(b)[0]


def _transpose(cotangent: Any, a: Any, b: Any, *, role: str, **layer: Any) -> list:
  given = dict(zip(_ROLES.replace(role, ''), (a, b), strict=True))
  (wanted,) = (name for name, x in given.items() if ad.is_undefined_primal(x))
  arrays = given | {role: ad.instantiate_zeros(cotangent)}
  others = (arrays[name] for name in _ROLES.replace(wanted, ''))
  layer |= {'role': wanted, 'shape': given[wanted].aval.shape}
  result = _gradient.bind(*others, **layer)
  return [result if name == wanted else None for name in given]


def _batch(arrays: tuple, axes: tuple, **layer: Any) -> tuple[jax.Array, int]:
  """With one kernel, it is a larger batch of images. Several kernels take turns."""
  names = _ROLES.replace(layer['role'], '')
  each = zip(names, arrays, axes, strict=True)
  mapped = {
    name: jnp.moveaxis(x, axis, 0) for name, x, axis in each if axis is not None
  }

  def bind(own: dict[str, jax.Array], **changes: Any) -> jax.Array:
    return _gradient.bind(*map(own.get, names, arrays), **(layer | changes))

  if 'w' in mapped or 'w' not in names:
    return jax.lax.map(bind, mapped), 0
  ((name, images),), shape = mapped.items(), layer['shape']
  merged = {name: images.reshape(-1, *images.shape[2:])}
  return bind(merged, shape=(len(merged[name]), *shape[1:])).reshape(-1, *shape), 0


_gradient.def_impl(_compute)
_gradient.def_abstract_eval(lambda a, _, shape, **__: a.update(shape=shape))
mlir.register_lowering(_gradient, mlir.lower_fun(_compute, multiple_results=False))
ad.defjvp(
  _gradient,
  lambda da, _, b, **layer: _gradient.bind(da, b, **layer),
  lambda db, a, _, **layer: _gradient.bind(a, db, **layer),
)
ad.primitive_transposes[_gradient] = _transpose
batching.primitive_batchers[_gradient] = _batch


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _convolve(stride: int, padding: str, x: jax.Array, w: jax.Array) -> jax.Array:
  """JAX's own until it is differentiated, so that a policy can be exported."""
  return _plain(stride, padding, x, w)


def _jvp(stride: int, padding: str, primals: tuple, tangents: tuple) -> tuple:
  (x, w), (dx, dw) = primals, tangents
  shape = jax.eval_shape(functools.partial(_plain, stride, padding), x, w).shape
  layer = {'role': 'y', 'shape': shape, 'stride': stride, 'padding': padding}
  pairs = [pair for pair in ((dx, w), (x, dw)) if SymbolicZero not in map(type, pair)]
  terms = [_gradient.bind(*pair, **layer) for pair in pairs]
  return _gradient.bind(x, w, **layer), sum(terms[1:], terms[0])


_convolve.defjvp(_jvp, symbolic_zeros=True)


def convolve(x: jax.Array, w: jax.Array, stride: int, padding: str) -> jax.Array:
  """Of images [B, H, W, inputs] with a kernel [height, width, inputs, outputs]."""
  function = _convolve if jax.default_backend() == 'cpu' else _plain
  return function(stride, padding, x, w)


def _over_patches(padding: str, x: jax.Array, w: jax.Array) -> jax.Array:
  """With a stride of 1."""
  size = len(w)
  sides = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), (1, 1), padding)
  x = jnp.pad(x, [(0, 0), *sides, (0, 0)])
  height, width = (side - size + 1 for side in x.shape[1:3])
  shifted = [x[:, i : i + height, j : j + width] for i, j in np.ndindex(size, size)]
  kernel = w.reshape(-1, w.shape[-1])
  patches = jnp.concatenate(shifted, axis=-1).reshape(-1, len(kernel))
  return product(patches, kernel).reshape(-1, height, width, w.shape[-1])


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
    is_small = w.size <= _MOST_IN_A_PATCH * channels and kernel <= min(3, *x.shape[1:3])
    if stride == 1 and is_small and jax.default_backend() == 'cpu':
      return _over_patches(self._padding, x, w) + b
    return convolve(x, w, stride, self._padding) + b
