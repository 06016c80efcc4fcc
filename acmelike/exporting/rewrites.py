"""JAX primitives that ONNX has no operator for, in terms of those that it has.

Each takes its primitive's arguments and parameters.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from acmelike.exporting.onnx_graph import Unsupported

# The one gather that is left after rewriting: elements of a vector, all within it.
TAKE = lax.GatherDimensionNumbers((), (0,), (0,))
IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def _gather(
  operand: jax.Array,
  indices: jax.Array,
  *,
  dimension_numbers: Any,
  slice_sizes: Sequence[int],
  mode: Any,
  fill_value: Any,
  **_: Any,
) -> jax.Array:
  """Works out where in the flattened operand each element of the result lies."""
  numbers = dimension_numbers
  dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
  sliced = [axis for axis in range(operand.ndim) if axis not in dropped]
  shape = list(indices.shape[:-1])
  for axis, place in zip(sliced, numbers.offset_dims, strict=True):
    shape.insert(place, slice_sizes[axis])
  indexed = [place for place in range(len(shape)) if place not in numbers.offset_dims]
  # For each axis of the operand, the axis of the result that runs along it, if any.
  along = dict(zip(sliced, numbers.offset_dims, strict=True))
  pairs = numbers.operand_batching_dims, numbers.start_indices_batching_dims
  along |= {axis: indexed[i] for axis, i in zip(*pairs, strict=True)}
  columns = jnp.unstack(indices.astype(jnp.int32), axis=-1)
  starts = dict(zip(numbers.start_index_map, columns, strict=True))

  flat, is_inside = jnp.zeros(shape, jnp.int32), jnp.ones(shape, bool)
  for axis, size in enumerate(operand.shape):
    flat *= size
    if axis in starts:
      start = lax.broadcast_in_dim(starts[axis], shape, indexed)
      clipped = jnp.clip(start, 0, size - slice_sizes[axis])
      flat, is_inside = flat + clipped, is_inside & (start == clipped)
    if axis in along:
      flat += lax.broadcasted_iota(jnp.int32, shape, along[axis])
  result = lax.gather(operand.ravel(), flat[..., None], TAKE, (1,), mode=IN_BOUNDS)
  if mode == lax.GatherScatterMode.FILL_OR_DROP:
    return jnp.where(is_inside, result, jnp.asarray(fill_value, result.dtype))
  return result


def _dynamic_slice(x: jax.Array, *starts: jax.Array, slice_sizes: Any) -> jax.Array:
  axes = tuple(range(x.ndim))
  numbers = lax.GatherDimensionNumbers(axes, (), axes)
  return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode='clip')


def _pool(
  combine: Callable[..., jax.Array],
  empty: float,
  x: jax.Array,
  *,
  window_dimensions: Sequence[int],
  window_strides: Sequence[int],
  padding: Sequence[tuple[int, int]],
  base_dilation: Sequence[int],
  window_dilation: Sequence[int],
) -> jax.Array:
  """Combines shifted slices, one axis after another."""
  if {*base_dilation, *window_dilation} != {1} or jnp.isdtype(x.dtype, 'integral'):
    raise Unsupported('with dilation or of integers')
  x = lax.pad(x, jnp.asarray(empty, x.dtype), [(*ends, 0) for ends in padding])
  windows = zip(window_dimensions, window_strides, strict=True)
  for axis, (size, step) in enumerate(windows):
    if (size, step) != (1, 1):
      span = x.shape[axis] - size + 1
      shifted = [lax.slice_in_dim(x, i, i + span, step, axis) for i in range(size)]
      x = functools.reduce(combine, shifted)
  return x


def _split(x: jax.Array, *, sizes: Sequence[int], axis: int) -> list[jax.Array]:
  spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
  return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in spans]


def _unstack(x: jax.Array, *, axis: int) -> list[jax.Array]:
  return [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _stack(*xs: jax.Array, axis: int) -> jax.Array:
  return lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis)


def _integer_pow(x: jax.Array, *, y: int) -> jax.Array:
  power = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
  return power if y >= 0 else 1 / power


def _any(x: jax.Array, axes: Sequence[int]) -> jax.Array:
  if x.dtype != bool:
    raise Unsupported('of integers')
  return x.astype(jnp.int32).sum(axes) > 0


REWRITES: dict[str, Callable[..., Any]] = {
  'clamp': lambda low, x, high: lax.min(lax.max(x, low), high),
  'copy': lambda x: x,
  'dynamic_slice': _dynamic_slice,
  'erfc': lambda x: 1 - lax.erf(x),
  'exp2': lambda x, **_: jnp.exp(x * math.log(2)),
  'expm1': lambda x, **_: jnp.exp(x) - 1,
  'gather': _gather,
  'integer_pow': _integer_pow,
  'is_finite': lambda x: jnp.abs(x) < jnp.inf,
  'log1p': lambda x, **_: jnp.log(1 + x),
  'ne': lambda x, y: ~lax.eq(x, y),
  'reduce_and': lambda x, axes, **_: ~_any(~x, axes),
  'reduce_or': lambda x, axes, **_: _any(x, axes),
  'reduce_window_max': functools.partial(_pool, lax.max, -math.inf),
  'reduce_window_min': functools.partial(_pool, lax.min, math.inf),
  'reduce_window_sum': functools.partial(_pool, lax.add, 0),
  'rsqrt': lambda x, **_: 1 / jnp.sqrt(x),
  'split': _split,
  'square': lambda x: x * x,
  'stack': _stack,
  'stop_gradient': lambda x: x,
  'unstack': _unstack,
}
