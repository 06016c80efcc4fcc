"""The Reverb server. It runs in an environment of its own, which has no acmelike.

It reads its settings from the first line of its input and prints its port. It ends
when its input closes, which happens however its parent ends.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import stat
import sys
import threading
from collections.abc import Iterator
from typing import Any


def _make_table(reverb: Any, tf: Any, layout: dict[str, Any]) -> Any:
  def selector(name: str) -> Any:
    if name == 'prioritized':
      return reverb.selectors.Prioritized(layout['priority_exponent'])
    return getattr(reverb.selectors, name.title().replace('_', ''))()

  min_size, samples_per_insert, min_diff, max_diff = layout['limits']
  return reverb.Table(
    name=layout['name'],
    sampler=selector(layout['sampler']),
    remover=selector(layout['remover']),
    max_size=layout['max_size'],
    max_times_sampled=layout['max_times_sampled'],
    rate_limiter=reverb.rate_limiters.RateLimiter(
      samples_per_insert, min_size, min_diff, max_diff
    ),
    signature={
      name: tf.TensorSpec(shape, dtype) for name, dtype, shape in layout['columns']
    }
    or None,
  )


def _sockets_on(port: int) -> Iterator[socket.socket]:
  for descriptor in map(int, os.listdir('/proc/self/fd')):
    try:
      if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        continue
      each = socket.socket(fileno=descriptor)
    except OSError:  # It has been closed since.
      continue
    try:
      if each.family != socket.AF_UNIX and each.getsockname()[1] == port:
        yield each
    finally:
      each.detach()


def _confine_to_loopback(port: int) -> None:
  """Reverb listens on every interface, and has no setting for that.

  This also cuts off whoever connected in the moment since it started.
  """
  listeners = 0
  for each in _sockets_on(port):
    if each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
      each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'lo')
      listeners += 1
  if not listeners:
    raise OSError('its socket was not found, so it cannot be confined to loopback')
  for each in _sockets_on(port):
    if not each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
      with contextlib.suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)


def _end_with_parent(scratch: str) -> None:
  sys.stdin.read()
  shutil.rmtree(scratch, ignore_errors=True)
  os._exit(0)


def main() -> None:
  settings = json.loads(sys.stdin.readline())
  watcher = threading.Thread(
    target=_end_with_parent, args=[settings['scratch']], daemon=True
  )
  watcher.start()
  # A scheduler signals all of a job's processes, and the run needs us in order to save.
  for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, signal.SIG_IGN)
  import reverb
  import tensorflow as tf

  server = reverb.Server(
    [_make_table(reverb, tf, layout) for layout in settings['tables']],
    port=settings['port'],
    checkpointer=reverb.checkpointers.DefaultCheckpointer(
      settings['checkpoints'], fallback_checkpoint_path=settings['restore']
    ),
  )
  if not settings['public']:
    _confine_to_loopback(server.port)
  print(server.port, flush=True)
  watcher.join()


if __name__ == '__main__':
  main()
