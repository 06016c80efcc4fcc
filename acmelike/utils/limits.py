"""Guards that every reader shares: memory, unpacking, and damaged files."""

import contextlib
import ctypes
import errno
import os
import pathlib
import re
import sys
from collections.abc import Iterator, Sequence

from acmelike.errors import AcmelikeError, UsageError

BLOCK_BYTES = 2**20  # Readers handle about this much at a time.
MAX_LINE_BYTES = 2**26
MAX_DEPTH = 16
_ALWAYS_UNPACKED_BYTES = 2**26
_MAX_UNPACKING_RATIO = 250  # Logs reach 10, frames of games 100, and zeros 1,000.
_PROC = pathlib.Path('/proc')
# By the kind of cgroup: the file with its limit, and what in its use cannot be freed.
_CGROUPS = {
  'cgroup2': ('memory.max', ('anon', 'shmem')),
  'cgroup': ('memory.limit_in_bytes', ('total_rss', 'total_shmem')),
}


class TooLarge(UsageError):
  """Data does not fit in memory."""


def in_words(size: float) -> str:
  """A number of bytes, such as '1.5 GB'."""
  return f'{size / 1e9:,.1f} GB' if size >= 1e9 else f'{size / 1e6:,.2f} MB'


def some(names: Sequence[str], most: int = 6) -> str:
  """Names for a message, of bounded length."""
  shown = ', '.join(repr(name[:80]) for name in names[:most])
  return shown + (f' and {len(names) - most:,} more' if len(names) > most else '')


def available_memory() -> int | None:
  """The least of the bounds that this system states, in bytes."""
  bounds = []
  with contextlib.suppress(AttributeError, ValueError, OSError):
    bounds.append(os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE'))
  with contextlib.suppress(OSError, ValueError, IndexError):
    after = (_PROC / 'meminfo').read_text().split('MemAvailable:')[1]
    bounds.append(int(after.split()[0]) * 1024)
  with contextlib.suppress(OSError, ValueError, IndexError):  # Or it is 'unlimited'.
    most = (_PROC / 'self/limits').read_text().split('Max data size')[1].split()[0]
    used = (_PROC / 'self/status').read_text().split('VmData:')[1].split()[0]
    bounds.append(max(0, int(most) - 1024 * int(used)))
  for kind, group in _control_groups():
    limit, unfreeable = _CGROUPS[kind]
    with contextlib.suppress(OSError, ValueError):  # No limit reads 'max'.
      bounds.append(int((group / limit).read_text()))
      use = dict(x.split() for x in (group / 'memory.stat').read_text().splitlines())
      bounds[-1] = max(0, bounds[-1] - sum(int(use.get(x, 0)) for x in unfreeable))
  return min(bounds, default=None)


def _control_groups() -> Iterator[tuple[str, pathlib.Path]]:
  """This process's, and all above them: Slurm limits the job, and not its steps."""
  with contextlib.suppress(OSError, ValueError):
    own = {}
    for line in (_PROC / 'self/cgroup').read_text().splitlines():
      _, controllers, path = line.split(':', 2)
      if not controllers or 'memory' in controllers.split(','):
        own['cgroup' if controllers else 'cgroup2'] = pathlib.PurePosixPath(path)
    for line in (_PROC / 'self/mountinfo').read_text().splitlines():
      mount, _, system = line.partition(' - ')
      kind, *_, options = system.split()
      if kind in own and (kind == 'cgroup2' or 'memory' in options.split(',')):
        root, top = map(_unescaped, mount.split()[3:5])
        # A container may see only a part of the tree, mounted as if it were the whole.
        below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else '.'
        steps = pathlib.Path(below)
        yield from ((kind, top / each) for each in (steps, *steps.parents))


def _unescaped(field: str) -> pathlib.Path:
  return pathlib.Path(re.sub(r'\\([0-7]{3})', lambda x: chr(int(x[1], 8)), field))


def resident_memory() -> int:
  """This process's, in bytes; 0 where the system does not say."""
  with contextlib.suppress(OSError):
    pages = int((_PROC / 'self/statm').read_text().split()[1])
    return pages * os.sysconf('SC_PAGE_SIZE')
  return 0


def require_room(size: float, setting: str) -> None:
  """Refuses a setting, such as 'Evaluator.episodes = 1e12', that takes `size` bytes."""
  available = available_memory()
  if available is not None and size > available:
    raise UsageError(
      f'{setting} does not fit in memory: it needs {in_words(size)} or more, and '
      f'{in_words(available)} is available. Lower it.'
    )


def require_memory(size: float, name: str) -> None:
  """Refuses data of `size` bytes unless there is room to work on it."""
  available = available_memory()
  if available is not None and 2 * size > available:
    raise TooLarge(
      f'{name} does not fit in memory: it holds {in_words(size)} or more, reading '
      f'may take twice that, and {in_words(available)} is available. Use a part of it.'
    )


def release_memory() -> None:
  """Allocators keep what was freed, where training's large arrays cannot use it."""
  if pyarrow := sys.modules.get('pyarrow'):
    pyarrow.default_memory_pool().release_unused()
  with contextlib.suppress(AttributeError, OSError, TypeError):  # Only glibc has it.
    ctypes.CDLL(None).malloc_trim(0)


class Allowance:
  """How far one file may unpack, counted over everything that is read from it."""

  def __init__(self, name: str, stored_bytes: int):
    self._name = name
    self._stored = stored_bytes
    self._spent = 0
    self._limit = max(_ALWAYS_UNPACKED_BYTES, _MAX_UNPACKING_RATIO * stored_bytes)

  def check(self, size: int) -> None:
    """Raises if `size` more bytes would be too many."""
    if self._spent + size > self._limit:
      raise UsageError(
        f'{self._name} is {in_words(self._stored)} but unpacks to '
        f'{in_words(self._spent + size)} or more, over {_MAX_UNPACKING_RATIO} times '
        'its size. If that is as it should be, store it uncompressed.'
      )

  def spend(self, size: int) -> None:
    self.check(size)
    self._spent += size


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
  """Turns whatever a parser raises into a UsageError about the file."""
  try:
    yield
  except AcmelikeError:
    raise
  except MemoryError:
    raise TooLarge(f'{name} does not fit in memory. Use a part of it.') from None
  except PermissionError:
    raise UsageError(f'{name} cannot be read: permission denied.') from None
  except Exception as error:  # Parsers raise every kind, and list none.
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
      raise UsageError(f'{name} cannot be unpacked: {error.strerror}.') from None
    reason = ' '.join(str(error).split())[:300] or type(error).__name__
    raise UsageError(f'{name} is damaged or cut off: {reason}') from error
