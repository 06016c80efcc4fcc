"""Worker processes that each step a shard of the parallel environments.

They are started with `subprocess`, as `multiprocessing` would run the user's main
module again. They talk through pipes and through a file that has no name, so there
is nothing to clean up after them, and nothing that another program could reach.
"""

import contextlib
import itertools
import json
import math
import mmap
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from acmelike.config import bindings
from acmelike.environments.host import failures, rendering, runner, worker
from acmelike.environments.host.buffers import Buffers
from acmelike.environments.host.failures import Fault
from acmelike.environments.host.sentinel import TICK_SECONDS
from acmelike.environments.host.watchdog import nameless_file
from acmelike.errors import SimulatorError, UsageError
from acmelike.utils import interrupts, machine

_BOOTSTRAP = """
import json, sys
sys.path[:], fds = json.loads(sys.argv.pop())
from acmelike.environments.host import worker
worker.main(*fds)
"""

# Leads the workers' process group, and kills it when the parent's end of its input
# closes, however the parent ended. A worker that hangs could not do that itself.
_REAPER = ('/bin/sh', '-c', "trap '' HUP INT TERM; read line; kill -s KILL 0")

# The cores are shared out already.
_ONE_THREAD = {f'{name}_NUM_THREADS': '1' for name in ('OMP', 'OPENBLAS', 'MKL')}

# A worker gets this long to report its own hang, which it does with a traceback.
_GRACE_SECONDS = 1.0

# The time that a vector step loses to waking workers: once, and for each.
_WAKE_SECONDS, _WAKE_SECONDS_EACH = 100e-6, 40e-6


def choose_count(num_envs: int, seconds_a_step: float, num_cpus: int) -> int:
  """The fastest number of workers, or 0 if stepping in process is about as fast."""

  def seconds(count: int) -> float:
    if count == 0:
      return 0.9 * num_envs * seconds_a_step
    waking = _WAKE_SECONDS + count * _WAKE_SECONDS_EACH
    return waking + math.ceil(num_envs / count) * seconds_a_step

  return min(range(min(num_envs, num_cpus) + 1), key=seconds)


def pickle_for_workers(blueprint: runner.Blueprint) -> bytes:
  if os.name != 'posix':
    raise worker.CannotLoad('They need a POSIX system, such as Linux or macOS.')
  try:
    return bindings.dumps(blueprint)
  except Exception as error:
    raise worker.CannotLoad(f'{type(error).__name__}: {error}') from None


