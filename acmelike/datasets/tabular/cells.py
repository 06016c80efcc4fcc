"""Turns a column's cells into numbers. What is not one becomes NaN."""

import base64
import collections
import contextlib
import datetime
import json
import math
import re
from typing import Any

import numpy as np

from acmelike.datasets.lazy_imports import pa, pc
from acmelike.utils import limits, pickles

PACKED = 'BCJNG'  # How an LZ4 frame begins in base64.
_PLAIN = r'^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$'
EITHER_MARK = r'[-+]?[1-9]\d{0,2}[.,]\d{3}'  # 1,234 is small or large.
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)(?!\2)([.,]\d+)?")
_LOOK_ALIKES = str.maketrans('\u2212\u00a0\u202f\u2019', "-  '")
_WORDS = {
  **dict.fromkeys(('true', 'yes', 'wahr', 'vrai', 'verdadero'), 1.0),
  **dict.fromkeys(('false', 'no', 'falsch', 'faux', 'falso'), 0.0),
}
_TO_ISO = (
  (r'^(\d\d)\.(\d\d)\.(\d{4})', r'\3-\2-\1'),  # With dots, the day is always first.
  (r'^(\d{4})/(\d\d)/(\d\d)', r'\1-\2-\3'),
  (r' UTC$', 'Z'),
  (r'^(\d\d:\d\d[\d:.]*)\Z', r'1970-01-01 \1'),  # A time of day alone.
)


