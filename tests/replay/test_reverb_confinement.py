"""A server that cannot be kept to loopback never stays open. Reverb is a stand-in."""

import json
import subprocess
import sys

import pytest

from acmelike.replay.reverb import server_program

PROGRAM = """
import runpy, socket, sys, threading, time
from unittest import mock

allowed = int(sys.argv[2])  # Calls, before the kernel refuses.

def setsockopt(self, *arguments):
  global allowed
  if (allowed := allowed - 1) < 0:
    raise PermissionError(1, 'Operation not permitted')

class Server:
  def __init__(self, *arguments, **options):
    self.listener = socket.socket()
    self.listener.bind(('127.0.0.1', 0))
    self.listener.listen()
    self.port = self.listener.getsockname()[1]
    print('listening', file=sys.stderr)
    threading.Thread(target=time.sleep, args=[600]).start()  # As a client holds it up.

socket.socket.setsockopt = setsockopt
sys.modules.update(reverb=mock.Mock(Server=Server), tensorflow=mock.Mock())
runpy.run_path(sys.argv[1], run_name='__main__')
"""


@pytest.mark.skipif(sys.platform != 'linux', reason='The server needs Linux.')
@pytest.mark.parametrize('allowed', [0, 1])
def test_it_does_not_start_or_ends_at_once(tmp_path, allowed):
  settings = dict.fromkeys(('port', 'public', 'checkpoints', 'restore'))
  settings |= {'tables': [], 'scratch': str(tmp_path)}
  pipes = dict.fromkeys(('stdin', 'stdout', 'stderr'), subprocess.PIPE)
  command = [sys.executable, '-c', PROGRAM, server_program.__file__, str(allowed)]
  with subprocess.Popen(command, text=True, **pipes) as process:
    print(json.dumps(settings), file=process.stdin, flush=True)
    assert (process.wait(20), process.stdout.read()) == (1, '')
    lines = process.stderr.read().splitlines()
  assert 'cannot be confined to loopback' in lines[-1]
  assert ('listening' in lines) == bool(allowed)
