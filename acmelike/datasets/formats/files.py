"""Finds the files that a path means, and unpacks gzip and zip within bounds."""

import contextlib
import dataclasses
import glob
import gzip
import io
import os
import pathlib
import re
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator, Sequence
from typing import IO, Any

from acmelike.datasets import buffers
from acmelike.errors import UsageError
from acmelike.utils import limits
from acmelike.utils.text import encoding_of

_DATA = re.compile(
  r'\.(csv|tsv|jsonl?|ndjson|parquet|pq|npz|h5|hdf5?|zip)(\.gz)?$', re.IGNORECASE
)
_WORKBOOK = re.compile(r'\.xls[xm]$', re.IGNORECASE)
_KINDS = {
  b'\x1f\x8b': 'gzip',
  b'PK\x03\x04': 'zip',
  b'\x89HDF': 'hdf5',
  b'PAR1': 'parquet',
}
_OTHER_KINDS = {
  (b'\x80\x02', b'\x80\x03', b'\x80\x04', b'\x80\x05'): 'a pickle, which can run code',
  (b'\x93NUMPY',): 'a single array',
  (b'ARROW1',): "an Arrow file outside Minari's folder",
  (b'\xd0\xcf\x11\xe0',): 'an .xls workbook, or one with a password',
  (b'BZh9', b'\xfd7zXZ', b'\x28\xb5\x2f\xfd'): 'packed with neither gzip nor zip',
}
_FORMATS = 'HDF5, .npz, CSV, .xlsx, Parquet and JSON Lines can be read.'
_MAX_WRAPPINGS = 2
_SAMPLE_BYTES = 2**23


@dataclasses.dataclass(frozen=True)
class File:
  """An open file of data."""

  name: str
  kind: str  # 'hdf5', 'npz', 'xlsx' or 'parquet', which can seek; 'json' or 'csv'.
  stream: IO[bytes]
  size: int  # In bytes, or 0 if it is compressed.
  allowance: limits.Allowance

  def text(self) -> io.TextIOWrapper:
    """Bytes that do not fit the encoding become escapes, so labels stay distinct."""
    stream = io.BufferedReader(self.stream, _SAMPLE_BYTES)  # type: ignore[type-var]
    # Only what is not ASCII tells, and a header counts for more than a later remark.
    sample = re.search(rb'[\x80-\xff][^\r\n]*', stream.peek())
    encoding = encoding_of(sample[0] if sample else b'')
    return io.TextIOWrapper(stream, encoding, errors='backslashreplace')

  def line(self, text: IO[str]) -> str:
    line = text.readline(limits.MAX_LINE_BYTES)
    if len(line) == limits.MAX_LINE_BYTES:
      raise UsageError(f'{self.name} has a line of over {limits.in_words(len(line))}.')
    return line


def find_files(path: str, notes: list[str]) -> list[str]:
  """The data files in a folder, or that a glob matches, in the order of their names."""
  if os.path.isfile(path):
    return [path]
  is_folder = os.path.isdir(path)
  found = []
  for match in [path] if is_folder else glob.glob(path, recursive=True):
    if not os.path.isdir(match):
      found.append(match)
    elif is_folder or '**' not in path:
      inside = [p for p in pathlib.Path(match).rglob('*') if p.is_file()]
      names = [str(p.relative_to(match)) for p in inside]
      found += [os.path.join(match, n) for n in _data_among(names, match, notes)]
  return sorted(set(found), key=_natural_order)


def open_files(paths: Sequence[str], notes: list[str]) -> Generator[File, None, None]:
  """Each file, or member of an archive. It is open until the next is asked for."""
  for path in paths:
    with limits.blaming(path):
      if not os.path.isfile(path):
        raise UsageError(f'{path} is not an ordinary file.')
      allowance = limits.Allowance(path, os.path.getsize(path))
      with open(path, 'rb') as stream:
        yield from _unwrap(path, stream, allowance, notes)


def open_member(
  archive: zipfile.ZipFile, member: str, name: str, allowance: limits.Allowance
) -> IO[bytes]:
  """A zip's member, if its stated size is allowed. No more than that is unpacked."""
  info = archive.getinfo(member)
  # Python does not bound what bzip2 and LZMA unpack at a time.
  if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
    raise UsageError(f'{name}: {member} is not packed with Deflate. Unpack it first.')
  if info.flag_bits & 1:
    raise UsageError(f'{name}: {member} has a password. Unpack it first.')
  allowance.spend(info.file_size)
  return archive.open(info)


