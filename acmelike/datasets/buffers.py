"""Arrays that grow and change in place, so that a dataset is in memory only once.

Within `spilling_to`, they grow on disk.
"""

import contextlib
import contextvars
import pathlib
from collections.abc import Iterator

import numpy as np

from acmelike.datasets import spilling
from acmelike.utils import limits

_folder = contextvars.ContextVar[pathlib.Path | None]('folder', default=None)


@contextlib.contextmanager
def spilling_to(folder: pathlib.Path) -> Iterator[None]:
  token = _folder.set(folder)
  try:
    yield
  finally:
    _folder.reset(token)


def spill_folder() -> pathlib.Path | None:
  return _folder.get()


def require_room(size: float, name: str) -> None:
  """Refuses data of `size` bytes, unless buffers can hold it."""
  if folder := _folder.get():
    spilling.require_disk(2 * size, name, folder)
  else:
    limits.require_memory(size, name)


class Buffer:
  """An array that is filled block by block. The first block sets shape and type."""

  def __init__(self, name: str, expected_rows: int = 0):
    self._name = name
    self._expected_rows = expected_rows
    self._array = np.empty(0)  # On disk, it has only the shape and the type.
    self._folder = _folder.get()
    self._writer = self._folder and spilling.Writer(self._folder)
    self.size = 0

  @property
  def row_shape(self) -> tuple[int, ...]:
    return self._array.shape[1:]

  def append(self, block: np.ndarray) -> None:
    end = self.size + len(block)
    if not self.size:
      # Not allocated whole: NumPy asks for huge pages then, and those resize by copy.
      self._array = np.empty((0, *block.shape[1:]), block.dtype)
      resize(self._array, 0 if self._writer else max(end, self._expected_rows))
    elif not np.can_cast(block.dtype, self._array.dtype):
      # Whole numbers came first, in another file or episode.
      real = 'f' in (block.dtype.kind, self._array.dtype.kind)
      self._widen(np.float32 if real else np.int32)
    if self._writer:
      self._writer.append(block.astype(self._array.dtype, copy=False))
    else:
      if end > len(self._array):
        if self._array.nbytes > 16 * limits.BLOCK_BYTES:
          limits.require_memory(self._array.nbytes, self._name)
        resize(self._array, end + end // 8)
      self._array[self.size : end] = block
    self.size = end

  def finish(self) -> np.ndarray:
    """Hands the array over. In memory it owns its data, so it can be resized."""
    if self._writer:
      return self._writer.finish()
    array, self._array = self._array, np.empty(0)
    resize(array, self.size)
    return array

  def _widen(self, dtype: type) -> None:
    if self._folder and self._array.dtype != dtype:
      so_far, self._writer = self.finish(), spilling.Writer(self._folder)
      for block in spilling.blocks_of(so_far):
        self._writer.append(block.astype(dtype))
    self._array = self._array.astype(dtype, copy=False)


def resize(array: np.ndarray, rows: int) -> None:
  """No view of `array` may be in use. Large blocks are remapped, not copied."""
  array.resize((rows, *array.shape[1:]), refcheck=False)


def _block_rows(array: np.ndarray) -> int:
  return max(1, limits.BLOCK_BYTES // max(8, array[:1].nbytes))


def keep_rows(array: np.ndarray, kept: np.ndarray) -> np.ndarray:
  """`array[kept]` for a mask, in the array's own memory if it has any."""
  if not array.flags.owndata:
    return array[kept]
  size, step = 0, _block_rows(array)
  for start in range(0, len(array), step):
    block = array[start : start + step][kept[start : start + step]]
    array[size : size + len(block)] = block
    size += len(block)
  resize(array, size)
  return array


def repeat_rows(array: np.ndarray, repeated: np.ndarray) -> np.ndarray:
  """Doubles the rows that a mask marks, likewise."""
  size, step = len(array), _block_rows(array)
  if isinstance(array, spilling.Spilled):
    parts = spilling.blocks(size, array[:1].nbytes)
    doubled = (np.repeat(np.asarray(array[x]), 1 + repeated[x], axis=0) for x in parts)
    return spilling.gather(array.folder, doubled)
  end = size + int(repeated.sum())
  resize(array, end)
  for stop in range(size, 0, -step):
    rows = slice(max(0, stop - step), stop)
    block = np.repeat(array[rows], 1 + repeated[rows], axis=0)
    array[end - len(block) : end] = block
    end -= len(block)
  return array


def narrow(values: np.ndarray) -> np.ndarray:
  """Bytes stay bytes, other whole numbers become int32, and the rest float32."""
  if values.dtype == np.uint8:
    return values
  if values.dtype.kind in 'biu':
    whole = values.astype(np.int32, copy=False)
    if np.array_equal(whole, values):
      return whole
  with np.errstate(over='ignore'):  # The checks for infinity report it.
    return values.astype(np.float32, copy=False)
