"""A table on a server, in Reverb's own terms."""

import dataclasses
import math
import sys
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, Positive, component
from acmelike.core import Tree
from acmelike.core.trees import by_path
from acmelike.errors import UsageError

Selector = Literal['fifo', 'lifo', 'uniform', 'prioritized', 'min_heap', 'max_heap']

UNBOUNDED = sys.float_info.max
DTYPE_CODES = {  # TensorFlow's.
  'float32': 1, 'float64': 2, 'int32': 3, 'uint8': 4, 'int16': 5, 'int8': 6,
  'complex64': 8, 'int64': 9, 'bool': 10, 'bfloat16': 14, 'uint16': 17,
  'complex128': 18, 'float16': 19, 'uint32': 22, 'uint64': 23,
}  # fmt: skip


class Column(NamedTuple):
  """One array of an item."""

  name: str
  dtype: str
  shape: tuple[int, ...]

  @property
  def nbytes(self) -> int:
    return jnp.dtype(self.dtype).itemsize * math.prod(self.shape)

  def __str__(self) -> str:
    return f'{self.name}: {self.dtype}{list(self.shape)}'


def columns_of(items: Tree) -> tuple[Column, ...]:
  """Of leaves [N, ...], by their paths, in the order of a Reverb dictionary."""
  columns = [
    Column(path, str(leaf.dtype), leaf.shape[1:])
    for path, leaf in by_path(items).items()
    if math.prod(leaf.shape[1:])
  ]
  for column in columns:
    if column.dtype not in DTYPE_CODES:
      raise UsageError(
        f'Reverb cannot hold the column {column}. It takes {", ".join(DTYPE_CODES)}.'
      )
  return tuple(sorted(columns))


def to_columns(items: Tree, columns: tuple[Column, ...]) -> list[np.ndarray]:
  leaves = by_path(items)
  return [np.asarray(leaves[column.name]) for column in columns]


class Limits(NamedTuple):
  """With d = inserts * samples_per_insert - samples, d stays from min to max_diff."""

  min_size: int
  samples_per_insert: float = 1.0
  min_diff: float = -UNBOUNDED
  max_diff: float = UNBOUNDED


@component
class MinSize:
  """A rate limiter that holds samples back until the table has `min_size` items."""

  min_size: Count = 1000

  @property
  def limits(self) -> Limits:
    return Limits(self.min_size)


@component
class SampleToInsertRatio:
  """A rate limiter that has each item sampled so many times, on average.

  Attributes:
    samples_per_insert: counted in items, not in batches.
    min_size: the warm-up.
    error_buffer: the samples by which either side may be ahead.
  """

  samples_per_insert: Positive
  min_size: Count
  error_buffer: Positive

  @property
  def limits(self) -> Limits:
    middle, error = self.samples_per_insert * self.min_size, self.error_buffer
    return Limits(
      self.min_size, self.samples_per_insert, middle - error, middle + error
    )


@dataclasses.dataclass(frozen=True)
class TableSpec:
  """All that a server needs to make a table."""

  name: str
  sampler: Selector
  remover: Selector
  priority_exponent: float | None  # If either is 'prioritized'.
  max_size: int
  max_times_sampled: int
  limits: Limits
  columns: tuple[Column, ...] | None  # None for a table with no signature.

  def differences(self, theirs: 'TableSpec') -> list[str]:
    ours, there = (dataclasses.asdict(x) | x.limits._asdict() for x in (self, theirs))
    lines = [
      f'{name}: {_show(there[name])} there, {_show(ours[name])} here'
      for name in ours
      if name not in ('limits', 'columns') and ours[name] != there[name]
    ]
    if self.columns is None or theirs.columns is None:
      return lines
    if len(self.columns) != len(theirs.columns):
      shown = [', '.join(map(str, x)) for x in (theirs.columns, self.columns)]
      return [*lines, f'items there: {shown[0]}', f'items here: {shown[1]}']
    return lines + [
      f'{other} there, {own} here'
      for own, other in zip(self.columns, theirs.columns, strict=True)
      if own[1:] != other[1:]
    ]


def _show(value: object) -> str:
  return 'unbounded' if value in (UNBOUNDED, -UNBOUNDED) else repr(value)
