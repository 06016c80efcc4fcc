"""Reverb's messages to items, whoever wrote those, and to table specs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from acmelike.errors import UsageError
from acmelike.replay.reverb.encoding import Encoder, as_bytes, snappy
from acmelike.replay.reverb.messages import pb
from acmelike.replay.reverb.table_spec import DTYPE_CODES, Column, Limits, TableSpec

_DTYPES = {code: name for name, code in DTYPE_CODES.items()}


class Drawn(NamedTuple):
  keys: np.ndarray
  probabilities: np.ndarray
  arrays: list[np.ndarray]  # [N, ...], one for each column.


def decode(responses: Iterable[bytes], encoder: Encoder, count: int) -> Drawn:
  """From the responses to a request for `count` items. There may be fewer."""
  columns = encoder.columns
  arrays = [np.empty((count, *c.shape), jnp.dtype(c.dtype)) for c in columns]
  keys: list[int] = []
  probabilities: list[float] = []
  info: Any = None
  chunks: list[Any] = []
  for response in responses:
    if encoder.is_small and not chunks:
      merged = pb.MergedResponse.FromString(response).entries
      own_keys, data = merged.infos.items.keys[:], merged.chunks.data[:]
      rows = [array[len(keys) : len(keys) + len(data)] for array in arrays]
      if len(own_keys) == len(data) and encoder.unpack_own(data, rows):
        keys += own_keys
        probabilities += merged.infos.probabilities[:]
        continue
    for entry in pb.SampleResponse.FromString(response).entries:
      info = info or entry.info  # Only an item's first entry has one.
      chunks += entry.chunks
      if entry.is_last:
        _read_item(info.item, chunks, columns, [x[len(keys) :][:1] for x in arrays])
        keys.append(info.item.key)
        probabilities.append(info.probability)
        info, chunks = None, []
  return Drawn(np.array(keys, np.uint64), np.array(probabilities, np.float32), arrays)


def _read_item(
  item: Any, chunks: list[Any], columns: Sequence[Column], out: list[np.ndarray]
) -> None:
  if len(item.trajectory.columns) != len(columns):
    raise UsageError(
      f'An item on the server has {len(item.trajectory.columns)} columns, and these '
      f'must have {len(columns)}: {", ".join(map(str, columns))}.'
    )
  by_key = {chunk.key: chunk for chunk in chunks}
  for column, wanted, array in zip(item.trajectory.columns, columns, out, strict=True):
    _read_column(column, by_key, wanted, array)


def _read_column(column: Any, chunks: Any, wanted: Column, out: np.ndarray) -> None:
  """Fills `out` [1, ...]."""
  pieces = []
  for piece in column.slices:
    chunk = chunks[piece.chunk]
    tensor = chunk.data.tensors[piece.index]
    dtype, shape = _dtype_and_shape(tensor)
    if dtype != wanted.dtype:
      raise _misfit(wanted, dtype, shape[1:])
    if column.squeeze and shape == out.shape and not chunk.delta_encoded:
      snappy.decompress_raw_into(tensor.content, as_bytes(out)[0])  # With no copy.
      return
    steps = np.empty(shape, out.dtype)
    snappy.decompress_raw_into(tensor.content, as_bytes(steps).ravel())
    if chunk.delta_encoded and steps.dtype.kind in 'iu' and steps.ndim > 1:
      steps = steps.cumsum(axis=0, dtype=steps.dtype)
    pieces.append(steps[piece.offset : piece.offset + piece.length])
  value = pieces[0][0] if column.squeeze else np.concatenate(pieces)
  if value.shape != wanted.shape:
    raise _misfit(wanted, wanted.dtype, value.shape)
  out[0] = value


def _misfit(wanted: Column, dtype: str, shape: tuple[int, ...]) -> UsageError:
  return UsageError(
    f'An item on the server has {dtype}{list(shape)} in place of {wanted}.'
  )


def spec_from(info: Any) -> TableSpec:
  """Of a `TableInfo`."""
  selectors, rate = (info.sampler, info.remover), info.limiter
  exponents = [s.prioritized.exponent for s in selectors if s.HasField('prioritized')]
  sampler, remover = map(_selector_name, selectors)
  return TableSpec(
    name=info.name,
    sampler=sampler,
    remover=remover,
    priority_exponent=exponents[0] if exponents else None,
    max_size=info.max_size,
    max_times_sampled=info.max_times_sampled,
    limits=Limits(rate.min_size, rate.samples_per_insert, rate.min_diff, rate.max_diff),
    columns=tuple(_leaves(info.signature)) or None,
  )


def _selector_name(selector: Any) -> Any:
  if selector.HasField('heap'):
    return 'min_heap' if selector.heap.is_min else 'max_heap'
  return next((field.name for field, _ in selector.ListFields()), 'unknown')


def _leaves(structure: Any, name: str = 'a column') -> Iterator[Column]:
  for field, value in structure.ListFields():
    if field.name in ('tensor', 'bounded'):
      yield Column(value.name or name, *_dtype_and_shape(value))
    elif field.name in ('list', 'tuple'):
      for each in value.values:
        yield from _leaves(each, name)
    else:
      is_sorted = field.name == 'dictionary'
      for pair in sorted(value.pairs, key=lambda p: p.key if is_sorted else ''):
        yield from _leaves(pair.value, pair.key)


def _dtype_and_shape(tensor: Any) -> tuple[str, tuple[int, ...]]:
  dtype = _DTYPES.get(tensor.dtype, f'dtype {tensor.dtype}')
  return dtype, tuple(dimension.size for dimension in tensor.shape.dimensions)
