"""Interrupts a simulator that hangs in this process, or else ends the process."""

import contextlib
import mmap
import os
import signal
import sys
import tempfile
import threading
import traceback
from typing import IO, Any, ClassVar

import numpy as np

from acmelike.environments.host import sentinel
from acmelike.environments.host.sentinel import PULSE, SIGNALS, TICK_SECONDS, TIMEOUT
from acmelike.utils import interrupts

_SECONDS_TO_SAVE = 120.0
_FAILED, _UNFINISHED = 1, 75  # As the command line has them.


class Hung(BaseException):
  """Raised inside the hanging call, past the simulator's `except Exception`."""


class Watchdog:
  """Acts when `heartbeat` stands still during a call.

  First it raises `Hung` in the main thread. It signals with SIGURG, which programs
  ignore by default and seldom use, unlike SIGALRM. Native code ignores that, so then
  it saves the run and ends the process. If that code holds the GIL, nothing here runs,
  and a `sentinel` kills the process. In a worker, the parent sees to both.

  A thread does the watching, so a call pays only for `arm` and `disarm`.
  """

  _expired: ClassVar['Watchdog | None'] = None

  def __init__(self, name: str, heartbeat: np.ndarray, may_end_process: bool):
    self._name, self._heartbeat = name, heartbeat
    self._may_end_process = may_end_process
    self._calls = self._caller = 0
    self._seconds: float | None = None
    self._last_seconds = self._least_timeout = 0.0
    self._main = threading.main_thread().ident
    self._can_raise = hasattr(signal, 'SIGURG') and threading.get_ident() == self._main
    if self._can_raise:
      signal.signal(signal.SIGURG, self._interrupt)
    self._sentinel = _Sentinel(name) if may_end_process and os.name == 'posix' else None
    self._shared: Any = self._sentinel.shared if self._sentinel else [0.0] * 3
    self._stopped = threading.Event()
    threading.Thread(target=self._watch, name='watchdog', daemon=True).start()

  def arm(self, seconds: float) -> None:
    self._calls += 1
    self._caller = threading.get_ident()
    self._seconds = self._last_seconds = seconds
    self._shared[SIGNALS] = 0
    self._shared[TIMEOUT] = max(seconds, self._least_timeout)
    if self._sentinel and self._caller == self._main:
      self._sentinel.listen()

  def disarm(self) -> None:
    self._seconds = Watchdog._expired = None
    self._shared[TIMEOUT] = 0
    if self._sentinel:
      self._sentinel.stop_listening()

  def keep_last_timeout(self) -> None:
    """Later calls may be interrupted sooner, but do not end the process sooner."""
    self._least_timeout = self._last_seconds

  def stop(self) -> None:
    self._stopped.set()
    watching, self._sentinel = self._sentinel, None
    if watching:
      watching.close()

  @staticmethod
  def _interrupt(*_: Any) -> None:
    expired, Watchdog._expired = Watchdog._expired, None
    if expired and expired._seconds:
      raise Hung

  def _watch(self) -> None:
    shared, timer = self._shared, sentinel.HangTimer()
    while not self._stopped.wait(TICK_SECONDS):
      shared[PULSE] += 1
      seconds, progress = self._seconds, (self._calls, int(self._heartbeat.sum()))
      signals = max(shared[SIGNALS], interrupts.stop_requested())
      is_over = timer.tick(progress, shared[TIMEOUT], signals)
      if is_over and self._may_end_process:
        self._end_process(timer.seconds, _UNFINISHED if signals else _FAILED)
      if seconds and interrupts.stop_requested():
        seconds = min(seconds, sentinel.SECONDS_ONCE_STOPPING)
      is_late = seconds and timer.seconds >= seconds
      if is_late and self._can_raise and self._caller == self._main:
        Watchdog._expired = self
        signal.pthread_kill(self._caller, signal.SIGURG)

  def _end_process(self, seconds: float, status: int) -> None:
    self._seconds, self._shared[TIMEOUT] = None, 0
    try:
      where = traceback.format_stack(sys._current_frames().get(self._caller), limit=3)
      _say(f'{sentinel.hang_message(self._name, seconds)}\n{"".join(where).rstrip()}')
      if save := interrupts.saver_of(self._caller):
        # In a thread, for the simulator may hold a lock that saving needs.
        saving = threading.Thread(target=lambda: _say(save()), daemon=True)
        saving.start()
        saving.join(_SECONDS_TO_SAVE)
    finally:
      os._exit(status)


class _Sentinel:
  """This process's end of a `sentinel`."""

  def __init__(self, name: str):
    theirs, self._signals = os.pipe()
    os.set_blocking(self._signals, False)
    self._is_listening = False
    with nameless_file() as file, open(theirs, 'rb'):
      file.truncate(sentinel.SHARED_BYTES)
      self.shared = memoryview(mmap.mmap(file.fileno(), 0)).cast('d')
      self._pid = os.posix_spawn(
        sys.executable,
        [sys.executable, '-IS', sentinel.__file__, name, str(os.getpid())],
        os.environ,
        file_actions=[
          (os.POSIX_SPAWN_DUP2, theirs, 0),
          (os.POSIX_SPAWN_DUP2, file.fileno(), 1),
        ],
        setsigmask=(signal.SIGINT, signal.SIGTERM),  # They come to the whole job.
      )

  def listen(self) -> None:
    """Python's handler in C then passes signals on, for which it needs no GIL."""
    other = signal.set_wakeup_fd(self._signals, warn_on_full_buffer=False)
    self._is_listening = other == -1
    if other != -1:  # An event loop counts on them.
      signal.set_wakeup_fd(other)

  def stop_listening(self) -> None:
    if self._is_listening:
      signal.set_wakeup_fd(-1)
      self._is_listening = False

  def close(self) -> None:
    self.stop_listening()
    os.close(self._signals)
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
      os.kill(self._pid, signal.SIGKILL)
      os.waitpid(self._pid, 0)


def nameless_file() -> IO[bytes]:
  if hasattr(os, 'memfd_create'):  # Never written back to a disk.
    return open(os.memfd_create('acmelike'), 'r+b')
  return tempfile.TemporaryFile()


def _say(words: str) -> None:
  """Past `sys.stderr`, whose lock the stuck thread may hold."""
  with contextlib.suppress(OSError):
    os.write(2, f'\n{words}\n'.encode())
