"""Starts and ends a Reverb server of our own."""

import contextlib
import dataclasses
import json
import os
import pathlib
import select
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence

from acmelike.errors import RemoteError, UsageError
from acmelike.replay.reverb import installation
from acmelike.replay.reverb.table_spec import TableSpec
from acmelike.utils import interrupts

_SECONDS_TO_START = 600.0  # It reads its checkpoint first.
_SECONDS_TO_END = 5.0


class Server:
  """A process that ends with this one, however this one ends.

  Args:
    specs: its tables.
    port: by default, a free one.
    public: accept other hosts, and not only loopback.
    checkpoints: a folder of its own, from whose newest checkpoint it starts.
    restore: a checkpoint to start from if that folder has none.
  """

  def __init__(
    self,
    specs: Sequence[TableSpec],
    *,
    port: int | None = None,
    public: bool = False,
    checkpoints: pathlib.Path | None = None,
    restore: pathlib.Path | None = None,
  ):
    program = pathlib.Path(__file__).with_name('server_program.py')
    command = [str(installation.server_python()), '-I', str(program)]
    if port:
      _check_is_free(port)
    self._scratch = pathlib.Path(tempfile.mkdtemp(prefix='acmelike-reverb-'))
    self._log = self._scratch / 'log'
    settings = {
      'tables': [dataclasses.asdict(spec) for spec in specs],
      'port': port,
      'public': public,
      'scratch': str(self._scratch),
      'checkpoints': os.path.abspath(checkpoints or self._scratch / 'checkpoints'),
      'restore': restore and os.path.abspath(restore),
    }
    with open(self._log, 'wb') as log:
      self.process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        start_new_session=True,  # After Ctrl-C, the run still needs it to save.
        env=os.environ | {'CUDA_VISIBLE_DEVICES': ''},
      )
    try:
      self.port = self._start(json.dumps(settings))
    except BaseException:
      self.close()
      raise
    self.address = f'127.0.0.1:{self.port}'

  def last_words(self) -> str:
    return ''.join(self._log.read_text(errors='replace').splitlines()[-1:])[:300]

  def close(self) -> None:
    for pipe in filter(None, (self.process.stdin, self.process.stdout)):
      with contextlib.suppress(OSError):
        pipe.close()
    try:
      self.process.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
      self.process.kill()
      self.process.wait()
    shutil.rmtree(self._scratch, ignore_errors=True)

  def _start(self, settings: str) -> int:
    assert self.process.stdin
    assert self.process.stdout
    with contextlib.suppress(BrokenPipeError):
      self.process.stdin.write(f'{settings}\n'.encode())
      self.process.stdin.flush()
    deadline = time.monotonic() + _SECONDS_TO_START
    while not select.select([self.process.stdout], [], [], 0.1)[0]:
      interrupts.raise_if_stop_requested()
      if time.monotonic() > deadline:
        raise RemoteError(
          f'The Reverb server did not start within {_SECONDS_TO_START:g} seconds.'
        )
    if not (port := self.process.stdout.readline().strip()).isdigit():
      raise RemoteError(f'The Reverb server could not start: {self.last_words()}')
    return int(port)


def _check_is_free(port: int) -> None:
  """gRPC would share the port with another server, and split the clients."""
  try:
    with socket.socket() as trial:
      trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
      trial.bind(('', port))
  except (OSError, OverflowError) as error:
    raise UsageError(f'A server cannot listen on port {port}: {error}.') from None
