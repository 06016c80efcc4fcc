"""Interrupts a simulator that hangs in this process."""

import logging
import signal
import threading
from typing import Any, ClassVar

import numpy as np

from acmelike import interrupts

# Time is counted in ticks and not read from a clock, so that a run which was
# suspended does not wake to find that it has hung.
TICK_SECONDS = 0.1
_TICKS_TO_OBEY = 50
_SECONDS_ONCE_STOPPING = 2.0  # After Ctrl-C or SIGTERM, the run must get to save.


class Hung(BaseException):
  """Raised inside the hanging call, past the simulator's `except Exception`."""


class Watchdog:
  """Raises `Hung` in the main thread when `heartbeat` stands still during a call.

  A thread does the watching, so a call pays only for `arm` and `disarm`. It signals
  with SIGURG, which programs ignore by default and seldom use, unlike SIGALRM. It
  does nothing for calls in other threads, or on a platform without that signal.
  """

  _expired: ClassVar['Watchdog | None'] = None

  def __init__(self, name: str, heartbeat: np.ndarray):
    self._name, self._heartbeat = name, heartbeat
    self._calls = 0
    self._seconds: float | None = None
    self._main = threading.main_thread().ident
    self._stopped = threading.Event()
    if hasattr(signal, 'SIGURG') and threading.get_ident() == self._main:
      signal.signal(signal.SIGURG, self._interrupt)
      threading.Thread(target=self._watch, name='watchdog', daemon=True).start()

  def arm(self, seconds: float) -> None:
    self._calls += 1
    if threading.get_ident() == self._main:
      self._seconds = seconds

  def disarm(self) -> None:
    self._seconds = Watchdog._expired = None

  def stop(self) -> None:
    self._stopped.set()

  @staticmethod
  def _interrupt(*_: Any) -> None:
    expired, Watchdog._expired = Watchdog._expired, None
    if expired and expired._seconds:
      raise Hung

  def _watch(self) -> None:
    seen, ticks, ignored = None, 0, 0
    while not self._stopped.wait(TICK_SECONDS):
      seconds, progress = self._seconds, (self._calls, int(self._heartbeat.sum()))
      if seconds is None or progress != seen:
        seen, ticks, ignored = progress, 0, 0
        continue
      ticks += 1
      if interrupts.stop_requested():
        seconds = min(seconds, _SECONDS_ONCE_STOPPING)
      if ticks * TICK_SECONDS >= seconds and self._main:
        Watchdog._expired = self
        signal.pthread_kill(self._main, signal.SIGURG)
        ignored += 1
        if ignored == _TICKS_TO_OBEY:
          logging.getLogger(__name__).error(
            'The environment %r hangs in code that cannot be interrupted. With '
            'make_environment.num_workers = 1 or more, that would end the run.',
            self._name,
          )
