"""Files that appear whole or not at all, and that carry a format version."""

import contextlib
import errno
import json
import os
import pathlib
from collections.abc import Iterator
from typing import Any

from acmelike.errors import UsageError
from acmelike.runs.migrations import FORMAT_VERSION

# What a file's absence raises. A decoder's errors have no number.
_OF_THE_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR)


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[pathlib.Path]:
  """Gives a temporary path to write, which then takes the place of `path`."""
  path.parent.mkdir(parents=True, exist_ok=True)
  temporary = path.with_name(f'.{path.name}.partial')
  try:
    yield temporary
    flush(temporary)
    os.replace(temporary, path)
  finally:
    temporary.unlink(missing_ok=True)


def flush(path: pathlib.Path) -> None:
  """Makes a file last through a power cut."""
  with open(path, 'r+b') as file:
    os.fsync(file.fileno())


def write_text(path: pathlib.Path, text: str) -> None:
  with replacing(path) as temporary:
    temporary.write_text(text, encoding='utf-8')


def write_json(path: pathlib.Path, content: dict[str, Any]) -> None:
  content = {'format_version': FORMAT_VERSION, **content}
  write_text(path, json.dumps(content, indent=2, allow_nan=False) + '\n')


def read_json(path: pathlib.Path) -> dict[str, Any]:
  """Raises `DamagedFile` unless it is whole, and UsageError if it is too new."""
  try:
    content = json.loads(path.read_bytes())
    version = int(content['format_version'])
  except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
    if isinstance(error, OSError) and is_machines_trouble(error):
      raise unreadable(path, error) from None
    raise DamagedFile(f'{path} is missing or damaged: {error!r}.') from None
  check_version(path, version)
  return content


def under(folder: pathlib.Path) -> Iterator[pathlib.Path]:
  """Files at any depth. Unlike `rglob`, this raises if a folder cannot be listed."""
  for path in list(folder.iterdir()):
    yield from under(path) if path.is_dir() else [path]


def is_machines_trouble(error: BaseException) -> bool:
  """Whether an error in reading a file says nothing about its content."""
  if isinstance(error, OSError):
    return error.errno not in _OF_THE_FILE
  return isinstance(error, MemoryError | ImportError)


def unreadable(path: pathlib.Path, error: OSError) -> UsageError:
  return UsageError(
    f'Cannot read {error.filename or path}: {error.strerror}. It is left as it is.'
  )


def check_version(path: pathlib.Path, version: int) -> None:
  if version > FORMAT_VERSION:
    raise UsageError(
      f'{path} has format {version}, and this acmelike reads up to {FORMAT_VERSION}. '
      'Upgrade acmelike.'
    )


class DamagedFile(UsageError):
  """A file of a run cannot be read."""
