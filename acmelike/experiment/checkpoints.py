"""Numbered checkpoints, each of which is whole or absent."""

import hashlib
import json
import pathlib
import shutil
import warnings
import zlib
from typing import Any, NamedTuple

import numpy as np

from acmelike.errors import UsageError
from acmelike.experiment import files
from acmelike.experiment.arrays import Arrays

_PARTIAL, _STAGED, _TABLE = '.partial', '.table', 'table'


class Checkpoint(NamedTuple):
  arrays: Arrays
  notes: dict[str, Any]  # Plain JSON.
  table: pathlib.Path | None = None  # The files of a table outside XLA.


class Checkpoints:
  """A folder of checkpoints: Orbax holds the arrays, and a manifest their checksums."""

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
    # By position, as Orbax reads meaning into some characters of a name.
    by_position = {str(i): x for i, x in enumerate(checkpoint.arrays.values())}
    with _orbax() as orbax:
      orbax.save((partial / 'arrays').absolute(), by_position)
    checksums = {name: _checksum(x) for name, x in checkpoint.arrays.items()}
    manifest = {'notes': checkpoint.notes, 'checksums': checksums}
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
    paths = [path for path in self._folder.glob('*') if path.name.isdecimal()]
    return sorted(paths, key=lambda path: -int(path.name))


def _read(path: pathlib.Path) -> Checkpoint:
  manifest = files.read_json(path / 'manifest.json')
  try:
    if manifest['seal'] != _seal(manifest):
      raise ValueError('its manifest does not match its checksum')
    with _orbax() as orbax:
      by_position = orbax.restore((path / 'arrays').absolute())
    checksums = manifest['checksums']
    arrays = {name: np.asarray(by_position[str(i)]) for i, name in enumerate(checksums)}
    if {name: _checksum(x) for name, x in arrays.items()} != checksums:
      raise ValueError('its arrays do not match their checksums')
    if _file_checksums(path / _TABLE) != manifest.get('files', {}):
      raise ValueError("its table's files do not match their checksums")
    return Checkpoint(arrays, manifest['notes'], path / _TABLE)
  except (MemoryError, PermissionError):
    raise  # The machine's trouble, not the checkpoint's.
  except Exception as error:  # Orbax and TensorStore raise many kinds.
    reason = (str(error) or repr(error)).splitlines()[0][:120]
    raise files.DamagedFile(f'{path} is damaged ({reason}).') from None


def _seal(manifest: dict[str, Any]) -> int:
  return zlib.crc32(json.dumps([manifest['notes'], manifest['checksums']]).encode())


def _checksum(array: np.ndarray) -> int:
  return zlib.crc32(array.tobytes())


def _file_checksums(folder: pathlib.Path) -> dict[str, str]:
  def digest(path: pathlib.Path) -> str:
    with open(path, 'rb') as file:
      return hashlib.file_digest(file, 'sha256').hexdigest()

  paths = filter(pathlib.Path.is_file, folder.rglob('*'))
  return {path.relative_to(folder).as_posix(): digest(path) for path in paths}


def _orbax() -> Any:
  import orbax.checkpoint as ocp  # Late: the first save imports it in the background.

  # Or, under `jax.distributed`, it would wait for the other hosts to save too.
  alone = {
    'multiprocessing_options': ocp.options.MultiprocessingOptions(active_processes={0})
  }
  return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**alone), **alone)
