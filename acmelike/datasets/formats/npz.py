"""Reads the arrays of an .npz file in slices, and never unpickles."""

import math
import zipfile
from typing import IO

import numpy as np

from acmelike.datasets.formats.files import File, open_member
from acmelike.errors import UsageError
from acmelike.utils import limits


class Npz:
  """A file's arrays by their names, like `Hdf5`."""

  def __init__(self, file: File):
    self._archive = zipfile.ZipFile(file.stream)
    self._allowance = file.allowance
    self.name = file.name

  def close(self) -> None:
    self._archive.close()

  def arrays(self) -> list[str]:
    return [member.removesuffix('.npy') for member in self._archive.namelist()]

  def get(self, name: str) -> '_Array':
    member = f'{name}.npy'
    stream = open_member(self._archive, member, self.name, self._allowance)
    size = self._archive.getinfo(member).file_size
    return _Array(stream, size, f'{self.name}, {name!r}')


class _Array:
  """Quick to slice from front to back."""

  def __init__(self, stream: IO[bytes], size: int, where: str):
    formats = np.lib.format
    is_old = formats.read_magic(stream) == (1, 0)
    read = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
    self.shape, fortran, self.dtype = read(stream)
    if self.dtype.hasobject:
      raise UsageError(
        f'{where} holds pickled objects, which are not read because they can run '
        'code. Save it as a plain array of numbers.'
      )
    self._stream, self._offset = stream, stream.tell()
    if self._offset + math.prod(self.shape) * self.dtype.itemsize != size:
      raise UsageError(f'{where} is cut off: it does not hold shape {self.shape}.')
    self._whole = None
    if fortran or not self.shape:  # Its rows are not stored one after another.
      limits.require_memory(size, f'{where}, in Fortran order and so read whole,')
      flat = np.frombuffer(stream.read(), self.dtype)
      self._whole = flat.reshape(self.shape, order='F')

  def __getitem__(self, rows: slice) -> np.ndarray:
    if self._whole is not None:
      return self._whole[rows]
    start, stop, _ = rows.indices(self.shape[0])
    row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
    self._stream.seek(self._offset + start * row_bytes)
    data = self._stream.read((stop - start) * row_bytes)
    return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])
