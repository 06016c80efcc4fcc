import subprocess
import sys

import pytest

_PROGRAM = """
import gc, threading
from acmelike import machine

def full_passes():
  before = gc.get_stats()[2]['collections']
  lasting = [[] for _ in range(500_000)]
  return gc.get_stats()[2]['collections'] - before

machine.put_off_full_collections(seconds=3600)
(timer,) = set(threading.enumerate()) - {threading.main_thread()}
print(full_passes())
timer.function(*timer.args)
print(full_passes())
"""


def test_full_collections_are_put_off_and_then_return_and_exit_does_not_wait():
  output = subprocess.check_output([sys.executable, '-c', _PROGRAM], timeout=60)
  at_first, later = map(int, output.split())
  assert at_first == 0 < later


@pytest.mark.parametrize(('chosen', 'expected'), [(None, False), ('true', True)])
def test_no_process_takes_a_gpu_whole_unless_asked(monkeypatch, chosen, expected):
  monkeypatch.delenv('XLA_PYTHON_CLIENT_PREALLOCATE', raising=False)
  if chosen:
    monkeypatch.setenv('XLA_PYTHON_CLIENT_PREALLOCATE', chosen)
  program = (
    'import acmelike; from jaxlib import xla_client\n'
    "print(xla_client.generate_pjrt_gpu_plugin_options().get('preallocate', True))"
  )
  output = subprocess.check_output([sys.executable, '-c', program], text=True)
  assert output == f'{expected}\n'
