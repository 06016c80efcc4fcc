"""Worker processes: when they are used, what reaches them, and how they end."""

import os
import pathlib
import signal
import subprocess
import sys
import threading
import time
import types

import gin
import numpy as np
import pytest

from acmelike.environments.host import workers
from acmelike.environments.host.environment import make_host_environment
from acmelike.errors import UsageError

pytest.importorskip('gymnasium')

from tests.environments.host import fakes

ROOT = pathlib.Path(__file__).parents[3]


def spy(simulators, num_envs):
  """Each environment's process id, and whether any of those processes has JAX."""
  simulators.reset()
  pids, has_jax = simulators.step(np.zeros((num_envs, 1)))[0].observation.T
  return pids.astype(int).tolist(), has_jax.any()


def is_running(pid):
  command = ['ps', '-o', 'stat=', '-p', str(pid)]
  state = subprocess.run(command, capture_output=True, text=True).stdout.strip()
  return bool(state) and not state.startswith('Z')


def wait_until(condition):
  deadline = time.monotonic() + 60
  while not (result := condition()):
    assert time.monotonic() < deadline
    time.sleep(0.05)
  return result


def noted(folder, event):
  return {int(path.name.split('-')[1]) for path in folder.glob(f'{event}-*')}


@pytest.fixture
def run_script(tmp_path):
  processes = []

  def run(source):
    script = tmp_path / 'script.py'
    script.write_text(source)
    processes.append(
      subprocess.Popen(
        [sys.executable, script, tmp_path],
        env={**os.environ, 'PYTHONPATH': str(ROOT)},
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
      )
    )
    return processes[-1]

  yield run
  for process in processes:
    with process:
      process.kill()


@pytest.mark.parametrize(
  ('num_envs', 'seconds', 'num_cpus', 'count'),
  [
    (16, 10e-6, 8, 0),
    (16, 140e-6, 2, 2),
    (16, 140e-6, 1, 0),
    (1, 0.01, 8, 0),
    (64, 0.01, 32, 32),
    (4, 0.01, 3, 2),
  ],
)
def test_the_number_of_workers(num_envs, seconds, num_cpus, count):
  assert workers.choose_count(num_envs, seconds, num_cpus) == count


def test_a_slow_simulator_is_spread_over_the_cores_without_jax(start, monkeypatch):
  monkeypatch.setattr('acmelike.utils.machine.cores', lambda: [0, 1])
  # Unrelated bindings must not bring their modules along.
  gin.parse_config(
    'import acmelike.environments.registry\nconfigured_walk.noise = @make_environment'
  )
  simulators = start(fakes.Spy, 4, kwargs={'seconds': 0.01}, num_workers=None)
  pids, has_jax = spy(simulators, 4)
  assert pids[0] == pids[1] != pids[2] == pids[3]
  assert os.getpid() not in pids
  assert not has_jax


def test_environments_step_at_the_same_time(start, tmp_path):
  def meet(observation, action, next_observation, info):
    if action[0]:
      (tmp_path / str(os.getpid())).touch()
      while len(list(tmp_path.iterdir())) < 2:
        time.sleep(0.01)
    return action[0]

  simulators = start(fakes.WALK, 2, cost_fn=meet, num_workers=2, timeout_seconds=20)
  simulators.reset()
  assert simulators.step(np.ones((2, 1)))[0].cost.tolist() == [1, 1]


@pytest.mark.parametrize('how', ['closed', 'dropped'])
def test_workers_close_their_simulators_and_end(tmp_path, how):
  kwargs = {'fault': None, 'folder': tmp_path}
  simulators = make_host_environment(fakes.Faulty, kwargs=kwargs, num_workers=1).open(
    1, 0
  )
  (pid,) = noted(tmp_path, 'built') - {os.getpid()}
  assert is_running(pid)
  if how == 'closed':
    simulators.close()
  else:
    del simulators
  assert pid in noted(tmp_path, 'closed')
  assert not is_running(pid)


@pytest.mark.parametrize('num_workers', [0, 1])
def test_bindings_are_those_of_construction(start, num_workers):
  gin.parse_config("""
    LENGTH = 2
    phase/configured_walk.length = %LENGTH
    Walk.stride = @inner/double()
    inner/double.value = 1.5
    distance.scale = 100
  """)
  with gin.config_scope('phase'):
    environment = make_host_environment(
      fakes.configured_walk, cost_fn=fakes.distance, num_workers=num_workers
    )
  assert 'distance.scale = 100' in gin.operative_config_str()
  gin.clear_config()
  gin.parse_config('Walk.stride = 7\ndistance.scale = 7')
  simulators = start(environment)
  simulators.reset()
  timesteps = [simulators.step(np.ones((1, 1)))[0] for _ in range(2)]
  assert [timestep.cost[0] for timestep in timesteps] == pytest.approx([300, 300])
  assert [timestep.last()[0] for timestep in timesteps] == [False, True]
  assert gin.query_parameter('Walk.stride') == 7
  assert not gin.operative_config_str()


