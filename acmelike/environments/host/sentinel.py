"""A small process that kills its parent if a simulator hangs there holding the GIL.

No Python runs in the parent then, not even a signal's handler. This file is also the
program, so it imports only the standard library.
"""

import contextlib
import mmap
import os
import select
import signal
import sys
import time

# Time is counted in ticks and not read from a clock, so that a run which was
# suspended does not wake to find that it has hung.
TICK_SECONDS = 0.1
SECONDS_ONCE_STOPPING = 2.0  # After Ctrl-C or SIGTERM, the run must get to save.
_GRACE_SECONDS = 5.0
_SECONDS_AFTER_TWO_SIGNALS = 1.0

# Numbers that both processes see: the present call's timeout, or 0 between calls; a
# count that rises while Python runs; and the stop signals that came during the call.
TIMEOUT, PULSE, SIGNALS = range(3)
SHARED_BYTES = 24


class HangTimer:
  """How long a call may stand still before the process must end."""

  def __init__(self) -> None:
    self._seen: object = None
    self.seconds = self._since_signal = 0.0

  def tick(self, progress: object, timeout: float, signals: float) -> bool:
    """Whether the time is up."""
    if not timeout or progress != self._seen:
      self._seen, self.seconds, self._since_signal = progress, 0.0, 0.0
      return False
    self.seconds += TICK_SECONDS
    self._since_signal += TICK_SECONDS * (signals > 0)
    after_signal = SECONDS_ONCE_STOPPING + _GRACE_SECONDS
    if signals > 1:
      after_signal = _SECONDS_AFTER_TWO_SIGNALS
    is_overdue = self.seconds >= timeout + _GRACE_SECONDS
    return is_overdue or self._since_signal >= after_signal


def hang_message(name: str, seconds: float) -> str:
  return (
    f'Error: The environment {name!r} hung for {seconds:.0f} seconds in code that '
    'cannot be interrupted, so this process ends. If it is only slow, raise '
    'make_environment.timeout_seconds.'
  )


def _is_suspended(pid: int) -> bool:
  """By SIGSTOP or a debugger. Ctrl-Z suspends this process too."""
  with contextlib.suppress(OSError), open(f'/proc/{pid}/stat', 'rb') as file:
    return file.read().rpartition(b')')[2].split()[0] in b'Tt'
  return False


def _main(name: str, parent: int) -> None:
  """Its input holds the numbers of the parent's signals; its output is the memory."""
  shared, timer = memoryview(mmap.mmap(1, SHARED_BYTES)).cast('d'), HangTimer()
  while os.getppid() == parent:
    if select.select([0], [], [], 0)[0]:
      if not (numbers := os.read(0, 4096)):
        return
      shared[SIGNALS] += numbers.count(signal.SIGINT) + numbers.count(signal.SIGTERM)
    timeout = 0 if _is_suspended(parent) else shared[TIMEOUT]
    if timer.tick(shared[PULSE], timeout, shared[SIGNALS]):
      with contextlib.suppress(OSError):
        print(
          hang_message(name, timer.seconds),
          'A run resumes from its last checkpoint. With make_environment.num_workers '
          '= 1 it would have been saved first.',
          file=sys.stderr,
          flush=True,
        )
      os.kill(parent, signal.SIGKILL)
      return
    time.sleep(TICK_SECONDS)


if __name__ == '__main__':
  _main(sys.argv[1], int(sys.argv[2]))
