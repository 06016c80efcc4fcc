"""The ONNX operators for each JAX primitive.

A rule takes the graph, the result's shape and dtype, and the primitive's arguments and
parameters. It adds nodes, and returns the name of the result.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from acmelike.exporting.onnx_graph import Graph, Unsupported, Value, held_as

_END = 2**62  # A slice's limit that is past any axis.

_ARITHMETIC = (
  'abs acos acosh add asin asinh atan atanh ceil cos cosh div erf exp floor log max '
  'min mul neg pow sign sin sinh sqrt sub tan tanh'
)
_COMPARISONS = {
  'eq': 'Equal',
  'ge': 'GreaterOrEqual',
  'gt': 'Greater',
  'le': 'LessOrEqual',
  'lt': 'Less',
}


def _numbers(g: Graph, x: Value) -> Value | str:
  """ONNX neither orders nor selects booleans."""
  return g.cast(x, np.int32) if x.dtype == bool else x


def _as(g: Graph, x: Value, dtype: Any) -> Value:
  held = held_as(dtype)
  return x if held_as(x.dtype) == held else Value(g.cast(x, held), x.shape, dtype)


def _arithmetic(operator: str, g: Graph, out: Any, *xs: Value, **_: Any) -> str:
  if out.dtype == bool:
    raise Unsupported('of booleans')
  return g.op(operator, *(_as(g, x, out.dtype) for x in xs))


def _compare(operator: str, g: Graph, out: Any, *xs: Value) -> str:
  return g.op(operator, *(_numbers(g, x) for x in xs))


def _logic(operator: str, g: Graph, out: Any, *xs: Value) -> str:
  return g.op(operator if out.dtype == bool else f'Bitwise{operator}', *xs)


def _round(g: Graph, out: Any, x: Value, *, rounding_method: Any) -> str:
  if rounding_method != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
    raise Unsupported('away from zero')
  return g.op('Round', x)


def _select(g: Graph, out: Any, which: Value, *cases: Value) -> str:
  if which.dtype != bool or len(cases) != 2:
    raise Unsupported('by an integer')
  name = g.op('Where', which, _numbers(g, cases[1]), _numbers(g, cases[0]))
  return g.cast(name, bool) if out.dtype == bool else name


def _reduce(operator: str, g: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> str:
  if out.dtype == bool:
    raise Unsupported('of booleans')
  return g.op(operator, x, g.integers(axes), keepdims=0, noop_with_empty_axes=1)


def _arg(operator: str, g: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> str:
  index = g.op(operator, _numbers(g, x), axis=axes[0], keepdims=0)
  return g.cast(index, held_as(out.dtype))


def _cumsum(g: Graph, out: Any, x: Value, *, axis: int, reverse: bool) -> str:
  return g.op('CumSum', x, g.integers(axis), reverse=int(reverse))


def _reshape(g: Graph, out: Any, x: Value, *, dimensions: Any, **_: Any) -> str:
  return g.reshape(x if dimensions is None else g.transpose(x, dimensions), out.shape)


def _broadcast(
  g: Graph, out: Any, x: Value, *, broadcast_dimensions: Sequence[int], **_: Any
) -> str:
  sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
  shape = tuple(sizes.get(axis, 1) for axis in range(len(out.shape)))
  name = g.reshape(x, shape)
  return name if shape == out.shape else g.op('Expand', name, g.shape(out.shape))


def _size(g: Graph, out: Any, *, dim: Any) -> str:
  return g.cast(g.reshape(g.shape([dim]), ()), held_as(out.dtype))


def _iota(g: Graph, out: Any, *, dimension: int, **_: Any) -> str:
  size = out.shape[dimension]
  count = g.op('Range', g.integers(0), g.reshape(g.shape([size]), ()), g.integers(1))
  row = Value(g.cast(count, held_as(out.dtype)), (size,), out.dtype)
  return _broadcast(g, out, row, broadcast_dimensions=[dimension])


def _concatenate(g: Graph, out: Any, *xs: Value, dimension: int) -> str:
  # Runtimes disagree on empty tensors, and observations often have an empty kind.
  pieces = [x for x in xs if x.shape[dimension] != 0] or [xs[0]]
  return g.op('Concat', *pieces, axis=dimension) if len(pieces) > 1 else pieces[0].name


def _slice(
  g: Graph, out: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> str:
  if x.shape == out.shape:
    return x.name
  ends = [
    _END if n == end else end for n, end in zip(x.shape, limit_indices, strict=True)
  ]
  rank = len(x.shape)
  vectors = start_indices, ends, range(rank), strides or [1] * rank
  return g.op('Slice', x, *map(g.shape, vectors))


def _reverse(g: Graph, out: Any, x: Value, *, dimensions: Sequence[int]) -> str:
  count = len(dimensions)
  vectors = [-1] * count, [-_END] * count, dimensions, [-1] * count
  return g.op('Slice', x, *map(g.integers, vectors))


def _pad(g: Graph, out: Any, x: Value, value: Value, *, padding_config: Any) -> str:
  before, after, between = zip(*padding_config, strict=True)
  if any(between):
    raise Unsupported('between elements')
  return g.op('Pad', x, g.integers([*before, *after]), value)


def _take(g: Graph, out: Any, x: Value, indices: Value, **_: Any) -> str:
  return g.op('Gather', x, g.reshape(indices, out.shape))


def _dot(
  g: Graph, out: Any, x: Value, y: Value, *, dimension_numbers: Any, **_: Any
) -> str:
  """As a product of matrices [..., M, K] and [..., K, N]."""

  def matrices(z: Value, summed: Any, shared: Any, is_left: bool) -> str:
    free = [axis for axis in range(len(z.shape)) if axis not in (*summed, *shared)]
    rows, columns = (free, summed) if is_left else (summed, free)
    groups = *([axis] for axis in shared), rows, columns
    shape = [math.prod(z.shape[axis] for axis in group) for group in groups]
    order = [*shared, *rows, *columns]
    return g.reshape(g.transpose(_as(g, z, out.dtype), order), shape)

  (x_summed, y_summed), (x_shared, y_shared) = dimension_numbers
  left = matrices(x, x_summed, x_shared, is_left=True)
  right = matrices(y, y_summed, y_shared, is_left=False)
  return g.reshape(g.op('MatMul', left, right), out.shape)


def _convolve(g: Graph, out: Any, x: Value, kernel: Value, **params: Any) -> str:
  before, after = zip(*params['padding'], strict=True)
  if {*params['lhs_dilation'], params['batch_group_count']} != {1}:
    raise Unsupported('as a transposed convolution')
  groups = params['feature_group_count']
  if min(*before, *after) < 0 or jax.export.is_symbolic_dim(groups):
    raise Unsupported('with negative padding or a kernel for each example')
  x_order, kernel_order, out_order = params['dimension_numbers']
  name = g.op(
    'Conv',
    g.transpose(x, x_order),
    g.transpose(kernel, kernel_order),
    strides=params['window_strides'],
    pads=[*before, *after],
    dilations=params['rhs_dilation'],
    group=groups,
  )
  return g.op('Transpose', name, perm=np.argsort(out_order).tolist())


def _each(rule: Callable[..., str], operators: dict[str, str]) -> dict[str, Any]:
  return {name: functools.partial(rule, op) for name, op in operators.items()}


RULES: dict[str, Callable[..., str]] = {
  **_each(_arithmetic, {name: name.title() for name in _ARITHMETIC.split()}),
  **_each(_arithmetic, {'logistic': 'Sigmoid'}),
  **_each(_compare, _COMPARISONS),
  **_each(_logic, {name: name.title() for name in ('and', 'not', 'or', 'xor')}),
  **_each(_reduce, {f'reduce_{x}': f'Reduce{x.title()}' for x in ('max', 'min')}),
  **_each(_reduce, {'reduce_prod': 'ReduceProd', 'reduce_sum': 'ReduceSum'}),
  **_each(_arg, {'argmax': 'ArgMax', 'argmin': 'ArgMin'}),
  'broadcast_in_dim': _broadcast,
  'concatenate': _concatenate,
  'conv_general_dilated': _convolve,
  'convert_element_type': lambda g, out, x, **_: _as(g, x, out.dtype).name,
  'cumsum': _cumsum,
  'dim_as_value': _size,
  'dot_general': _dot,
  'iota': _iota,
  'pad': _pad,
  'rem': lambda g, out, x, y: g.op('Mod', x, y, fmod=1),
  'reshape': _reshape,
  'rev': _reverse,
  'round': _round,
  'select_n': _select,
  'slice': _slice,
  'squeeze': lambda g, out, x, **_: g.reshape(x, out.shape),
  'take': _take,
  'tile': lambda g, out, x, reps: g.op('Tile', x, g.integers(reps)),
  'transpose': lambda g, out, x, permutation: g.transpose(x, permutation).name,
}
