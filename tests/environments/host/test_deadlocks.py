"""A process whose own simulator deadlocks in native code comes to an end."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

pytest.importorskip('gymnasium')

from acmelike.environments.host import sentinel
from tests import commands

PROGRAM = """
import ctypes, sys, numpy as np
from acmelike.utils import interrupts
from acmelike.config.bindings import Bindings
from acmelike.environments.host.runner import Guard

def deadlock():
  library, mutex = getattr(ctypes, sys.argv[1])(None), ctypes.create_string_buffer(128)
  library.pthread_mutex_lock(mutex)
  print(flush=True)
  library.pthread_mutex_lock(mutex)

with interrupts.stop_on_signals(), interrupts.saving_if_abandoned(lambda: 'Saved.'):
  Guard('Plant', Bindings(), np.zeros(1)).call(deadlock, float(sys.argv[2]))
"""
KILLED = -signal.SIGKILL
CASES = {  # PyDLL holds the GIL, and CDLL does not.
  ('CDLL', ()): 1,
  ('CDLL', (signal.SIGTERM,)): 75,
  ('CDLL', (signal.SIGINT, signal.SIGTERM)): 75,
  ('PyDLL', ()): KILLED,
  ('PyDLL', (signal.SIGTERM,)): KILLED,
  ('PyDLL', (signal.SIGINT, signal.SIGTERM)): KILLED,
}


@pytest.mark.skipif(sys.platform != 'linux', reason="It uses Linux's mutex.")
def test_the_timeout_or_a_signal_ends_it():
  with contextlib.ExitStack() as stack:
    processes = {}
    for library, signals in CASES:  # All at once, since they only wait.
      process = processes[library, signals] = subprocess.Popen(
        [sys.executable, '-c', PROGRAM, library, '600' if signals else '0.1'],
        env=os.environ | {'PYTHONPATH': str(commands.ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
      )
      stack.enter_context(process)
      stack.callback(process.kill)
    for (_, signals), process in processes.items():
      process.stdout.readline()
      for number in signals:
        process.send_signal(number)
    for case, process in processes.items():
      err = process.communicate(timeout=60)[1]
      assert (process.returncode, "'Plant' hung" in err) == (CASES[case], True), err
      assert ('Saved.' in err) == (CASES[case] != KILLED)


@pytest.mark.parametrize(
  ('timeout', 'signals', 'seconds'), [(10, 0, 15), (60, 1, 7), (60, 2, 1)]
)
def test_how_long_a_call_may_stand_still(timeout, signals, seconds):
  timer = sentinel.HangTimer()
  assert not any(timer.tick(n, timeout, signals) for n in range(1000))
  assert not any(timer.tick(0, 0, signals) for _ in range(1000))
  ticks = next(n for n in range(1000) if timer.tick(1, timeout, signals))
  assert ticks * sentinel.TICK_SECONDS == pytest.approx(seconds, abs=0.15)


def test_nothing_is_left_watching_after_a_close(start):
  psutil = pytest.importorskip('psutil')
  before = psutil.Process().children()
  simulators = start('gymnasium:CartPole-v1')
  simulators.reset()
  assert signal.set_wakeup_fd(-1) == -1
  assert len(psutil.Process().children()) == len(before) + 1
  simulators.close()
  assert psutil.Process().children() == before