class Workers:
  """A `VectorEnv` whose environments are spread over processes."""

  def __init__(
    self,
    blueprint: runner.Blueprint,
    num_envs: int,
    num_workers: int,
    search_path: Sequence[str],
    variables: Mapping[str, str],
  ):
    self._task, self._pickled = blueprint.task, pickle_for_workers(blueprint)
    self._search_path = list(search_path)
    self._environ = {**_ONE_THREAD, **os.environ, **machine.SHARING_A_GPU, **variables}
    edges = [num_envs * i // num_workers for i in range(num_workers + 1)]
    self._shards = [slice(*pair) for pair in itertools.pairwise(edges)]
    self._workers: dict[int, _Worker] = {}  # By the number of the shard.
    self._reaper: subprocess.Popen | None = None
    self._file = nameless_file()
    self.buffers = Buffers(blueprint.step_spec, num_envs, self._allocate)

  def start(self, seeds: Sequence[int], render: bool) -> list[Fault]:
    due = self._due()
    new = [k for k in due if k not in self._workers]
    with _stop_signals_blocked(), machine.starting_workers():
      self._reaper = self._reaper or subprocess.Popen(
        _REAPER, stdin=subprocess.PIPE, process_group=0
      )
      for k in new:
        self._workers[k] = self._spawn(self._shards[k], self._reaper.pid)
    for k in due:
      each, shard = self._workers[k], self._shards[k]
      if k in new:
        renders = render and shard.start == 0
        each.describe((self._pickled, len(seeds), shard, seeds[shard], renders))
      else:
        each.send(worker.START)
        each.describe(seeds[shard])
    faults = self._wait_for(due, runner.start_seconds(self._task))
    if new:  # Only now, so that what the simulators have started keeps every core.
      machine.pin_each([self._workers[k].process.pid for k in sorted(self._workers)])
    return faults

  def reset(self) -> list[Fault]:
    return self._call(worker.RESET)

  def step(self) -> list[Fault]:
    return self._call(worker.STEP)

  def render(self) -> np.ndarray:
    self._workers[0].send(worker.RENDER)
    try:
      return self._workers[0].wait(runner.start_seconds(self._task))
    except SimulatorError as error:
      if self._workers[0].process.poll() is None:
        raise
      # MuJoCo ends its process when it finds no GL context.
      raise UsageError(f'{error} It was rendering. {rendering.GL_FIX}') from None

  def close(self) -> None:
    for each in self._workers.values():
      each.send(worker.CLOSE)
    try:
      deadline = time.monotonic() + runner.CLOSE_SECONDS
      for each in self._workers.values():
        with contextlib.suppress(subprocess.TimeoutExpired):
          each.process.wait(max(deadline - time.monotonic(), 0))
    finally:
      for each in self._workers.values():
        each.kill()
      if self._reaper:
        # The group also holds any processes that the simulators started.
        with contextlib.suppress(ProcessLookupError, PermissionError):
          os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.communicate()
      self._file.close()

  def _due(self) -> list[int]:
    due = self.buffers.arrays.due.tolist()
    return [k for k, shard in enumerate(self._shards) if any(due[shard])]

  def _call(self, command: bytes) -> list[Fault]:
    due = self._due()
    for k in due:
      self._workers[k].send(command)
    return self._wait_for(due, self._task.timeout_seconds)

  def _wait_for(self, numbers: list[int], seconds: float) -> list[Fault]:
    faults = []
    for k in numbers:
      envs = range(self._shards[k].start, self._shards[k].stop)
      try:
        for fault in self._workers[k].wait(seconds) or ():
          faults.append(fault._replace(envs=[envs[i] for i in fault.envs]))
      except SimulatorError as error:
        if not self._task.may_restart:
          raise
        self._workers.pop(k).kill()
        faults.append(Fault(envs, error))
    return faults

  def _allocate(self, size: int) -> mmap.mmap:
    self._file.truncate(size)
    return mmap.mmap(self._file.fileno(), size)

  def _spawn(self, shard: slice, group: int) -> '_Worker':
    (their_commands, commands), (replies, their_replies) = os.pipe(), os.pipe()
    fds = (their_commands, their_replies, self._file.fileno())
    try:
      process = subprocess.Popen(
        [sys.executable, '-uPc', _BOOTSTRAP, json.dumps([self._search_path, fds])],
        stdin=subprocess.DEVNULL,
        stdout=2,  # The parent's stdout is for results.
        pass_fds=fds,
        env=self._environ,
        process_group=group,
      )
    finally:
      os.close(their_commands)
      os.close(their_replies)
    heartbeat = self.buffers.arrays.heartbeat[shard]
    return _Worker(self._task.name, process, commands, replies, heartbeat)


class _Worker:
  """The parent's end of one worker."""

  def __init__(
    self,
    name: str,
    process: subprocess.Popen,
    command_fd: int,
    reply_fd: int,
    heartbeat: np.ndarray,
  ):
    self.process = process
    self._name, self._heartbeat = name, heartbeat
    self._commands = Connection(command_fd, readable=False)
    self._replies = Connection(reply_fd, writable=False)
    self._poller = select.poll()
    self._poller.register(reply_fd, select.POLLIN)

  def describe(self, work: Any) -> None:
    with contextlib.suppress(BrokenPipeError):  # `wait` reports a death.
      self._commands.send(work)

  def send(self, command: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
      os.write(self._commands.fileno(), command)

  def wait(self, seconds: float) -> Any:
    """Returns the worker's reply, or raises its error."""
    seen, ticks = None, 0
    while not self._poller.poll(1000 * TICK_SECONDS):
      interrupts.raise_if_stop_requested()
      if self.process.poll() is not None:  # A child of its own holds the pipe open.
        raise self._death()
      beats = self._heartbeat.sum()
      seen, ticks = beats, ticks + 1 if beats == seen else 0
      if ticks * TICK_SECONDS >= seconds + _GRACE_SECONDS:
        self.process.kill()
        raise failures.hang_error(self._name, seconds)
    status = os.read(self._replies.fileno(), 1)
    if status == worker.DONE:
      return None
    try:
      value = self._replies.recv()
    except (EOFError, OSError):
      raise self._death() from None
    if isinstance(value, Exception):
      raise value
    return value

  def kill(self) -> None:
    self.process.kill()
    self.process.wait()
    self._commands.close()
    self._replies.close()

  def _death(self) -> Exception:
    with contextlib.suppress(subprocess.TimeoutExpired):
      self.process.wait(runner.CLOSE_SECONDS)
    status = self.process.returncode
    how = f'exited with status {status}'
    if status is None:
      how = 'closed its pipe'
    elif status < 0:
      how = f'was killed by signal {-status} ({signal.strsignal(-status)})'
    return failures.simulator_error(self._name, f'died: its worker process {how}.')


@contextlib.contextmanager
def _stop_signals_blocked() -> Iterator[None]:
  """Children inherit the mask, which shields them until they have their handlers."""
  before = signal.pthread_sigmask(signal.SIG_BLOCK, worker.STOP_SIGNALS)
  try:
    yield
  finally:
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
