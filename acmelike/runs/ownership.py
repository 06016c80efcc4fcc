"""What shows that a run, or a file of code, is the user's own.

A sender can write anything into a run. So the evidence is a receipt that training left
in the user's home, and the times at which this machine's file system saw files arrive.
"""

import contextlib
import dataclasses
import hashlib
import importlib.util
import json
import marshal
import os
import pathlib
import re
import uuid
from collections.abc import Sequence
from typing import Any

from acmelike.errors import UsageError
from acmelike.runs import files
from acmelike.runs.run_directory import Record, RunDirectory

_CLOCK_SLACK = 2.0  # Seconds by which a file server's clock may be behind.


@dataclasses.dataclass(frozen=True)
class Evidence:
  """About one run.

  Attributes:
    path: the run's folder, resolved.
    is_own: the user trained it, with the settings that it has now.
    is_original: besides, it was never copied. It may have been renamed or moved.
    folders: from which the user's modules came.
    names: of the top-level modules that it used. Format 1 tells only which it may have.
    digests: of those modules' files.
    claimed_folders: those that run.json names, on its own word.
    trained_at: in format 1, a time at which it was training; or 0.
  """

  path: pathlib.Path
  is_own: bool
  is_original: bool
  folders: tuple[pathlib.Path, ...]
  names: frozenset[str]
  digests: frozenset[str]
  claimed_folders: tuple[pathlib.Path, ...]
  trained_at: float

  def vouches_for(self, name: str, file: pathlib.Path, folder: pathlib.Path) -> bool:
    """For a module of the top-level `name`, found through the resolved `folder`."""
    if name in self.names and (self.is_original or folder in self.folders):
      return True
    if folder in self.claimed_folders and _was_here_by(file, self.trained_at):
      return True
    return _digest(file) in self.digests and _bytecode_is_its_own(file)


def evidence_of(run: RunDirectory, record: Record) -> Evidence:
  receipt, trained_at = _read_receipt(record), _format_1_time(run)
  is_own = _settings(run, record) in receipt['settings']
  is_original = is_own and run.config.stat().st_ctime_ns in receipt['ctimes']
  folders, names = receipt['folders'], receipt['names']
  if trained_at:
    names += re.findall(r'\w+', run.config.read_text('utf-8', 'replace'))
  if all(_was_here_by(x, trained_at) for x in (run.config, run.record_file)):
    is_own = is_original = True
    folders += record.import_paths
  return Evidence(
    path=run.path.resolve(),
    is_own=is_own,
    is_original=is_original,
    folders=tuple(pathlib.Path(x).resolve() for x in folders),
    names=frozenset(names),
    digests=frozenset(receipt['digests']),
    # Not resolved: /proc/self/cwd would stand for wherever the run is unpacked.
    claimed_folders=tuple(map(pathlib.Path, record.import_paths if trained_at else ())),
    trained_at=trained_at,
  )


def remember(
  run: RunDirectory,
  modules: Sequence[tuple[str, pathlib.Path]],
  is_original: bool = True,
) -> None:
  """Notes that the user has trained it, with these modules, by their top-level names.

  Copies of a run share its receipt, so that only ever grows.
  """
  record = run.require_record()
  new: dict[str, list[Any]] = {
    'settings': [_settings(run, record)],
    'ctimes': [run.config.stat().st_ctime_ns] if is_original else [],
    'folders': record.import_paths,
    'names': [name for name, _ in modules],
    'digests': [_digest(file) for _, file in modules if _could_travel(file)],
  }
  old = _read_receipt(record)
  receipt = {key: sorted({*old[key], *new[key]}) for key in new}
  # With no home to write to, its modules will need the user's word.
  with contextlib.suppress(OSError, RuntimeError):
    path = _receipt_path(record)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f'.{uuid.uuid4().hex}')  # A copy may be training too.
    files.write_json(partial, receipt)
    partial.replace(path)


def _receipt_path(record: Record) -> pathlib.Path:
  state = os.environ.get('XDG_STATE_HOME') or pathlib.Path.home() / '.local' / 'state'
  name = hashlib.sha256(repr(record.run_id).encode()).hexdigest()[:32]
  return pathlib.Path(state, 'acmelike', 'runs', f'{name}.json')


def _read_receipt(record: Record) -> dict[str, Any]:
  keys = ('settings', 'ctimes', 'folders', 'names', 'digests')
  receipt = {}
  with contextlib.suppress(UsageError, RuntimeError):
    receipt = files.read_json(_receipt_path(record))
  return {key: receipt.get(key, []) for key in keys}


def _could_travel(file: pathlib.Path) -> bool:
  return 'site-packages' not in file.parts and os.access(file, os.R_OK)


def _settings(run: RunDirectory, record: Record) -> str:
  content = run.config.read_bytes() + repr(record.dataset_environment).encode()
  return hashlib.sha256(content).hexdigest()


def _digest(file: pathlib.Path) -> str:
  return hashlib.sha256(file.read_bytes()).hexdigest()


def _bytecode_is_its_own(file: pathlib.Path) -> bool:
  """Python would run what is in __pycache__, rather than the source."""
  cached = pathlib.Path(importlib.util.cache_from_source(str(file)))
  if file.suffix != '.py' or not cached.exists():
    return True
  source = compile(file.read_bytes(), file, 'exec', dont_inherit=True)
  with contextlib.suppress(EOFError, ValueError, TypeError):
    return marshal.loads(cached.read_bytes()[16:]) == source
  return False


def _was_here_by(file: pathlib.Path, moment: float) -> bool:
  """No archive can set a file's ctime."""
  found = file.stat()
  return os.name == 'posix' and found.st_uid == os.getuid() and found.st_ctime <= moment


def _format_1_time(run: RunDirectory) -> float:
  """Format 1 left no receipts, but Orbax and TensorBoard noted when they wrote.

  The latest such time counts if it is no later than its own file's arrival. To pass
  off a file as older than that, a sender must foresee when the two will be unpacked.
  """
  folder = run.path.parent if run.path.name == run.given_model.name else run.path
  claims = []
  with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
    for path in folder.glob('tensorboard/events.out.tfevents.*'):
      claims.append((float(path.name.partition('tfevents.')[2]), path))
  with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
    for path in folder.glob('checkpoints/*/arrays/_CHECKPOINT_METADATA'):
      nanoseconds = json.loads(path.read_bytes())['commit_timestamp_nsecs']
      claims.append((nanoseconds / 1e9, path))
  if not claims or files.read_json(run.record_file)['format_version'] != 1:
    return 0
  moment, path = max(claims)
  return moment if moment <= path.lstat().st_ctime + _CLOCK_SLACK else 0
