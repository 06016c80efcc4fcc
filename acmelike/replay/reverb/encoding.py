"""Items to the bytes of an insert request.

Each item is one chunk of one step, with a tensor for each column: a server sends whole
chunks, so shared ones would waste bandwidth. The bytes are laid out here, since
protobuf's own classes take 20 µs for each item, and copy a large one five times.
"""

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from acmelike.errors import import_extra
from acmelike.replay.reverb.messages import pb
from acmelike.replay.reverb.table_spec import DTYPE_CODES, Column

snappy = import_extra('cramjam', 'reverb').snappy

KEY_FLOOR = 2**63  # Keys from here up all take ten bytes on the wire.

_LEAST_TO_COMPRESS = 4096  # Bytes in an item. Less is faster to send than to compress.

_Pieces = list[Any]  # Of bytes, to be joined once.


class Encoder:
  """For items of given columns.

  A small item is stored as snappy's literals. So all have the same bytes around their
  keys and values, and NumPy packs or unpacks a whole batch at once.
  """

  def __init__(self, columns: Sequence[Column]):
    self.columns = columns
    self.item_bytes = sum(column.nbytes for column in columns)
    self.is_small = self.item_bytes < _LEAST_TO_COMPRESS
    self._headers = [
      pb.Tensor(
        dtype=DTYPE_CODES[column.dtype],
        shape={'dimensions': [{'size': size} for size in (1, *column.shape)]},
      ).SerializeToString()
      for column in columns
    ]
    self._templates: dict[str, _Template] = {}

  def encode(
    self, table: str, keys: np.ndarray, priority: float, arrays: Sequence[np.ndarray]
  ) -> bytes:
    """From keys [N] of at least `KEY_FLOOR`, and an array [N, ...] for each column."""
    values = [as_bytes(array) for array in arrays]
    wire_keys, wire_priority = _as_varints(keys), struct.pack('<d', priority)
    if self.is_small:
      as_array = np.frombuffer(wire_priority, np.uint8)
      return self._template(table).fill(len(keys), [wire_keys, as_array, *values])
    pieces = []
    for key, *row in zip(wire_keys, *values, strict=True):
      contents = list(map(_as_snappy, row))
      pieces += self._item(table, key, wire_priority, contents)
    return b''.join(pieces)

  def unpack_own(self, data: Sequence[bytes], arrays: Sequence[np.ndarray]) -> bool:
    """Fills the arrays from small items' tensors, if all are as `encode` makes them."""
    template = self._tensors_template
    if set(map(len, data)) != {len(template.blank)}:
      return False
    rows = np.frombuffer(b''.join(data), np.uint8).reshape(len(data), -1)
    if ((rows != template.blank) & template.is_fixed).any():
      return False
    for (place,), array in zip(template.places, arrays, strict=True):
      as_bytes(array)[:] = rows[:, place]
    return True

  def _item(self, table: str, key: Any, priority: Any, contents: Any) -> _Pieces:
    """A ChunkData and a PrioritizedItem, by the numbers of their fields."""
    own_key = [b'\x08', key]  # It names the item, its chunk and its episode.
    chunk = [*own_key, *_nested(2, own_key), *_nested(5, self._tensors(contents))]
    chunk += [_number(6, len(contents)), _number(7, self.item_bytes)]
    columns = []
    for index in range(len(contents)):
      one_step = [*own_key, _number(3, 1), _number(4, index)]
      columns += _nested(1, [*_nested(1, one_step), _number(2, 1)])  # Squeezed.
    item = [*own_key, *_nested(2, [table.encode()]), b'\x29', priority]
    return [*_nested(1, chunk), *_nested(2, [*item, *_nested(8, columns)])]

  def _tensors(self, contents: Sequence[_Pieces]) -> _Pieces:
    pieces = []
    for header, content in zip(self._headers, contents, strict=True):
      pieces += _nested(1, [header, *_nested(4, content)])
    return pieces

  def _template(self, table: str) -> '_Template':
    if table not in self._templates:
      key, priority, (contents, gaps) = bytearray(10), bytearray(8), self._literals()
      pieces = self._item(table, key, priority, contents)
      self._templates[table] = _Template(pieces, [key, priority, *gaps])
    return self._templates[table]

  @functools.cached_property
  def _tensors_template(self) -> '_Template':
    contents, gaps = self._literals()
    return _Template(self._tensors(contents), gaps)

  def _literals(self) -> tuple[list[_Pieces], list[bytearray]]:
    """Each column's content, and the gap in it."""
    gaps = [bytearray(column.nbytes) for column in self.columns]
    return list(map(_as_literal, gaps)), gaps


class _Template:
  """Bytes with gaps, each of which may be in several places."""

  def __init__(self, pieces: _Pieces, gaps: Sequence[bytearray]):
    self.blank = np.frombuffer(b''.join(pieces), np.uint8)
    ends = list(zip(pieces, itertools.accumulate(map(len, pieces)), strict=True))
    self.places = [
      [slice(end - len(gap), end) for piece, end in ends if piece is gap]
      for gap in gaps
    ]
    self.is_fixed = np.ones(len(self.blank), bool)
    for place in itertools.chain(*self.places):
      self.is_fixed[place] = False

  def fill(self, count: int, values: Sequence[np.ndarray]) -> bytes:
    rows = np.tile(self.blank, (count, 1))
    for places, value in zip(self.places, values, strict=True):
      for place in places:
        rows[:, place] = value
    return rows.tobytes()


def as_bytes(array: np.ndarray) -> np.ndarray:
  """[N, bytes]: a view, if the array is contiguous."""
  return np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)


def _as_literal(value: Any) -> _Pieces:
  """A raw snappy stream that is not compressed."""
  return [_varint(len(value)), b'\xfc', (len(value) - 1).to_bytes(4, 'little'), value]


def _as_snappy(value: np.ndarray) -> _Pieces:
  """Compressed only if a trial shrinks: images do, and most floats do not."""
  trial = value[len(value) // 2 :][:_LEAST_TO_COMPRESS]
  if len(snappy.compress_raw(trial)) > 0.9 * len(trial):
    return _as_literal(value)
  return [memoryview(snappy.compress_raw(value))]


def _nested(field: int, pieces: _Pieces) -> _Pieces:
  return [_varint(field << 3 | 2) + _varint(sum(map(len, pieces))), *pieces]


def _number(field: int, value: int) -> bytes:
  return _varint(field << 3) + _varint(value)


def _varint(number: int) -> bytes:
  low, rest = number & 127, number >> 7
  return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _as_varints(keys: np.ndarray) -> np.ndarray:
  """[N, 10]."""
  groups = (keys[:, None] >> np.arange(0, 70, 7, dtype=np.uint64)).astype(np.uint8)
  groups[:, :-1] |= 128
  return groups
