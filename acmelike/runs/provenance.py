"""Which code a run came from."""

import dataclasses
import importlib.metadata
import os
import platform
import subprocess
from typing import Any

import acmelike
from acmelike.runs import import_guard
from acmelike.runs.run_directory import Record

_LIBRARIES = ('jax', 'jaxlib', 'dm-haiku', 'optax', 'rlax', 'numpy')
_UNTRACKED_CODE = (':/*.py', ':/*.gin', ':/!*/config.gin')  # The last are runs' own.
_first_seen: dict[str, tuple[str, str]] = {}


def versions() -> dict[str, str]:
  own = {'acmelike': acmelike.__version__, 'python': platform.python_version()}
  return own | {name: importlib.metadata.version(name) for name in _LIBRARIES}


def stamp(record: Record, stored: Record | None) -> Record:
  """Keeps a resumed run's name, and adds the present commit if that is news."""
  first, now = stored or record, present_commit()
  git = first.git if now in (None, *first.git[-1:]) else [*first.git, now]
  return dataclasses.replace(record, run_id=first.run_id, git=git)


def present_commit() -> Any:
  """Of the working directory's repository, and whether the code in use is just that."""
  try:
    commit = _git('rev-parse', 'HEAD')
    if import_guard.has_foreign_run():  # `status` runs what a .git folder tells it to.
      return {'commit': commit, 'clean': False}
    changes = _git('status', '--porcelain', '--untracked-files=no')
    changes += _git('ls-files', '--others', '--exclude-standard', *_UNTRACKED_CODE)
  except (OSError, subprocess.SubprocessError):  # No git, or no repository.
    return None
  # Modules that this process imported earlier are not read again.
  first = _first_seen.setdefault(os.getcwd(), (commit, changes))
  return {'commit': commit, 'clean': first == (commit, changes) == (commit, '')}


def _git(*arguments: str) -> str:
  command = ['git', '--no-optional-locks', *arguments]
  done = subprocess.run(
    command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=20
  )
  return done.stdout.decode(errors='replace').strip()
