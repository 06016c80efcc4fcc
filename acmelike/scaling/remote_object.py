"""An object in a Ray actor, which is replaced when it dies or hangs."""

import collections
import contextlib
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import ray

from acmelike.errors import AcmelikeError, RemoteError, SimulatorError, UsageError
from acmelike.scaling import payloads
from acmelike.utils import interrupts

_SECONDS_BEFORE_SAYING = 60.0
_SECONDS_ONCE_STOPPING = 30.0


class Worker:
  """An object in another process. Its calls run, and are answered, in order."""

  def __init__(
    self, cluster: Any, name: str, payload: payloads.Payload, options: dict[str, Any]
  ):
    self._cluster, self._name = cluster, name
    self._payload, self._options = payload, options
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
      holder = ray.remote(payloads.Holder).options(**self._options)
    except (ValueError, TypeError) as error:
      raise UsageError(
        f'Ray refuses RayWorkers.actor_options: {error!s:.300}'
      ) from None
    self._actor = holder.remote(self._payload)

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
