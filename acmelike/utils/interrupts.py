"""A request to stop, which long stretches of host code look out for."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from acmelike.errors import Interrupted

_requested = threading.Event()
_savers: dict[int, Callable[[], str]] = {}


def stop_requested() -> bool:
  return _requested.is_set()


def raise_if_stop_requested() -> None:
  """Call this only where nothing is lost by leaving."""
  if _requested.is_set():
    raise Interrupted('Stopped by a signal.')


@contextlib.contextmanager
def saving_if_abandoned(save: Callable[[], str]) -> Iterator[None]:
  """`save` runs in another thread if this one is stuck for good in a simulator.

  It returns a sentence about what it saved.
  """
  thread = threading.get_ident()
  _savers[thread] = save
  try:
    yield
  finally:
    del _savers[thread]


def saver_of(thread: int) -> Callable[[], str] | None:
  return _savers.get(thread)


@contextlib.contextmanager
def stop_on_signals() -> Iterator[None]:
  """Turns Ctrl-C and SIGTERM into a request. A second Ctrl-C stops at once."""
  if threading.current_thread() is not threading.main_thread():
    yield  # Only the main thread receives signals.
    return

  def request(number: int, _: FrameType | None) -> None:
    if number == signal.SIGINT and _requested.is_set():
      raise KeyboardInterrupt
    _requested.set()

  before = {n: signal.signal(n, request) for n in (signal.SIGINT, signal.SIGTERM)}
  try:
    yield
  finally:
    for number, handler in before.items():
      signal.signal(number, handler)
    _requested.clear()
