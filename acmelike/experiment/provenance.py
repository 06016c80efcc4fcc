"""Which code a run came from."""

import dataclasses
import importlib.metadata
import platform
import subprocess
from typing import Any

import acmelike
from acmelike.experiment.run_directory import Record

_LIBRARIES = ('jax', 'jaxlib', 'dm-haiku', 'optax', 'rlax', 'numpy')
_UNTRACKED_CODE = (':/*.py', ':/*.gin', ':/!*/config.gin')  # The last are runs' own.


def versions() -> dict[str, str]:
  own = {'acmelike': acmelike.__version__, 'python': platform.python_version()}
  return own | {name: importlib.metadata.version(name) for name in _LIBRARIES}


def stamp(record: Record, stored: Record | None) -> Record:
  """Keeps a resumed run's name, and adds the present commit if that is news."""
  first = stored or record
  return dataclasses.replace(record, run_id=first.run_id, git=_with_present(first.git))


def _with_present(earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
  try:
    now = {
      'commit': _git('rev-parse', 'HEAD'),
      'clean': not _git('status', '--porcelain', '--untracked-files=no')
      and not _git('ls-files', '--others', '--exclude-standard', *_UNTRACKED_CODE),
    }
  except (OSError, subprocess.SubprocessError):  # No git, or no repository.
    return earlier
  return earlier if earlier[-1:] == [now] else [*earlier, now]


def _git(*arguments: str) -> str:
  command = ['git', '--no-optional-locks', *arguments]
  done = subprocess.run(
    command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=20
  )
  return done.stdout.decode(errors='replace').strip()
