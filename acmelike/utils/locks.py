"""One process at a time in a folder, on any file system."""

import contextlib
import errno
import os
import pathlib
from collections.abc import Callable, Iterator

import filelock

from acmelike.errors import AcmelikeError

LEASE_SECONDS = 30.0  # For so long a holder must be silent, to count as dead.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextlib.contextmanager
def holding(folder: pathlib.Path) -> Iterator[Callable[[], None]]:
  """Raises `filelock.Timeout` if a live process holds the folder.

  Yields:
    A function to call before writing, which raises if the hold has been lost.
  """
  with contextlib.ExitStack() as stack:
    try:
      # A killed holder takes a moment to go.
      lock = filelock.FileLock(folder / '.lock', timeout=1, fallback_to_soft=False)
      stack.enter_context(lock)
      lease = None
    except OSError as error:
      if error.errno not in _NO_FLOCK:
        raise
      lease = stack.enter_context(_leased(folder / '.lease'))

    def check() -> None:
      if lease and lease.compromise:
        raise AcmelikeError(
          f'This process was silent for over {LEASE_SECONDS:g} seconds, and has lost '
          f'its hold on {folder}. It writes no more there.'
        )

    yield check


@contextlib.contextmanager
def _leased(path: pathlib.Path) -> Iterator[filelock.SoftFileLease]:
  """No node can ask whether another's process lives, but it can see a heartbeat."""
  beats = set()

  def holder_lives() -> bool:
    # Opened, since NFS may answer a bare `stat` from its cache.
    with contextlib.suppress(FileNotFoundError), open(path, 'rb') as file:
      if record := file.read():
        beats.add((record, os.fstat(file.fileno()).st_mtime_ns))
    return len(beats) > 1

  lease = filelock.SoftFileLease(
    path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 15
  )
  with lease.acquire(timeout=2 * LEASE_SECONDS, cancel_check=holder_lives):
    yield lease
