"""A run's lock, on a file system without `flock`."""

import errno
import os
import socket
import time

import pytest

from acmelike.errors import AcmelikeError, UsageError
from acmelike.runs.run_directory import RunDirectory
from acmelike.utils import locks

fcntl = pytest.importorskip('fcntl')


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK])
def _no_flock(request, monkeypatch):
  def flock(*_):
    raise OSError(request.param, os.strerror(request.param))

  monkeypatch.setattr(fcntl, 'flock', flock)
  monkeypatch.setattr(locks, 'LEASE_SECONDS', 0.5)


def test_a_holder_that_died_on_another_node_is_outlasted(tmp_path):
  with RunDirectory(tmp_path).locked():
    left = (tmp_path / '.lease').read_text()
  assert socket.gethostname() in left
  (tmp_path / '.lease').write_text(left.replace(socket.gethostname(), 'node-17'))
  (tmp_path / '.lock').write_text('4242\nnode-17\n')
  with (run := RunDirectory(tmp_path)).locked():
    run.append_row({'steps': 1})


def test_a_live_holder_keeps_others_out(tmp_path):
  with (run := RunDirectory(tmp_path)).locked():
    with (
      pytest.raises(UsageError, match='Another process'),
      RunDirectory(tmp_path).locked(),
    ):
      pass
    run.append_row({'steps': 1})


def test_a_holder_that_was_taken_for_dead_writes_no_more(tmp_path):
  with (run := RunDirectory(tmp_path)).locked():
    (tmp_path / '.lease').unlink()
    deadline = time.monotonic() + 10
    with pytest.raises(AcmelikeError, match='lost its hold'):
      while time.monotonic() < deadline:
        run.append_row({'steps': 1})
        time.sleep(0.02)