def _unwrap(
  name: str, stream: Any, allowance: limits.Allowance, notes: list[str], depth: int = 0
) -> Iterator[File]:
  size = 0 if depth else os.path.getsize(name)
  kind = _kind(name, stream.peek(512))
  with contextlib.ExitStack() as stack:
    if depth and kind in ('zip', 'hdf5', 'parquet'):  # These seek.
      copy = stack.enter_context(tempfile.TemporaryFile(dir=buffers.spill_folder()))
      shutil.copyfileobj(stream, copy)
      size, stream = copy.tell(), copy
      stream.seek(0)
    if kind == 'zip':
      archive = stack.enter_context(zipfile.ZipFile(stream))
      kind = 'npz' if all(n.endswith('.npy') for n in archive.namelist()) else kind
      kind = 'xlsx' if 'xl/workbook.xml' in archive.namelist() else kind
    if kind not in ('zip', 'gzip'):
      yield File(name, kind, stream, size, allowance)
    elif depth == _MAX_WRAPPINGS:
      raise UsageError(f'{name} is packed over {_MAX_WRAPPINGS} deep. Unpack it first.')
    elif kind == 'gzip':
      inner = io.BufferedReader(_Counted(gzip.GzipFile(fileobj=stream), allowance))
      yield from _unwrap(name, inner, allowance, notes, depth + 1)
    else:
      for member in _members(archive, name, notes):
        opened: Any = open_member(archive, member, name, allowance)
        with io.BufferedReader(opened) as inner:
          yield from _unwrap(f'{name}/{member}', inner, allowance, notes, depth + 1)


def _members(archive: zipfile.ZipFile, name: str, notes: list[str]) -> list[str]:
  names = [member for member in archive.namelist() if not member.endswith('/')]
  if '[Content_Types].xml' in names or 'content.xml' in names:
    raise UsageError(f'{name} is an office document, but no .xlsx. Save it as one.')
  if any(member.endswith('data/metadata.json') for member in names):
    raise UsageError(f'{name} holds a Minari dataset. Unpack it, and name the folder.')
  members = names if len(names) == 1 else _data_among(names, name, notes)
  if not members:
    raise UsageError(f'{name} holds no data files. {_FORMATS}')
  return sorted(members, key=_natural_order)


def _kind(name: str, start: bytes) -> str:
  if not start:
    raise UsageError(f'{name} is empty.')
  for signature, kind in _KINDS.items():
    if start.startswith(signature):
      return kind
  for signatures, words in _OTHER_KINDS.items():
    if start.startswith(signatures):
      raise UsageError(f'{name} is {words}. {_FORMATS}')
  is_wide = start.startswith((b'\xff\xfe', b'\xfe\xff'))
  binary_name = re.search(r'\.(parquet|npz|h5|hdf5|zip)$', name, re.IGNORECASE)
  if start.startswith(b'version https://git-lfs'):
    raise UsageError(f'{name} is a pointer of Git LFS. `git lfs pull` gets the data.')
  is_text = is_wide or re.search(r'\.[ct]sv$', name) or b'\0' not in start[:512]
  if binary_name or not is_text:
    raise UsageError(f'{name} is damaged, or its format is not known. {_FORMATS}')
  text = start.replace(b'\0', b'').lstrip(b'\xef\xbb\xbf\xff\xfe \t\r\n')
  is_json = re.match(rb'\{|\[\s*\{', text) or re.search(r'json(l|l?\.gz)?$', name)
  return 'json' if is_json else 'csv'


def _data_among(names: Sequence[str], folder: str, notes: list[str]) -> list[str]:
  # Such as .DS_Store, __MACOSX, Spark's _SUCCESS and Excel's ~$ locks.
  visible = [n for n in names if not re.search(r'(^|[/\\])([._]|~\$)', n)]
  # Beside other data, a workbook is more likely a report on it.
  data = list(filter(_DATA.search, visible)) or list(filter(_WORKBOOK.search, visible))
  if others := sorted(set(visible).difference(data)):
    notes.append(f'Not read, by their endings, in {folder}: {limits.some(others)}.')
  return data


def _natural_order(name: str) -> list[Any]:
  """log_2 before log_10."""
  parts = re.split(r'([0-9]+)', name)
  return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]


class _Counted(io.RawIOBase):
  """A stream whose size is known only by reading it."""

  def __init__(self, stream: gzip.GzipFile, allowance: limits.Allowance):
    self._stream = stream
    self._allowance = allowance

  def readable(self) -> bool:
    return True

  def readinto(self, buffer: Any) -> int:
    size = self._stream.readinto(buffer)
    self._allowance.spend(size)
    return size