class CellParser:
  """Reads the cells of one file. `decimal` is its mark in numbers such as 1,234."""

  def __init__(self, name: str, allowance: limits.Allowance):
    self._name = name
    self._allowance = allowance
    self.decimal = '.'

  def numbers(self, cells: Any) -> np.ndarray:
    """[rows, ...], in the cells' own type if they have one, or else float64."""
    if isinstance(cells, np.ndarray):
      return cells if cells.dtype.kind in 'biuf' else self._from_list(cells.tolist())
    if isinstance(cells, list):
      return self._from_list(cells)
    return self._from_arrow(cells)

  def seconds(self, cells: Any, time_format: str | None) -> np.ndarray:
    """Numbers as they are, and timestamps as seconds since 1970."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in 'Mm':
      since: Any = cells - np.zeros((), cells.dtype)
      return since / np.timedelta64(1, 's')
    if isinstance(cells, pa.Array) and pa.types.is_temporal(cells.type):
      if not pa.types.is_time(cells.type):
        return self.seconds(cells.to_numpy(zero_copy_only=False), time_format)
      cells = cells.cast(pa.string())
    if isinstance(cells, pa.Array) and cells.type == pa.string() and not time_format:
      for kind in (pa.float64(), pa.timestamp('us'), pa.timestamp('us', 'UTC')):
        if kind != pa.float64() or self.decimal == '.':
          with contextlib.suppress(pa.ArrowInvalid):
            return self.seconds(pc.cast(cells, kind), None)
    seconds = self.numbers(cells).astype(np.float64)
    if seconds.ndim == 1 and (time_format or np.isnan(seconds).any()):
      texts = labels(cells)
      for row in np.flatnonzero(np.isnan(seconds) | bool(time_format)):
        seconds[row] = _timestamp(str(texts[row]), time_format)
    return seconds

  def unpack(self, text: str, where: str) -> Any:
    """RLlib's packing: base64 of an LZ4 frame of a pickle."""
    with limits.blaming(where):
      packed = pa.BufferReader(base64.b64decode(text, validate=True))
      parts = []
      with pa.CompressedInputStream(packed, 'lz4') as stream:
        while part := stream.read(2**16):
          self._allowance.spend(len(part))
          parts.append(part)
    return pickles.load_plain(b''.join(parts), where)

  def _from_arrow(self, cells: Any) -> np.ndarray:
    kind = cells.type
    if isinstance(cells, pa.ExtensionArray):  # Such as a tensor.
      values = self._from_arrow(cells.storage)
      return values.reshape(len(cells), *getattr(kind, 'shape', values.shape[1:]))
    if pa.types.is_dictionary(kind):
      values = self._from_arrow(cells.dictionary).astype(np.float64)
      self._allowance.check(len(cells) * values[:1].nbytes)
      values = np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])
      return values[cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if pa.types.is_string(kind):
      return self._from_text(cells)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_():
      cells = cells.cast(pa.float64(), safe=False) if cells.null_count else cells
      return cells.to_numpy(zero_copy_only=False)
    if hasattr(cells, 'value_lengths') and not cells.null_count:
      lengths = cells.value_lengths().to_numpy()
      if len(lengths) and (lengths == lengths[0]).all():
        values = self._from_arrow(cells.flatten())
        return values.reshape(len(cells), lengths[0], *values.shape[1:])
    return self._from_list(cells.to_pylist())

  def _from_text(self, cells: Any) -> np.ndarray:
    simple = cells
    if self.decimal == ',':  # A point is then no decimal mark, and must not pass.
      simple = pc.replace_substring(pc.replace_substring(cells, '.', '!'), ',', '.')
    with contextlib.suppress(pa.ArrowInvalid):
      return simple.cast(pa.float64()).to_numpy(zero_copy_only=False)
    simple = pc.ascii_trim_whitespace(simple)
    plain = pc.match_substring_regex(simple, _PLAIN).fill_null(False)
    others = cells.filter(pc.invert(plain)).fill_null('').dictionary_encode()
    parsed = self._stack([self._cell(text) for text in others.dictionary.to_pylist()])
    mask = plain.to_numpy(zero_copy_only=False)
    if parsed.ndim > 1 and mask.any():
      return self._stack([self._cell(text) for text in cells.to_pylist()])
    values = np.empty((len(cells), *parsed.shape[1:]))
    values[~mask] = parsed[others.indices.to_numpy()]
    if mask.any():
      values[mask] = simple.filter(plain).cast(pa.float64()).to_numpy()
    return values

  def _from_list(self, cells: list[Any]) -> np.ndarray:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
      return np.array(cells, np.float64)
    return self._stack([self._cell(cell) for cell in cells])

  def _stack(self, values: list[Any]) -> np.ndarray:
    """Cells of another shape than most are not numbers of this column."""
    shapes = [getattr(value, 'shape', ()) for value in values]
    known = [s for s, v in zip(shapes, values, strict=True) if s or v == v]
    shape = collections.Counter(known or [()]).most_common(1)[0][0]
    self._allowance.check(8 * len(values) * math.prod(shape))
    stacked = np.full((len(values), *shape), np.nan)
    for row, value in enumerate(values):
      if shapes[row] == shape:
        stacked[row] = value
    return stacked

  def _cell(self, cell: Any) -> Any:
    if isinstance(cell, bytes):
      cell = cell.decode(errors='replace')
    if isinstance(cell, str):
      cell = cell.strip()
      if cell.startswith(PACKED):
        cell = self.unpack(cell, f'{self._name}: a packed cell')
      elif cell[:1] + cell[-1:] in ('[]', '()') and re.search(r'\[|, |,\)', cell):
        cell = _vector(cell)
      else:
        return self._number(cell)
    try:
      return np.array(cell, np.float64)
    except (ValueError, TypeError, OverflowError):
      return math.nan

  def _number(self, text: str) -> float:
    text = text.translate(_LOOK_ALIKES).lower()
    if text in _WORDS:
      return _WORDS[text]
    grouped = _GROUPED.fullmatch(text)
    if grouped and not (re.fullmatch(EITHER_MARK, text) and self.decimal in text):
      text = grouped[1].replace(grouped[2], '') + (grouped[3] or '')
    text = text.replace(',', '.')
    return float(text) if re.match(_PLAIN, text) else math.nan


def labels(cells: Any) -> np.ndarray:
  """Cells as Python objects, with None for blank ones."""
  if isinstance(cells, np.ndarray):
    cells = (cells.reshape(-1) if cells.size == len(cells) else cells).tolist()
  elif hasattr(cells, 'dictionary'):  # Long texts stay shared.
    known = np.append(labels(cells.dictionary), np.array([None]))
    return known[cells.indices.cast('int64').fill_null(-1).to_numpy()]
  elif not isinstance(cells, list):
    if str(cells.type) in ('string', 'int32', 'int64') and len(cells) > 1:
      encoded = cells.dictionary_encode()
      if len(encoded.dictionary) < len(cells):  # Most rows repeat a label.
        return labels(encoded)
    cells = cells.to_pylist()
  return np.fromiter(map(_label, cells), object, len(cells))


def texts(cells: Any) -> Any:
  """The cells that are text, as an Arrow array, or None if their type is another."""
  if isinstance(cells, pa.Array):
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind not in (pa.string(), pa.large_string()):
      return None
    if kind == cells.type:
      return cells.cast(pa.string())
  elif isinstance(cells, np.ndarray) and cells.dtype.kind not in 'OSU':
    return None
  short = [x[:100] if isinstance(x, str) else None for x in labels(cells)]
  return pa.array(short, pa.string()) if len(short) == len(cells) else None


def _label(cell: Any) -> Any:
  if isinstance(cell, bytes):
    cell = cell.decode(errors='backslashreplace')
  if isinstance(cell, str):
    return cell.strip('\0').strip() or None  # Fixed-width exports pad with NUL.
  return str(cell) if isinstance(cell, list | dict) else cell


def _vector(text: str) -> Any:
  """A list as JSON, Python or NumPy prints it."""
  with contextlib.suppress(ValueError, RecursionError):
    return json.loads(text)
  text = re.sub(r'np\.\w+\(([^()]*)\)', r'\1', text)
  return re.split(r'\s*,\s+|\s+', re.sub(r'[\[\]()]', ' ', text).strip(' ,\n'))


def _timestamp(text: str, time_format: str | None) -> float:
  try:
    if time_format:
      moment = datetime.datetime.strptime(text, time_format)
    else:
      for pattern, replacement in _TO_ISO:
        text = re.sub(pattern, replacement, text)
      moment = datetime.datetime.fromisoformat(text)
  except ValueError:
    return math.nan
  return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
