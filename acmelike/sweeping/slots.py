"""Slots, which each run one job at a time: processes here, or on a Ray cluster."""

import collections
import concurrent.futures
import contextlib
import functools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from acmelike.errors import import_extra
from acmelike.utils import consent, interrupts, limits, machine

T = TypeVar('T')
Job = dict[str, Any]
Outcome = dict[str, Any]
# Starts the job unless it is under way, and gives its outcome if that comes soon.
Advance = Callable[[Job, bool], Outcome | None]

_BOOTSTRAP = """
import json, sys
sys.path[:], cores = json.loads(sys.argv.pop())
from acmelike.sweeping import worker
worker.main(cores)
"""
_BYTES_A_RUN = 1.5e9  # What the default recipes take at most.
_BYTES_IF_UNKNOWN = 6e9
_JOBS_A_PROCESS = 20  # XLA never gives back all that it compiled.
_SECONDS_TO_END = 10
# Out of the terminal's reach: the sweep alone decides what Ctrl-C means.
_APART: dict[str, Any] = (
  {'start_new_session': True}
  if os.name == 'posix'
  else {'creationflags': getattr(subprocess, 'CREATE_NEW_PROCESS_GROUP', 0)}
)


class Slot:
  """Keeps a worker process, and replaces it after a failure."""

  def __init__(self, cores: list[int]):
    self._cores = cores
    self._process: Any = None
    self._jobs_begun = 0
    self._reader = concurrent.futures.ThreadPoolExecutor(1)
    self._reply: concurrent.futures.Future[str] | None = None

  def advance(self, job: Job, stop: bool) -> Outcome | None:
    if self._reply is None:
      if stop:
        return {'status': 'stopped'}
      self._reply = self._begin(job)
    if stop:
      self._hang_up()
    try:
      line = self._reply.result(timeout=0.25)
    except TimeoutError:
      return None
    self._reply = None
    outcome = json.loads(line) if line.endswith('\n') else self._death(stop)
    was_used = self._jobs_begun > 1
    if outcome['status'] != 'done' or self._jobs_begun == _JOBS_A_PROCESS:
      self._end_process()
    # An earlier job may be at fault, by the modules or the devices that it set up.
    return None if outcome['status'] == 'refused' and was_used else outcome

  def close(self) -> None:
    if self._reply:  # The sweep would not wait for it.
      self._process.kill()
    self._end_process()
    self._reader.shutdown()

  def _begin(self, job: Job) -> concurrent.futures.Future[str]:
    if self._process is None or self._process.poll() is not None:
      self._end_process()
      path = [entry for entry in sys.path if isinstance(entry, str)]
      self._process = subprocess.Popen(
        [sys.executable, '-Pc', _BOOTSTRAP, json.dumps([path, self._cores])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=_environment(),
        **_APART,
      )
    self._jobs_begun += 1
    with contextlib.suppress(OSError):  # If it has died, the reply says so.
      print(json.dumps(job), file=self._process.stdin, flush=True)
    return self._reader.submit(self._process.stdout.readline)

  def _death(self, stop: bool) -> Outcome:
    status = self._process.wait()
    if stop or not status:
      return {'status': 'stopped'}
    how = f'signal {-status}' if status < 0 else f'status {status}'
    message = f'Its process ended with {how}.'
    if status == -9:
      message += ' If its log does not say why, memory may have run out: lower --jobs.'
    return {'status': 'failed', 'message': message}

  def _hang_up(self) -> None:
    with contextlib.suppress(OSError):
      self._process.stdin.close()

  def _end_process(self) -> None:
    if self._process:
      self._hang_up()
      with contextlib.suppress(subprocess.TimeoutExpired):
        self._process.wait(_SECONDS_TO_END)
      with self._process:
        self._process.kill()
    self._process, self._jobs_begun = None, 0


def _environment() -> dict[str, str]:
  return {
    # How XLA's sums round depends on its number of threads. So a worker with one core
    # has as many as a run alone would, and gives the same result.
    'PJRT_NPROC': os.environ.get('NPROC') or str(len(machine.cores())),
    **machine.SHARING_A_GPU,
    **os.environ,
  }


@contextlib.contextmanager
def here(jobs: int | None, num_runs: int) -> Iterator[list[Advance]]:
  """Each has cores of its own: small networks gain little from XLA's threads."""
  cores = machine.cores()
  if jobs is None:
    fitting = int((limits.available_memory() or _BYTES_IF_UNKNOWN) / _BYTES_A_RUN)
    jobs = 1 if machine.may_use_accelerator() else max(1, min(len(cores), fitting))
  count = min(jobs, num_runs)
  with contextlib.ExitStack() as stack:
    groups = [
      cores[len(cores) * n // count : len(cores) * (n + 1) // count]
      if count <= len(cores)
      else cores
      for n in range(count)
    ]
    yield [stack.enter_context(contextlib.closing(Slot(x))).advance for x in groups]


@contextlib.contextmanager
def on_ray(address: str, jobs: int | None, num_runs: int) -> Iterator[list[Advance]]:
  """One for each free CPU; or for each free GPU, if JAX is installed for one."""
  ray = import_extra('ray', 'ray')
  from acmelike.scaling.ray_cluster import Cluster

  cluster = Cluster(
    address, num_workers=0, options={}, timeout_seconds=600, max_restarts=3
  )
  with contextlib.closing(cluster):
    cluster.connect()
    gpus = int(machine.may_use_accelerator() and 'GPU' in ray.cluster_resources())
    free = int(ray.available_resources().get('GPU' if gpus else 'CPU', 0))
    make = functools.partial(Slot, cores=[])
    workers = [
      cluster.worker(f'Worker {n}', make, num_gpus=gpus)
      for n in range(min(jobs or max(1, free), num_runs))
    ]
    yield [functools.partial(worker.call, 'advance') for worker in workers]


def distribute(
  items: Sequence[T],
  workers: Sequence[Advance],
  work: Callable[[T, Callable[[Job], Outcome]], None],
) -> None:
  """Each worker takes the next item when it is free. An error stops them all."""
  waiting, has_failed = collections.deque(items), threading.Event()
  is_abandoned, trust = threading.Event(), consent.is_given()

  def must_stop() -> bool:
    return has_failed.is_set() or interrupts.stop_requested()

  def serve(advance: Advance) -> None:
    def do(job: Job) -> Outcome:
      job, outcome = job | {'cwd': os.getcwd(), 'trust': trust}, None
      while outcome is None and not is_abandoned.is_set():
        outcome = advance(job, must_stop())
      return outcome or {'status': 'stopped'}

    while not must_stop():
      try:
        item = waiting.popleft()
      except IndexError:
        return
      work(item, do)

  with concurrent.futures.ThreadPoolExecutor(len(workers)) as pool:
    pending = {pool.submit(serve, advance) for advance in workers}
    try:
      while pending:  # In ticks, since on Windows a signal does not end a wait.
        done, pending = concurrent.futures.wait(pending, 0.25, 'FIRST_EXCEPTION')
        for future in done:
          future.result()
    except KeyboardInterrupt:  # The second one.
      is_abandoned.set()
      raise
    finally:
      has_failed.set()
