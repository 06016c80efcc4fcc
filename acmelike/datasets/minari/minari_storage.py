"""Minari's three ways of storing episodes: HDF5, Arrow and Parquet."""

import contextlib
import dataclasses
import functools
import os
import pathlib
import re
import struct
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from acmelike.datasets.formats.files import File
from acmelike.datasets.formats.hdf5 import Hdf5
from acmelike.datasets.formats.parquet_reader import whole_columns
from acmelike.datasets.lazy_imports import pa
from acmelike.datasets.tabular.cells import CellParser
from acmelike.errors import UsageError
from acmelike.utils import limits

Path = tuple[str | int, ...]  # Keys of dictionaries, and places in tuples.
_PADDED = ('actions', 'rewards', 'terminations', 'truncations')


@dataclasses.dataclass(frozen=True)
class Stored:
  """One episode. `read` gives None for an array that it lacks."""

  place: str
  read: Callable[[Path], np.ndarray | None]
  allowance: limits.Allowance
  keys: Callable[[Path], list[str]]  # Of a dictionary; none for anything else.


def root() -> pathlib.Path:
  """The folder in which Minari looks up an id."""
  folder = os.environ.get('MINARI_DATASETS_PATH') or '~/.minari/datasets'
  return pathlib.Path(os.path.expanduser(folder))


def _hdf5(data: pathlib.Path) -> Generator[Stored, None, None]:
  path = data / 'main_data.hdf5'
  name = str(path)
  if not path.is_file():
    raise UsageError(f'{name} is missing.')
  allowance = limits.Allowance(name, path.stat().st_size)
  with limits.blaming(name), contextlib.closing(Hdf5(name, name, allowance)) as file:
    groups = [group for group in file.children() if re.fullmatch(r'episode_\d+', group)]
    for group in sorted(groups, key=lambda group: int(group.split('_')[1])):
      read = functools.partial(_from_hdf5, file, group)
      yield Stored(
        f'{name}, {group}',
        read,
        allowance,
        functools.partial(_keys_in_hdf5, file, group),
      )


def _from_hdf5(file: Hdf5, group: str, path: Path) -> np.ndarray | None:
  keys = [f'_index_{key}' if isinstance(key, int) else key for key in path]
  array = file.get('/'.join([group, *keys]))
  if array is not None and array.nbytes > 16 * limits.BLOCK_BYTES:
    limits.require_memory(array.nbytes, f'{file.name}, {group}, which is read whole,')
  return None if array is None else np.asarray(array[()])


def _keys_in_hdf5(file: Hdf5, group: str, path: Path) -> list[str]:
  place = '/'.join([group, *map(str, path)])
  return file.children(place) if file.is_group(place) else []


def _columnar(data: pathlib.Path, suffix: str) -> Generator[Stored, None, None]:
  """Each episode is a folder, with a table of T + 1 rows."""
  folders = [path for path in data.iterdir() if re.fullmatch('[0-9]+', path.name)]
  for folder in sorted(folders, key=lambda folder: int(folder.name)):
    paths = [path for path in folder.glob(f'part-*.{suffix}') if path.is_file()]
    if len(paths) != 1:
      raise UsageError(f'{folder} must hold one .{suffix} file, but has {len(paths)}.')
    name, size = str(paths[0]), paths[0].stat().st_size
    allowance = limits.Allowance(name, size)
    limits.require_memory(size, name)
    with limits.blaming(name), paths[0].open('rb') as stream:
      if suffix == 'arrow':
        table = _uncompressed_arrow(pa.py_buffer(stream.read()), name)
        get = {n: table[n].combine_chunks() for n in table.column_names}.get
      else:
        get = whole_columns(File(name, suffix, stream, size, allowance)).get
    yield Stored(
      name,
      functools.partial(_from_arrow, get, allowance),
      allowance,
      functools.partial(_keys_in_arrow, get),
    )


def _uncompressed_arrow(data: Any, name: str) -> Any:
  """Arrow would unpack without bound, and Minari never compresses."""
  if bytes(data[:6]) != b'ARROW1' or bytes(data[-6:]) != b'ARROW1':
    raise ValueError('it does not begin and end as an Arrow file does')
  # After the signature comes a stream of messages, padded with zeros before it.
  stream = data[bytes(data[:128]).index(b'\xff' * 4) :]
  for message in pa.ipc.MessageReader.open_stream(stream):
    if message.type != 'schema':
      # Message.header, then RecordBatch.compression, in Arrow's Message.fbs.
      header = message.metadata.to_pybytes()
      batch = _field(header, _dereference(header, 0), 2)
      if message.type != 'record batch' or _field(
        header, _dereference(header, batch), 3
      ):
        raise UsageError(f'{name} is compressed, which Minari does not do.')
  table = pa.ipc.open_stream(stream).read_all()
  table.validate(full=True)
  return table


def _dereference(data: bytes, at: int) -> int:
  return at + struct.unpack_from('<I', data, at)[0]


def _field(data: bytes, table: int, number: int) -> int:
  """Where a field of a FlatBuffers table is, or 0 if it is absent."""
  index = table - struct.unpack_from('<i', data, table)[0]
  if 4 + 2 * number >= struct.unpack_from('<H', data, index)[0]:
    return 0
  offset = struct.unpack_from('<H', data, index + 4 + 2 * number)[0]
  return offset and table + offset


def _column(get: Callable[[str], Any], path: Path) -> Any:
  column = get(str(path[0]))
  for key in map(str, path[1:]):
    if column is None or column.type.get_field_index(key) < 0:
      return None
    column = column.field(key)
  return column


def _keys_in_arrow(get: Callable[[str], Any], path: Path) -> list[str]:
  column = _column(get, path)
  is_dictionary = column is not None and pa.types.is_struct(column.type)
  return [field.name for field in column.type] if is_dictionary else []


def _from_arrow(
  get: Callable[[str], Any], allowance: limits.Allowance, path: Path
) -> np.ndarray | None:
  if (column := _column(get, path)) is None:
    return None
  allowance.check(8 * len(column))
  column = column[:-1] if path[0] in _PADDED else column
  if pa.types.is_binary(getattr(column.type, 'value_type', column.type)):  # JPEG.
    return column.to_numpy(zero_copy_only=False)
  return CellParser(str(path[0]), allowance).numbers(column)


STORAGES: dict[str, Callable[[pathlib.Path], Generator[Stored, None, None]]] = {
  'hdf5': _hdf5,
  'arrow': functools.partial(_columnar, suffix='arrow'),
  'parquet': functools.partial(_columnar, suffix='parquet'),
}
