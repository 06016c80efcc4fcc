"""Arrays on disk, on which NumPy works a block at a time and gives arrays on disk.

So one reader serves a dataset of any size, with the same result. Files are filled by
`write`, for which a full disk is an error: through a map it would end the process.
"""

import contextlib
import functools
import math
import mmap
import pathlib
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from acmelike.errors import UsageError
from acmelike.utils import interrupts, limits

BLOCK_BYTES = 2**22  # Smaller results stay in memory.
_MOST_MAPPED_BYTES = 2**26
_ADVICE = 'Free some space, or bind Dataset.shard_dir to a folder on another disk.'

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_least_resident = 0  # Since the last release.


class Spilled(np.ndarray):
  """A mapped array, whose large results are unnamed files in its `folder`.

  `np.zeros`, `np.full` and `np.arange` make one when they are given one as `like`.
  """

  folder: pathlib.Path | None = None  # NumPy made it in memory, and kept the class.

  def __array_finalize__(self, source: Any) -> None:
    if isinstance(source, Spilled):
      self.folder = source.folder

  def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **named: Any) -> Any:
    out, named = named.get('out'), {k: _plain(x) for k, x in named.items()}
    apply = functools.partial(getattr(ufunc, method), **named)
    if not out and method == '__call__' and not ufunc.signature:
      return _by_element(self, apply, *args)
    if not out and method == 'reduce' and named.get('axis') == 1:
      return _by_row(self, apply, *args)
    result = apply(*_plain(args))
    return out[0] if out else result

  def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
    if handler := _HANDLERS.get(function):
      return handler(self, *args, **named)
    return super().__array_function__(function, types, args, named)

  def __getitem__(self, index: Any) -> Any:
    whole = _plain(self)
    if not (isinstance(index, np.ndarray) and index.ndim == 1):
      return super().__getitem__(index)
    if index.dtype == bool:
      return _by_row(self, lambda x, kept: x[kept], self, index)
    parts = blocks(len(index), stride(self, index))
    return gather(self.folder, (whole[_plain(index)[rows]] for rows in parts))

  def astype(self, dtype: Any, copy: bool = True) -> Any:  # type: ignore[override]
    if not copy and self.dtype == dtype:
      return self
    return _by_row(self, lambda x: x.astype(dtype), self)

  def copy(self, order: Any = 'C') -> Any:
    return self.astype(self.dtype)

  def flatten(self, order: Any = 'C') -> Any:
    return self.copy().reshape(-1)


class Writer:
  """An unnamed file of rows, which goes with its array, or with a killed process."""

  def __init__(self, folder: pathlib.Path):
    self._folder, self._rows = folder, 0
    with writing_in(folder):
      self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
    weakref.finalize(self, self._file.close)

  def append(self, block: np.ndarray) -> None:
    with writing_in(self._folder):
      write(self._file, block)
    self._like, self._rows = np.empty_like(block[:0]), self._rows + len(block)

  def finish(self) -> np.ndarray:
    shape = self._rows, *self._like.shape[1:]
    with self._file:
      return mapped(self._file, shape, self._like.dtype, self._folder)


def mapped(file: IO[bytes], shape: Any, dtype: Any, folder: pathlib.Path) -> np.ndarray:
  """The file as an array, which outlives it. `folder` takes its results."""
  if not math.prod(shape):
    return np.empty(shape, dtype)
  access = mmap.ACCESS_WRITE if file.writable() else mmap.ACCESS_READ
  _maps.add(memory := mmap.mmap(file.fileno(), 0, access=access))
  array = Spilled(shape, dtype, memory)
  array.folder = folder
  return array


def write(file: IO[bytes], block: np.ndarray) -> None:
  interrupts.raise_if_stop_requested()
  rest = np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
  while rest:
    rest = rest[file.write(rest) :]


@contextlib.contextmanager
def writing_in(folder: pathlib.Path) -> Iterator[None]:
  try:
    yield
  except OSError as error:
    raise UsageError(
      f'Shards cannot be written in {folder}: {error.strerror or error}. {_ADVICE}'
    ) from None


def require_disk(size: float, name: str, folder: pathlib.Path) -> None:
  if size > (free := shutil.disk_usage(folder).free):
    raise UsageError(
      f'{name} does not fit on disk: its shards take {limits.in_words(size)} or more, '
      f'and {limits.in_words(free)} is free in {folder}. {_ADVICE}'
    )


def release() -> None:
  """Unmaps the pages that were read, or they would count as this process's."""
  global _least_resident
  if not _maps:
    return
  if (resident := limits.resident_memory()) > _least_resident + _MOST_MAPPED_BYTES:
    for memory in list(_maps):
      memory.madvise(mmap.MADV_DONTNEED)
    _least_resident = limits.resident_memory()
  _least_resident = min(_least_resident, resident)


