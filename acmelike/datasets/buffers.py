"""Arrays that grow and change in place, so that a dataset is in memory only once."""

import numpy as np

from acmelike.utils import limits


class Buffer:
  """An array that is filled block by block. The first block sets shape and type."""

  def __init__(self, name: str, expected_rows: int = 0):
    self._name = name
    self._expected_rows = expected_rows
    self._array = np.empty(0)
    self.size = 0

  @property
  def row_shape(self) -> tuple[int, ...]:
    return self._array.shape[1:]

  def append(self, block: np.ndarray) -> None:
    end = self.size + len(block)
    if not self.size:
      # Not allocated whole: NumPy asks for huge pages then, and those resize by copy.
      self._array = np.empty((0, *block.shape[1:]), block.dtype)
      resize(self._array, max(end, self._expected_rows))
    elif not np.can_cast(block.dtype, self._array.dtype):
      # Whole numbers came first, in another file or episode.
      real = 'f' in (block.dtype.kind, self._array.dtype.kind)
      self._array = self._array.astype(np.float32 if real else np.int32)
    if end > len(self._array):
      rows = end + end // 8
      if self._array.nbytes > 16 * limits.BLOCK_BYTES:
        limits.require_memory(self._array.nbytes, self._name)
      resize(self._array, rows)
    self._array[self.size : end] = block
    self.size = end

  def finish(self) -> np.ndarray:
    """Hands the array over. It owns its memory, so it can be resized."""
    array, self._array = self._array, np.empty(0)
    resize(array, self.size)
    return array


def resize(array: np.ndarray, rows: int) -> None:
  """No view of `array` may be in use. Large blocks are remapped, not copied."""
  array.resize((rows, *array.shape[1:]), refcheck=False)


def _block_rows(array: np.ndarray) -> int:
  return max(1, limits.BLOCK_BYTES // max(8, array[:1].nbytes))


def keep_rows(array: np.ndarray, kept: np.ndarray) -> None:
  """`array = array[kept]` in place, for a mask."""
  size, step = 0, _block_rows(array)
  for start in range(0, len(array), step):
    block = array[start : start + step][kept[start : start + step]]
    array[size : size + len(block)] = block
    size += len(block)
  resize(array, size)


def repeat_rows(array: np.ndarray, repeated: np.ndarray) -> None:
  """Doubles the rows that a mask marks, in place."""
  size, step = len(array), _block_rows(array)
  end = size + int(repeated.sum())
  resize(array, end)
  for stop in range(size, 0, -step):
    rows = slice(max(0, stop - step), stop)
    block = np.repeat(array[rows], 1 + repeated[rows], axis=0)
    array[end - len(block) : end] = block
    end -= len(block)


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
