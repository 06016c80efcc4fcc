"""Ray's session, and workers in it that are replaced when they die."""

import collections
import contextlib
import logging
import math
import os
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import ray

from acmelike import interrupts
from acmelike.errors import AcmelikeError, RemoteError, SimulatorError, UsageError
from acmelike.scaling import parcels

_SECONDS_BEFORE_SAYING = 60.0
_SECONDS_ONCE_STOPPING = 30.0
_SECONDS_TO_JOIN = 10.0


class Cluster:
  """Connects when a worker is first needed."""

  def __init__(
    self,
    address: str | None,
    num_workers: int,
    options: dict[str, Any],
    timeout_seconds: float,
    max_restarts: int,
  ):
    self.address, self._num_workers, self._options = address, num_workers, options
    self.timeout_seconds, self.max_restarts = timeout_seconds, max_restarts
    self._workers: list[Worker] = []
    self._owns_session = False

  def worker(self, name: str, make: Callable[[], Any], **options: Any) -> 'Worker':
    """It holds what `make` returns."""
    worker = Worker(self, name, parcels.pack(make), self._options | options)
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
    except ConnectionError as error:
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


class Worker:
  """An object in another process. Its calls run, and are answered, in order."""

  def __init__(
    self, cluster: Cluster, name: str, parcel: parcels.Parcel, options: dict[str, Any]
  ):
    self._cluster, self._name = cluster, name
    self._parcel, self._options = parcel, options
    self._actor: Any = None
    self._pending: collections.deque[list[Any]] = collections.deque()

  def submit(self, method: str, *arguments: Any) -> None:
    if self._actor is None:
      self._start()
    self._pending.append(
      [self._actor.call.remote(method, *arguments), method, arguments]
    )

  def result(self, amend: Callable[[tuple], tuple] = lambda same: same) -> Any:
    """Of the oldest call. If it must be made again, `amend` gives its arguments."""
    for restarts in range(self._cluster.max_restarts + 1):
      try:
        answer = self._wait(self._pending[0][0])
      except (ray.exceptions.RayError, TimeoutError) as error:
        reason = str(error).strip().splitlines()[0][:200]
        if restarts == self._cluster.max_restarts or interrupts.stop_requested():
          break
        warnings.warn(f'{self._name} is being replaced: {reason}', stacklevel=1)
        self._replace(amend)
      else:
        self._pending.popleft()
        return self._unwrapped(*answer)
    raise RemoteError(f'{self._name} failed {restarts + 1} times in a row: {reason}')

  def call(self, method: str, *arguments: Any) -> Any:
    self.submit(method, *arguments)
    return self.result()

  def close(self) -> None:
    actor, self._actor = self._actor, None
    self._pending.clear()
    if actor is not None:
      ray.kill(actor)

  def _start(self) -> None:
    self._cluster.connect()
    try:
      holder = ray.remote(parcels.Holder).options(**self._options)
    except (ValueError, TypeError) as error:
      raise UsageError(
        f'Ray refuses RayWorkers.actor_options: {error!s:.300}'
      ) from None
    self._actor = holder.remote(self._parcel)

  def _replace(self, amend: Callable[[tuple], tuple]) -> None:
    calls = [(method, arguments) for _, method, arguments in self._pending]
    self.close()
    for number, (method, arguments) in enumerate(calls):
      self.submit(method, *(arguments if number else amend(arguments)))

  def _wait(self, reference: Any) -> Any:
    # In ticks, so that a run which was suspended does not wake to find a timeout.
    limit, began = self._cluster.timeout_seconds, time.monotonic()
    for second in range(1, sys.maxsize):
      with contextlib.suppress(ray.exceptions.GetTimeoutError):
        return ray.get(reference, timeout=1)
      if second >= (_SECONDS_ONCE_STOPPING if interrupts.stop_requested() else limit):
        break
      if second % _SECONDS_BEFORE_SAYING == 0:
        print(
          f'{self._name} has not answered for {second} of at most {limit:g} seconds. '
          f'Free on the cluster: {ray.available_resources().get("CPU", 0):g} CPUs.',
          file=sys.stderr,
        )
    raise TimeoutError(f'it gave no answer in {time.monotonic() - began:.0f} seconds')

  def _unwrapped(self, value: Any, error: Any, messages: list[str]) -> Any:
    for message in messages:
      warnings.warn(message, stacklevel=1)
    if error is None:
      return value
    # The other workers have gone on, so this cannot be saved as a SimulatorError is.
    keeps_kind = isinstance(error, AcmelikeError) and type(error) is not SimulatorError
    kind = type(error) if keeps_kind else RemoteError
    raise kind(f'{self._name} failed: {error}')


def _check_answers(address: str) -> None:
  """Ray would try for many minutes."""
  host, _, port = address.removeprefix('ray://').rpartition(':')
  if address == 'auto':
    return
  if not port.isdecimal():
    raise UsageError(f"RayWorkers.address must be 'host:port', but is {address!r}.")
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