def stride(array: np.ndarray, index: np.ndarray) -> int:
  """The bytes for each row of an index: the system maps what lies between, too."""
  return _row_bytes(array) * max(1, len(array) // max(1, len(index)))


def blocks(rows: int, row_bytes: int = 8) -> Iterator[slice]:
  """At least one."""
  step = max(1, BLOCK_BYTES // max(8, row_bytes))
  for start in range(0, max(rows, 1), step):
    yield slice(start, min(start + step, rows))
    release()


def blocks_of(array: np.ndarray) -> Iterator[np.ndarray]:
  return (_plain(array)[rows] for rows in blocks(len(array), _row_bytes(array)))


def gather(folder: pathlib.Path | None, parts: Iterable[np.ndarray]) -> np.ndarray:
  """The parts, one after another: on disk, if they come to more than a block."""
  held, size, writer = [], 0, None
  for part in parts:
    held.append(part)
    if folder and (size := size + part.nbytes) > BLOCK_BYTES:
      writer = writer or Writer(folder)
      while held:
        writer.append(held.pop(0))
  return writer.finish() if writer else np.concatenate(held)


def _plain(x: Any) -> Any:
  if isinstance(x, tuple | list):
    return type(x)(map(_plain, x))
  return x.view(np.ndarray) if isinstance(x, Spilled) else x


def _row_bytes(array: np.ndarray) -> int:
  return array.itemsize * math.prod(array.shape[1:])


def _by_row(like: Spilled, apply: Callable[..., Any], *arrays: Any) -> np.ndarray:
  parts = blocks(len(arrays[0]), max(map(_row_bytes, arrays)))
  return gather(like.folder, (apply(*(x[i] for x in _plain(arrays))) for i in parts))


def _by_element(like: Spilled, apply: Callable[..., Any], *args: Any) -> Any:
  args, shape = _plain(args), np.broadcast_shapes(*map(np.shape, args))
  if 8 * math.prod(shape) <= BLOCK_BYTES:
    return apply(*args)
  # Python's numbers stay as they are, since as arrays they would widen the result.
  args = tuple(np.broadcast_to(x, shape) if np.ndim(x) else x for x in args)
  parts = blocks(shape[0], 8 * math.prod(shape[1:]))
  results = (apply(*(x[i] if np.ndim(x) else x for x in args)) for i in parts)
  return gather(like.folder, results)


def _full(like: Spilled, shape: Any, fill_value: Any, dtype: Any, **_: Any) -> Any:
  return _by_row(like, np.copy, np.broadcast_to(np.array(fill_value, dtype), shape))


def _arange(like: Spilled, start: int, stop: int) -> np.ndarray:
  parts = (np.arange(start + x.start, start + x.stop) for x in blocks(stop - start))
  return gather(like.folder, parts)


def _concatenate(like: Spilled, arrays: Any, axis: int = 0, **named: Any) -> Any:
  arrays = [np.asarray(x) for x in arrays]
  join = functools.partial(np.concatenate, axis=axis, **named)
  if axis is None or named.get('out') is not None:
    return join(arrays)
  if axis % arrays[0].ndim:
    return _by_row(like, lambda *x: join(x), *arrays)
  dtype = named.get('dtype') or np.result_type(*arrays)
  return gather(like.folder, (x.astype(dtype) for a in arrays for x in blocks_of(a)))


def _flatnonzero(like: Spilled, array: np.ndarray) -> np.ndarray:
  flat = _plain(array).reshape(-1)
  parts = (x.start + np.flatnonzero(flat[x]) for x in blocks(len(flat)))
  return gather(like.folder, parts)


def _running(total: Any, like: Spilled, array: np.ndarray, **named: Any) -> np.ndarray:
  if named.get('axis', array.ndim - 1):  # Not down the rows.
    return total(_plain(array), **named)

  def sums() -> Iterator[np.ndarray]:
    before = total(_plain(array)[:0], **named)
    for block in blocks_of(array):
      yield (after := total(np.concatenate([before, block]), **named))[len(before) :]
      before = after[-1:]

  return gather(like.folder, sums())


def _array_equal(like: Spilled, a: Any, b: Any, equal_nan: bool = False) -> bool:
  a, b = np.asarray(a), np.asarray(b)
  parts = blocks(len(a), _row_bytes(a))
  alike = (np.array_equal(a[i], b[i], equal_nan) for i in parts)
  return a.shape == b.shape and all(alike)


def _searchsorted(like: Spilled, known: Any, values: Any, side: Any = 'left') -> Any:
  search = functools.partial(np.searchsorted, np.asarray(known), side=side)
  return _by_element(like, search, values)


def _bincount(like: Spilled, array: np.ndarray) -> np.ndarray:
  size = int(array.max(initial=-1)) + 1
  counts = (np.bincount(x, minlength=size) for x in blocks_of(array))
  return functools.reduce(np.add, counts)


def _unique(like: Spilled, array: np.ndarray, return_inverse: bool = False) -> Any:
  labels = functools.reduce(np.union1d, map(np.unique, blocks_of(array)))
  return (labels, np.searchsorted(labels, array)) if return_inverse else labels


def _argsort(like: Spilled, array: np.ndarray, kind: str = 'stable') -> np.ndarray:
  """A counting sort, for labels: there must be room for the different values."""
  codes = np.unique(array, return_inverse=True)[1]
  counts, order = np.bincount(codes), _full(like, len(array), 0, np.intp)
  places = np.cumsum(counts) - counts  # Of each label's next row.
  for rows in blocks(len(array)):
    own = np.argsort(block := _plain(codes)[rows], kind='stable')
    ranks = np.arange(len(own)) - np.searchsorted(block[own], block[own])
    order[places[block[own]] + ranks] = rows.start + own
    places += np.bincount(block, minlength=len(places))
  return order


_HANDLERS: dict[Any, Callable[..., Any]] = {
  np.arange: _arange,
  np.argsort: _argsort,
  np.array_equal: _array_equal,
  np.bincount: _bincount,
  np.concatenate: _concatenate,
  np.cumsum: functools.partial(_running, np.cumsum),
  np.flatnonzero: _flatnonzero,
  np.full: _full,
  np.nancumsum: functools.partial(_running, np.nancumsum),
  np.searchsorted: _searchsorted,
  np.unique: _unique,
  np.where: lambda like, *args: _by_element(like, np.where, *args),
  np.zeros: lambda like, shape, dtype=float: _full(like, shape, 0, dtype),
  np.zeros_like: lambda like, array: _full(like, array.shape, 0, array.dtype),
}
