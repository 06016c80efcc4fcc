"""A simulator that fails in mid-training, through the real command."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests import commands

MODULE = '''
import ctypes, os, pathlib, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Flaky(CartPoleEnv):
  """Fails at its 100th step, in the way that the variable FAIL names."""
  steps = 0
  def step(self, action):
    self.steps += 1
    if self.steps == 100 and os.environ.get('FAIL') == 'raise':
      raise OSError('The cable is loose.')
    if self.steps == 100 and os.environ.get('FAIL') == 'hang':
      pathlib.Path(__file__).with_name('hanging').touch()
      time.sleep(600)
    if self.steps == 100 and os.environ.get('FAIL') == 'deadlock':
      mutex = ctypes.create_string_buffer(128)
      for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
    return super().step(action)

gymnasium.register('Flaky-v0', Flaky, max_episode_steps=20)
'''


@pytest.fixture
def command(tmp_path):
  """The module lies beside the gin file, and nowhere on Python's path."""
  (tmp_path / 'flaky.py').write_text(MODULE)
  (tmp_path / 'mine.gin').write_text("ENV = 'gymnasium:flaky:Flaky-v0'")

  def make(*bindings):
    files = [commands.TINY, tmp_path / 'mine.gin']
    return commands.command(
      *commands.flags(*bindings, files=files, run_dir=tmp_path / 'run')
    )

  return make


@pytest.mark.slow
def test_an_error_is_shown_the_run_is_saved_and_it_resumes_with_other_workers(
  command, tmp_path
):
  def run(arguments, **variables):
    return subprocess.run(
      arguments, capture_output=True, text=True, env=os.environ | variables
    )

  failed = run(command('make_environment.num_workers=0'), FAIL='raise')
  assert failed.returncode == 1
  for words in ('flaky:Flaky-v0', 'The cable is loose.', 'is saved at step 384'):
    assert words in failed.stderr
  resumed = run(command('make_environment.num_workers=1'))
  assert (resumed.returncode, 'at step 384.' in resumed.stderr) == (0, True), (
    resumed.stderr
  )
  evaluated = run(commands.command('evaluate', tmp_path / 'run', '--json'))
  assert (
    json.loads(evaluated.stdout)['eval/return']
    == commands.rows(tmp_path / 'run')[-1]['eval/return']
  )


@pytest.mark.slow
def test_a_deadlock_in_native_code_saves_the_run_and_ends_it(command):
  arguments = command('make_environment.timeout_seconds=1')
  options = {'capture_output': True, 'text': True, 'timeout': 300}
  failed = subprocess.run(arguments, env=os.environ | {'FAIL': 'deadlock'}, **options)
  assert (failed.returncode, 'is saved at step 384' in failed.stderr) == (1, True)
  resumed = subprocess.run(arguments, **options)
  assert (resumed.returncode, 'at step 384.' in resumed.stderr) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize('num_workers', [0, 1])
def test_sigterm_saves_even_while_the_simulator_hangs(command, tmp_path, num_workers):
  arguments = command(
    f'make_environment.num_workers={num_workers}',
    'make_environment.timeout_seconds=500',
  )
  process = subprocess.Popen(
    arguments, stderr=subprocess.PIPE, text=True, env=os.environ | {'FAIL': 'hang'}
  )
  try:
    while not (tmp_path / 'hanging').exists() and process.poll() is None:
      time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert 'Stopped at step 384, and saved' in process.communicate(timeout=120)[1]
    assert process.returncode == 75
  finally:
    process.kill()
