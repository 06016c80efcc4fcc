"""Writes a report's files, and replaces only what an earlier report wrote."""

import hashlib
import os
import pathlib
from collections.abc import Mapping

from acmelike.errors import UsageError
from acmelike.runs import files

MANIFEST = '.acmelike-report.json'


def write(folder: pathlib.Path, contents: Mapping[str, bytes]) -> list[pathlib.Path]:
  """Writes nothing if a file is in the way."""
  try:
    ours = _written_before(folder)
    for name in contents:
      if name not in ours and os.path.lexists(folder / name):
        raise UsageError(
          f'{folder / name} was not written by a report, or has been changed since. '
          'Move it, or choose another --output.'
        )
    checksums = [_checksum(name, data) for name, data in contents.items()]
    # Old and new together, so that a report that is cut off can be made again.
    files.write_json(folder / MANIFEST, {'checksums': [*ours.values(), *checksums]})
    for name, data in contents.items():
      with files.replacing(folder / name) as temporary:
        temporary.write_bytes(data)
    for name in ours.keys() - contents.keys():  # It would pass for part of this report.
      (folder / name).unlink()
    files.write_json(folder / MANIFEST, {'checksums': checksums})
  except OSError as error:
    reason = 'it is a file' if os.path.isfile(folder) else error.strerror
    raise UsageError(
      f'Cannot write the report to {folder}: {reason}. Choose another --output.'
    ) from None
  return [folder / name for name in contents]


def _written_before(folder: pathlib.Path) -> dict[str, str]:
  """The checksum of each file that is as an earlier report left it."""
  if not os.path.lexists(folder / MANIFEST):
    return {}
  try:
    known = {str(line) for line in files.read_json(folder / MANIFEST)['checksums']}
  except (files.DamagedFile, KeyError, TypeError):
    raise UsageError(
      f'{folder / MANIFEST} is damaged. Remove the old report, or choose another '
      '--output.'
    ) from None
  names = {line.partition(' ')[2] for line in known}
  paths = [path for path in folder.iterdir() if path.name in names and path.is_file()]
  found = {path.name: _checksum(path.name, path.read_bytes()) for path in paths}
  return {name: line for name, line in found.items() if line in known}


def _checksum(name: str, data: bytes) -> str:
  return f'{hashlib.sha256(data).hexdigest()} {name}'
