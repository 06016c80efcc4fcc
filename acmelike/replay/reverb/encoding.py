"""Items to Reverb's messages, and back.

Each of our items is one chunk of one step, with a tensor for each column: a server
sends whole chunks, so shared ones would waste bandwidth. Those of other writers may be
cut from any chunks.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from acmelike.errors import UsageError, import_extra
from acmelike.replay.reverb.layout import DTYPE_CODES, Column, Layout, Limits
from acmelike.replay.reverb.messages import pb

snappy = import_extra('cramjam', 'reverb').snappy

KEY_FLOOR = 2**63  # Keys from here up all take ten bytes on the wire.

_DTYPES = {code: name for name, code in DTYPE_CODES.items()}
_LEAST_TO_COMPRESS = 4096  # Bytes in an item. Less is faster to send than to compress.


class Codec:
  """For items of given columns."""

  def __init__(self, columns: Sequence[Column]):
    self._columns = columns
    self.item_bytes = sum(column.nbytes for column in columns)
    self._shapes = [
      pb.Shape(dimensions=[{'size': size} for size in (1, *column.shape)])
      for column in columns
    ]
    slices = [
      {'slices': [{'chunk': KEY_FLOOR, 'length': 1, 'index': index}], 'squeeze': True}
      for index in range(len(columns))
    ]
    trajectory = pb.Trajectory(columns=slices).SerializeToString()
    self._around_keys = trajectory.split(_varint(KEY_FLOOR))
    self._is_small = self.item_bytes < _LEAST_TO_COMPRESS

  def encode(
    self, table: str, keys: list[int], priority: float, arrays: Sequence[np.ndarray]
  ) -> bytes:
    """An insert request, from one array [N, ...] for each column."""
    flat = [_as_bytes(array) for array in arrays]
    request = pb.InsertRequest()
    for key, data in zip(keys, self._pack(flat), strict=True):
      chunk = request.chunks.add(
        key=key, data=data, num_tensors=len(flat), size=self.item_bytes
      )
      chunk.range.episode = key
      trajectory = self._trajectory(key)
      request.items.add(key=key, table=table, priority=priority, trajectory=trajectory)
    return request.SerializeToString()

  def empty(self, count: int) -> list[np.ndarray]:
    return [np.empty((count, *c.shape), jnp.dtype(c.dtype)) for c in self._columns]

  def decode(
    self, items: Sequence[tuple[Any, Any]], arrays: Sequence[np.ndarray]
  ) -> None:
    """Fills the arrays [N, ...] from N pairs of an item and its chunks."""
    if self._is_small and self._unpack_small(items, arrays):
      return
    for row, (item, chunks) in enumerate(items):
      by_key = {c.key: (c, pb.Tensors.FromString(c.data).tensors) for c in chunks}
      columns = pb.Trajectory.FromString(item.trajectory).columns
      if len(columns) != len(arrays):
        raise UsageError(
          f'An item on the server has {len(columns)} parts, and these must have '
          f'{len(arrays)}: {", ".join(map(str, self._columns))}.'
        )
      for column, wanted, array in zip(columns, self._columns, arrays, strict=True):
        _read_column(column, by_key, wanted, array[row : row + 1])

  def _trajectory(self, key: int) -> bytes:
    return _varint(key).join(self._around_keys)

  def _tensors(self, contents: Sequence[bytes]) -> bytes:
    message = pb.Tensors()
    for column, shape, content in zip(
      self._columns, self._shapes, contents, strict=True
    ):
      message.tensors.add(dtype=DTYPE_CODES[column.dtype], shape=shape, content=content)
    return message.SerializeToString()

  @functools.cached_property
  def _template(self) -> tuple[np.ndarray, list[slice], np.ndarray]:
    """A small item's tensors, where each column's bytes go, and where the rest is.

    Stored as snappy's literals, all items have the same bytes around their own, so
    NumPy packs and unpacks a batch at once.
    """
    contents = [_literal_header(c.nbytes) + bytes(c.nbytes) for c in self._columns]
    template, places, end = self._tensors(contents), [], 0
    is_fixed = np.ones(len(template), bool)
    for column, tensor in zip(
      self._columns, pb.Tensors.FromString(template).tensors, strict=True
    ):
      end += pb.Tensors(tensors=[tensor]).ByteSize()  # The content is its last field.
      places.append(slice(end - column.nbytes, end))
      is_fixed[places[-1]] = False
    return np.frombuffer(template, np.uint8), places, is_fixed

  def _pack(self, flat: Sequence[np.ndarray]) -> Iterator[bytes]:
    if not self._is_small:
      for row in zip(*flat, strict=True):
        yield self._tensors([bytes(snappy.compress_raw(x)) for x in row])
      return
    template, places, _ = self._template
    rows = np.tile(template, (len(flat[0]), 1))
    for place, values in zip(places, flat, strict=True):
      rows[:, place] = values
    yield from map(np.ndarray.tobytes, rows)

  def _unpack_small(
    self, items: Sequence[tuple[Any, Any]], arrays: Sequence[np.ndarray]
  ) -> bool:
    """False unless they are all as `encode` makes them."""
    template, places, is_fixed = self._template
    contents = []
    for item, chunks in items:
      chunk = chunks[0]
      contents.append(data := chunk.data)
      if len(data) != len(template) or item.trajectory != self._trajectory(chunk.key):
        return False
    rows = np.frombuffer(b''.join(contents), np.uint8).reshape(-1, len(template))
    if (rows[:, is_fixed] != template[is_fixed]).any():
      return False
    for place, array in zip(places, arrays, strict=True):
      _as_bytes(array)[:] = rows[:, place]
    return True


def layout_from(info: Any) -> Layout:
  """Of a `TableInfo`."""
  selectors = info.sampler, info.remover
  exponents = [s.prioritized.exponent for s in selectors if s.HasField('prioritized')]
  sampler, remover = map(_selector_name, selectors)
  return Layout(
    name=info.name,
    sampler=sampler,
    remover=remover,
    priority_exponent=exponents[0] if exponents else None,
    max_size=info.max_size,
    max_times_sampled=info.max_times_sampled,
    limits=Limits(*(getattr(info.limiter, name) for name in Limits._fields)),
    columns=tuple(_leaves(info.signature)) or None,
  )


def _selector_name(selector: Any) -> Any:
  if selector.HasField('heap'):
    return 'min_heap' if selector.heap.is_min else 'max_heap'
  return next((field.name for field, _ in selector.ListFields()), 'unknown')


def _leaves(structure: Any) -> Iterator[Column]:
  for field, value in structure.ListFields():
    if field.name in ('tensor', 'bounded'):
      yield Column(value.name, *_form(value))
    elif field.name in ('list', 'tuple'):
      for each in value.values:
        yield from _leaves(each)
    else:
      is_sorted = field.name == 'dictionary'
      for pair in sorted(value.pairs, key=lambda p: p.key if is_sorted else ''):
        yield from _leaves(pair.value)


def _form(tensor: Any) -> tuple[str, tuple[int, ...]]:
  dtype = _DTYPES.get(tensor.dtype, f'dtype {tensor.dtype}')
  return dtype, tuple(dimension.size for dimension in tensor.shape.dimensions)


def _read_column(column: Any, chunks: Any, wanted: Column, out: np.ndarray) -> None:
  """Fills `out` [1, ...]."""
  pieces = []
  for piece in column.slices:
    chunk, tensors = chunks[piece.chunk]
    tensor = tensors[piece.index]
    dtype, shape = _form(tensor)
    if dtype != wanted.dtype:
      raise _misfit(wanted, dtype, shape[1:])
    if column.squeeze and shape == out.shape and not chunk.delta_encoded:
      snappy.decompress_raw_into(tensor.content, _as_bytes(out)[0])  # With no copy.
      return
    steps = np.empty(shape, out.dtype)
    snappy.decompress_raw_into(tensor.content, _as_bytes(steps).ravel())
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


def _as_bytes(array: np.ndarray) -> np.ndarray:
  """[N, bytes]: a view, if the array is contiguous."""
  return np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)


def _varint(number: int) -> bytes:
  if number >= KEY_FLOOR:  # By protobuf's C, as this is done for every item.
    return pb.Slice(chunk=number).SerializeToString()[1:]
  low, rest = number & 127, number >> 7
  return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _literal_header(size: int) -> bytes:
  """What makes a raw snappy stream of the `size` bytes after it, up to 64 KiB."""
  return _varint(size) + b'\xf4' + (size - 1).to_bytes(2, 'little')
