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


def _make_table(reverb: Any, tf: Any, spec: dict[str, Any]) -> Any:
  def selector(name: str) -> Any:
    if name == 'prioritized':
      return reverb.selectors.Prioritized(spec['priority_exponent'])
    return vars(reverb.selectors)[name.title().replace('_', '')]()

  min_size, samples_per_insert, min_diff, max_diff = spec['limits']
  return reverb.Table(
    name=spec['name'],
    sampler=selector(spec['sampler']),
    remover=selector(spec['remover']),
    max_size=spec['max_size'],
    max_times_sampled=spec['max_times_sampled'],
    rate_limiter=reverb.rate_limiters.RateLimiter(
      samples_per_insert, min_size, min_diff, max_diff
    ),
    signature={
      name: tf.TensorSpec(shape, dtype) for name, dtype, shape in spec['columns']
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


def _check_can_confine() -> None:
  """Before anything listens."""
  with socket.socket() as trial:
    try:
      trial.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'lo')
    except OSError as error:
      sys.exit(
        f'it cannot be confined to loopback ({error.strerror}), which takes Linux 5.7 '
        'or CAP_NET_RAW. On a private network, run `acmelike serve --public` and bind '
        'ReverbTable.address.'
      )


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
    raise OSError('its socket was not found')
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
  if not settings['public']:
    _check_can_confine()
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
    [_make_table(reverb, tf, spec) for spec in settings['tables']],
    port=settings['port'],
    checkpointer=reverb.checkpointers.DefaultCheckpointer(
      settings['checkpoints'], fallback_checkpoint_path=settings['restore']
    ),
  )
  if not settings['public']:
    try:
      _confine_to_loopback(server.port)
    except BaseException as error:
      try:
        print(
          f'it cannot be confined to loopback: {error}', file=sys.stderr, flush=True
        )
      finally:
        os._exit(1)  # An orderly end would go on serving, and wait for its clients.
  print(server.port, flush=True)
  watcher.join()


if __name__ == '__main__':
  main()
