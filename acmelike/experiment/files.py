"""Files that appear whole or not at all, and that carry a format version."""

import contextlib
import json
import os
import pathlib
from collections.abc import Iterator
from typing import Any

from acmelike.errors import UsageError

FORMAT_VERSION = 1  # Of a run directory and everything in it.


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
    raise DamagedFile(f'{path} is missing or damaged: {error!r}.') from None
  check_version(path, version)
  return content


def check_version(path: pathlib.Path, version: int) -> None:
  if version > FORMAT_VERSION:
    raise UsageError(
      f'{path} has format {version}, and this acmelike reads up to {FORMAT_VERSION}. '
      'Upgrade acmelike.'
    )


class DamagedFile(UsageError):
  """A file of a run cannot be read."""
