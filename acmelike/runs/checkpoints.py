"""Numbered checkpoints, each of which is whole or absent."""

import hashlib
import json
import os
import pathlib
import shutil
import warnings
import zlib
from typing import Any, NamedTuple

import numpy as np

from acmelike.errors import UsageError
from acmelike.runs import checkpoint_arrays, files
from acmelike.runs.arrays import Arrays

_PARTIAL, _STAGED, _TABLE = '.partial', '.table', 'table'


class Checkpoint(NamedTuple):
  arrays: Arrays
  notes: dict[str, Any]  # Plain JSON.
  table: pathlib.Path | None = None  # The files of a table outside XLA.
  version: int = files.FORMAT_VERSION


class Checkpoints:
  """A folder of checkpoints: each has its arrays, and a manifest of checksums."""

  def __init__(self, folder: pathlib.Path, keep: int):
    self._folder = folder
    self._keep = keep

  def new_table_folder(self) -> pathlib.Path:
    """An empty one, which `save` moves into its checkpoint."""
    shutil.rmtree(self._folder / _STAGED, ignore_errors=True)
    (self._folder / _STAGED).mkdir(parents=True)
    return self._folder / _STAGED

  def save(self, checkpoint: Checkpoint) -> None:
    numbers = [int(p.stem) for p in self._folder.glob('*') if p.stem.isdecimal()]
    partial = self._folder / _PARTIAL
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    checkpoint_arrays.write(partial / 'arrays', checkpoint.arrays.values())
    checksums = {name: _checksum(x) for name, x in checkpoint.arrays.items()}
    manifest: dict[str, Any] = {'notes': checkpoint.notes, 'checksums': checksums}
    manifest['dtypes'] = [x.dtype.name for x in checkpoint.arrays.values()]
    if checkpoint.table:
      manifest['files'] = _file_checksums(checkpoint.table.rename(partial / _TABLE))
      for name in manifest['files']:
        files.flush(partial / _TABLE / name)
    files.write_json(partial / 'manifest.json', manifest | {'seal': _seal(manifest)})
    partial.rename(self._folder / f'{max(numbers, default=0) + 1:06d}')
    for old in self._newest_first()[self._keep :]:
      shutil.rmtree(old.rename(partial))

  def restore(self) -> Checkpoint | None:
    """The newest that is not damaged, or None if there are none at all."""
    damaged: dict[pathlib.Path, str] = {}
    for path in self._newest_first():
      try:
        checkpoint = _read(path)
      except OSError as error:
        raise files.unreadable(path, error) from None
      except files.DamagedFile as error:
        damaged[path] = str(error)
        continue
      for bad, reason in damaged.items():
        warnings.warn(f'{reason} Falling back to checkpoint {path.name}.', stacklevel=1)
        bad.rename(bad.with_suffix('.damaged'))
      return checkpoint
    if damaged:
      raise UsageError(
        f'Every checkpoint in {self._folder} is damaged, so the run cannot resume. '
        'To go on from its policy, start a new run with Experiment.init_from.\n'
        + next(iter(damaged.values()))
      )
    return None

  def _newest_first(self) -> list[pathlib.Path]:
    try:  # Not by `glob`, to which a folder that it cannot list is empty.
      paths = [path for path in self._folder.iterdir() if path.name.isdecimal()]
    except FileNotFoundError:
      return []
    except OSError as error:
      raise files.unreadable(self._folder, error) from None
    return sorted(paths, key=lambda path: -int(path.name))


def _read(path: pathlib.Path) -> Checkpoint:
  manifest = files.read_json(path / 'manifest.json')
  try:
    if manifest['seal'] != _seal(manifest):
      raise ValueError('its manifest does not match its checksum')
    checksums, folder = manifest['checksums'], path / 'arrays'
    if 'dtypes' in manifest:
      by_position = checkpoint_arrays.read(folder, manifest['dtypes'])
    else:
      by_position = checkpoint_arrays.read_format_1(folder, len(checksums))
    arrays = dict(zip(checksums, by_position, strict=True))
    if {name: _checksum(x) for name, x in arrays.items()} != checksums:
      raise ValueError('its arrays do not match their checksums')
    if _file_checksums(path / _TABLE) != manifest.get('files', {}):
      raise ValueError("its table's files do not match their checksums")
    version = manifest['format_version']
    return Checkpoint(arrays, manifest['notes'], path / _TABLE, version)
  except Exception as error:  # Decoders raise many kinds.
    if files.is_machines_trouble(error):
      raise
    reason = (str(error) or repr(error)).splitlines()[0][:120]
    raise files.DamagedFile(f'{path} is damaged ({reason}).') from None


def _seal(manifest: dict[str, Any]) -> int:
  return zlib.crc32(json.dumps([manifest['notes'], manifest['checksums']]).encode())


def _checksum(array: np.ndarray) -> int:
  return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _file_checksums(folder: pathlib.Path) -> dict[str, str]:
  def digest(path: pathlib.Path) -> str:
    with open(path, 'rb') as file:
      return hashlib.file_digest(file, 'sha256').hexdigest()

  paths = files.under(folder) if folder.name in os.listdir(folder.parent) else ()
  return {path.relative_to(folder).as_posix(): digest(path) for path in paths}