def test_a_module_on_the_parents_path_reaches_workers(start, tmp_path):
  (tmp_path / 'own_robots.py').write_text(
    'import gymnasium\n'
    'from tests.environments.host import fakes\n'
    'class Robot(fakes.Spy): pass\n'
    "gymnasium.register('OwnRobot-v0', 'own_robots:Robot')\n"
  )
  with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(tmp_path)
    environment = make_host_environment(
      'gymnasium:own_robots:OwnRobot-v0', num_workers=1
    )
  assert spy(start(environment), 1)[0] != [os.getpid()]


@pytest.mark.parametrize('obstacle', ['lock', 'module'])
def test_what_cannot_be_sent_runs_in_process(start, monkeypatch, caplog, obstacle):
  monkeypatch.setattr('acmelike.utils.machine.cores', lambda: [0, 1])
  monkeypatch.setitem(sys.modules, 'nowhere', types.ModuleType('nowhere'))
  held = threading.Lock() if obstacle == 'lock' else sys.modules['nowhere']

  def factory():
    return held and fakes.Spy(seconds=0.01)

  assert spy(start(factory, 2, num_workers=None), 2)[0] == [os.getpid()] * 2
  assert 'runs in process' in caplog.text
  with pytest.raises(UsageError, match='num_workers = 0'):
    start(factory, num_workers=1)


def test_a_script_without_a_main_guard_runs_once(run_script):
  process = run_script("""
import gin, gymnasium, numpy as np
from acmelike.environments.host.environment import make_host_environment
from tests.environments.host import fakes

@gin.configurable
class Own(fakes.Walk):
  def __init__(self, stride):
    super().__init__(stride=stride)
    print('built')

@gin.register
def cost(*step, scale):
  return scale * fakes.distance(*step)

print('main')
gymnasium.register('Own-v0', '__main__:Own')
gin.constant('STRIDE', 3)
gin.parse_config('Own.stride = %STRIDE\\nscoped/cost.scale = 2')
cost_fn = gin.get_configurable('scoped/cost')
environment = make_host_environment('gymnasium:Own-v0', cost_fn=cost_fn, num_workers=1)
simulators = environment.open(1, 0)
simulators.reset()
print(simulators.step(np.ones((1, 1)))[0].cost[0])
""")
  # The worker's 'built' goes to stderr.
  assert process.communicate(timeout=60)[0].split() == ['main', 'built', '6.0']
  assert process.returncode == 0


def test_a_hung_worker_ends_when_the_parent_is_killed(run_script, tmp_path):
  process = run_script("""
import sys, numpy as np
from acmelike.environments.host.environment import make_host_environment
from tests.environments.host import fakes

kwargs = {'fault': 'native hang', 'folder': sys.argv[1]}
environment = make_host_environment(fakes.Faulty, kwargs=kwargs, num_workers=1)
simulators = environment.open(1, 0)
simulators.reset()
simulators.step(np.ones((1, 1)))
""")
  (pid,) = wait_until(lambda: noted(tmp_path, 'fault'))
  assert pid != process.pid and is_running(pid)
  process.kill()
  wait_until(lambda: not is_running(pid))


def test_workers_outlast_stop_signals_even_while_starting(start, monkeypatch):
  def signal_group(pid):
    group = os.getpgid(pid)
    assert group != os.getpgrp()  # So Ctrl-C at a terminal does not reach them.
    os.killpg(group, signal.SIGINT)
    os.killpg(group, signal.SIGTERM)

  def popen_and_signal(*arguments, popen=subprocess.Popen, **options):
    process = popen(*arguments, **options)
    signal_group(process.pid)
    return process

  with monkeypatch.context() as patch:
    patch.setattr(subprocess, 'Popen', popen_and_signal)
    simulators = start(fakes.Spy, num_workers=1)
  (pid,), _ = spy(simulators, 1)
  signal_group(pid)
  assert spy(simulators, 1)[0] == [pid]


@pytest.mark.skipif(not hasattr(os, 'SCHED_BATCH'), reason='Only Linux places workers.')
@pytest.mark.parametrize('count', [1, 2])
def test_workers_keep_to_a_core_only_if_each_core_has_one(start, monkeypatch, count):
  cores = os.sched_getaffinity(0)
  if len(cores) < 2 or os.sched_getscheduler(0) != os.SCHED_OTHER:
    pytest.skip('It needs two cores, and the usual scheduling.')
  first, second = sorted(cores)[:2]
  monkeypatch.setattr('acmelike.utils.machine.cores', lambda: [first, second])
  pids, _ = spy(start(fakes.Spy, count, num_workers=count), count)
  expected = [{first}, {second}] if count == 2 else [cores]
  assert [os.sched_getaffinity(pid) for pid in pids] == expected
  assert {os.sched_getscheduler(pid) for pid in pids} == {os.SCHED_BATCH}
  assert (os.sched_getaffinity(0), os.sched_getscheduler(0)) == (cores, os.SCHED_OTHER)
