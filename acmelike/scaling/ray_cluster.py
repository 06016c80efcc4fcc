"""Starts a local Ray, or joins a cluster, and leaves nothing behind."""

import contextlib
import logging
import math
import os
import signal
import socket
import subprocess
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import ray

from acmelike.errors import RemoteError, UsageError
from acmelike.scaling import payloads
from acmelike.scaling.remote_object import Worker
from acmelike.utils import machine

_SECONDS_TO_JOIN = 10.0
# Ray shows every accelerator to a worker that has asked for none.
_CPU_ALONE = {'JAX_PLATFORMS': 'cpu', 'CUDA_VISIBLE_DEVICES': ''}


class Cluster:
  """Connects when a worker is first needed."""

  def __init__(
    self,
    address: str | None,
    num_workers: int,
    options: Mapping[str, Any],
    timeout_seconds: float,
    max_restarts: int,
  ):
    self.address, self._num_workers = address, num_workers
    self._options = {'num_cpus': 1, 'scheduling_strategy': 'SPREAD', **options}
    self.timeout_seconds, self.max_restarts = timeout_seconds, max_restarts
    self._workers: list[Worker] = []
    self._owns_session = False
    self._reaper: subprocess.Popen | None = None

  def worker(self, name: str, make: Callable[[], Any], **options: Any) -> Worker:
    """It holds what `make` returns."""
    options = _off_the_learners_gpu(self._options | options)
    worker = Worker(self, name, payloads.pack(make), options)
    self._workers.append(worker)
    return worker

  def connect(self) -> None:
    if ray.is_initialized():
      return
    handler = signal.getsignal(signal.SIGTERM)  # Ray replaces it.
    self._owns_session = True
    try:
      if self.address:
        _check_answers(self.address)
        ray.init(self.address, logging_level=logging.ERROR)
      else:
        with _loopback_and_silent():
          cpus = self._num_workers * self._options['num_cpus']
          ray.init(
            'local',
            num_cpus=max(1, math.ceil(cpus)),
            include_dashboard=False,
            logging_level=logging.ERROR,
          )
        self._reaper = _reap_agents()
    except (ConnectionError, RuntimeError) as error:  # The second if it starts slowly.
      raise RemoteError(
        f'Ray at {self.address or "this host"} cannot be joined: {error!s:.300}'
      ) from None
    finally:
      with contextlib.suppress(ValueError):  # Only the main thread may set it.
        signal.signal(signal.SIGTERM, handler)

  def has_other_hosts(self) -> bool:
    self.connect()
    hosts = {node['NodeManagerAddress'] for node in ray.nodes() if node['Alive']}
    return bool(hosts - {ray.util.get_node_ip_address()})

  def close(self) -> None:
    for worker in self._workers:
      worker.close()
    if self._owns_session:
      ray.shutdown()
    if reaper := self._reaper:
      with reaper:
        reaper.kill()


def _off_the_learners_gpu(options: dict[str, Any]) -> dict[str, Any]:
  """The same options, for a worker that takes no more than it was granted."""
  is_granted = options.get('num_gpus') or 'TPU' in (options.get('resources') or ())
  runtime = dict(options.get('runtime_env') or {})
  runtime['env_vars'] = {
    **machine.SHARING_A_GPU,
    **({} if is_granted else _CPU_ALONE),
    **runtime.get('env_vars', {}),
  }
  return options | {'runtime_env': runtime}


def _reap_agents() -> subprocess.Popen | None:
  """If this process is killed, Ray's go with it, but for two agents of the raylet."""
  import psutil  # Ray brings it.

  raylets = [x for x in psutil.Process().children() if x.name() == 'raylet']
  pids = [
    str(child.pid)
    for raylet in raylets
    for child in raylet.children()
    if 'agent' in ' '.join(child.cmdline()[:3]).lower()
  ]
  if os.name != 'posix' or not pids:
    return None
  command = ['/bin/sh', '-c', 'read line; kill -s KILL "$@" 2>/dev/null', 'sh', *pids]
  return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _check_answers(address: str) -> None:
  """Ray would try for many minutes."""
  host, _, port = address.removeprefix('ray://').rpartition(':')
  if address == 'auto':
    return
  if not port.isdecimal():
    raise UsageError(f"Ray's address must be 'host:port', but is {address!r}.")
  try:
    socket.create_connection((host.strip('[]'), int(port)), _SECONDS_TO_JOIN).close()
  except (OSError, OverflowError) as error:
    raise ConnectionError(error) from None


@contextlib.contextmanager
def _loopback_and_silent() -> Iterator[None]:
  """Left alone, Ray listens on this host's public address, and reports its usage.

  Even with reports off, its API server asks three clouds for their metadata. There is
  no setting for that, so it is not started: nothing here needs it.
  """
  from ray._private import node, ray_constants

  variables = {'RAY_USAGE_STATS_ENABLED': '0', 'RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER': '0'}
  with (
    warnings.catch_warnings(),
    mock.patch.dict(os.environ, variables),
    mock.patch.object(ray_constants, 'ENABLE_RAY_CLUSTER', False),
    mock.patch.object(node.Node, 'start_api_server'),
    mock.patch.object(node.Node, 'start_monitor'),  # The autoscaler.
  ):
    warnings.filterwarnings('ignore', r'os\.fork')  # Ray forks only to exec at once.
    yield
