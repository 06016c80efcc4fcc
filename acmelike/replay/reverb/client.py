"""Calls to a Reverb server. None waits much longer than its timeout."""

import contextlib
import math
import os
import queue
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from acmelike.errors import DivergenceError, RemoteError, import_extra
from acmelike.replay.reverb.decoding import Drawn, decode
from acmelike.replay.reverb.encoding import Encoder
from acmelike.replay.reverb.messages import pb

# With it, a forked child restarts gRPC's threads, and now and then aborts before it can
# exec. That is how Ray starts its servers.
os.environ.setdefault('GRPC_ENABLE_FORK_SUPPORT', '0')
grpc = import_extra('grpc', 'reverb')

_SERVICE = '/deepmind.reverb.ReverbService/'
_OPTIONS = (
  ('grpc.max_receive_message_length', -1),
  ('grpc.max_send_message_length', -1),
  ('grpc.enable_http_proxy', 0),
  ('grpc.use_local_subchannel_pool', 1),  # Or it inherits another channel's back-off.
  ('SingleThreadedUnaryStream', 1),
)
# A tiny window makes the server gather its confirmations until we ask for them. Left
# alone it sends most one by one, and each costs as much as ten items.
_FEW_ANSWERS = (('grpc.http2.lookahead_bytes', 1), ('grpc.http2.bdp_probe', 0))
# One call carries at most this much, so that its timeout suits any number of items.
_CALL_BYTES, _CALL_ITEMS = 2**25, 4096
_REQUEST_BYTES, _REQUEST_ITEMS = 2**20, 256
_WAITING_BYTES = 2**23  # Sent and not yet confirmed, which bounds a writer's memory.
_LATE = grpc.StatusCode.DEADLINE_EXCEEDED
_TICK_SECONDS = 0.25
_SECONDS_BEFORE_WARNING = 5.0
_SECONDS_TO_DIAGNOSE = 2.0
_SECONDS_TO_GIVE_UP = 2.0  # For the server to say that it has.
_SECONDS_TO_CHECKPOINT = 600.0


class Client:
  """Raises `RemoteError`, which names the server, for whatever fails."""

  def __init__(self, address: str, timeout_seconds: float):
    self.address, self._timeout = address, timeout_seconds
    self._channel = channel = grpc.insecure_channel(address, _OPTIONS)
    self._insert_channel = grpc.insecure_channel(address, _OPTIONS + _FEW_ANSWERS)
    self._insert = self._insert_channel.stream_stream(
      f'{_SERVICE}InsertStream', None, pb.InsertResponse.FromString
    )
    self._sample = channel.unary_stream(f'{_SERVICE}SampleStream')
    self._stream: _InsertStream | None = None
    self._calls = {
      name: channel.unary_unary(_SERVICE + name)
      for name in ('ServerInfo', 'MutatePriorities', 'Reset', 'Checkpoint')
    }

  def tables(self) -> dict[str, Any]:
    """Each table's `TableInfo`, by name."""
    info = pb.ServerInfo.FromString(self._call('ServerInfo', pb.Empty()))
    return {table.name: table for table in info.tables}

  def insert(
    self,
    table: str,
    encoder: Encoder,
    keys: np.ndarray,
    priority: float,
    arrays: Sequence[np.ndarray],
  ) -> None:
    """Returns once the table holds every item, so a full table holds the caller up.

    An item whose key is still in the table is not added again.
    """
    _check_priorities(np.array(priority))
    size = _fitting(encoder, _REQUEST_BYTES, _REQUEST_ITEMS)
    most_waiting = _fitting(encoder, _WAITING_BYTES, _CALL_ITEMS)
    stream, self._stream = self._stream or _InsertStream(self._insert), None
    try:
      with self._reporting(
        f'its table {table!r} is full or rate-limited, perhaps by another run'
      ):
        for start in range(0, len(keys), size):
          span = slice(start, start + size)
          request = encoder.encode(
            table, keys[span], priority, [x[span] for x in arrays]
          )
          stream.send(request, len(keys[span]))
          self._wait(stream, most_waiting, table)
        self._wait(stream, 0, table)
    except BaseException:
      stream.close()
      raise
    self._stream = stream

  def sample(self, table: str, encoder: Encoder, count: int) -> Drawn:
    # The server must be the one to give up. It keeps a request that only we abandon,
    # and throws away the next items that come for it.
    timeout = pb.Timeout(milliseconds=math.ceil(1000 * self._timeout))
    deadline = self._timeout + _SECONDS_TO_GIVE_UP

    def responses() -> Iterator[bytes]:
      size = _fitting(encoder, _CALL_BYTES, _CALL_ITEMS)
      for start in range(0, count, size):
        request = pb.SampleRequest(
          table=table, num_samples=min(size, count - start), timeout=timeout
        )
        yield from self._sample(request.SerializeToString(), timeout=deadline)

    with self._reporting(f'its table {table!r} has too few items to give'):
      drawn = decode(responses(), encoder, count)
    if len(drawn.keys) != count:
      raise self._error(f'ended a batch after {len(drawn.keys)} of {count} items')
    return drawn

  def update_priorities(self, table: str, keys: Any, priorities: Any) -> None:
    priorities = np.asarray(priorities, float)
    _check_priorities(priorities)
    request = pb.MutateRequest(table=table)
    for key, priority in zip(keys.tolist(), priorities.tolist(), strict=True):
      request.updates.add(key=key, priority=priority)
    self._call('MutatePriorities', request)

  def reset(self, table: str) -> None:
    self._call('Reset', pb.ResetRequest(table=table))

  def checkpoint(self) -> str:
    """Has the server write all its tables, and returns where, on its own disk."""
    self.tables()  # So that a lost server shows within the usual time.
    seconds = max(self._timeout, _SECONDS_TO_CHECKPOINT)
    answer = self._call('Checkpoint', pb.Empty(), seconds)
    return pb.CheckpointResponse.FromString(answer).path

  def close(self) -> None:
    if self._stream:
      self._stream.close()
    self._channel.close()
    self._insert_channel.close()

  def _wait(self, stream: '_InsertStream', down_to: int, table: str) -> None:
    # In ticks, so that a run which was suspended does not wake to find a timeout.
    ticks = 0
    while stream.waiting > down_to:
      ticks = 0 if stream.take_confirmation(_TICK_SECONDS) else ticks + 1
      if ticks * _TICK_SECONDS >= self._timeout:
        raise TimeoutError
      if ticks * _TICK_SECONDS == _SECONDS_BEFORE_WARNING:
        warnings.warn(
          f'Waiting for the Reverb server at {self.address} to take items into '
          f'{table!r}, for up to {self._timeout:g} seconds.',
          stacklevel=1,
        )

  def _call(self, name: str, request: Any, seconds: float | None = None) -> bytes:
    with self._reporting(None, seconds):
      return self._calls[name](
        request.SerializeToString(), timeout=seconds or self._timeout
      )

  @contextlib.contextmanager
  def _reporting(
    self, if_alive: str | None, seconds: float | None = None
  ) -> Iterator[None]:
    try:
      yield
    except EOFError:
      raise self._error('has stopped taking items') from None
    except (grpc.RpcError, TimeoutError) as error:
      if isinstance(error, TimeoutError) or error.code() == _LATE:
        waited = f'{seconds or self._timeout:g} seconds'
        if if_alive and self._answers():
          raise self._error(f'kept this run waiting for {waited}: {if_alive}') from None
        raise self._error(f'did not answer within {waited}') from None
      is_gone = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
      what = 'cannot be reached, or has stopped' if is_gone else 'refused a call'
      raise self._error(f'{what} ({error.details():.200})') from None

  def _answers(self) -> bool:
    try:
      return self._calls['ServerInfo'](b'', timeout=_SECONDS_TO_DIAGNOSE) is not None
    except grpc.RpcError:
      return False

  def _error(self, what: str) -> RemoteError:
    return RemoteError(f'The Reverb server at {self.address} {what}.')


class _InsertStream:
  """Stays open, as starting one costs as much as a hundred items.

  A thread reads the confirmations, so that waiting for them can time out.
  """

  def __init__(self, method: Any):
    self.waiting = 0  # Items sent, and not yet confirmed.
    self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    self._answers: queue.SimpleQueue[int | Exception] = queue.SimpleQueue()
    self._call = method(iter(self._requests.get, None))
    threading.Thread(target=self._read, daemon=True).start()

  def send(self, request: bytes, num_items: int) -> None:
    self.waiting += num_items
    self._requests.put(request)

  def take_confirmation(self, seconds: float) -> bool:
    try:
      answer = self._answers.get(timeout=seconds)
    except queue.Empty:
      return False
    if isinstance(answer, Exception):
      raise answer
    self.waiting -= answer
    return True

  def close(self) -> None:
    self._call.cancel()
    self._requests.put(None)

  def _read(self) -> None:
    try:
      for response in self._call:
        self._answers.put(len(response.keys))
      self._answers.put(EOFError())
    except grpc.RpcError as error:
      self._answers.put(error)


def _fitting(encoder: Encoder, most_bytes: int, most_items: int) -> int:
  return max(1, min(most_items, most_bytes // encoder.item_bytes))


def _check_priorities(priorities: np.ndarray) -> None:
  """One such priority would hang a prioritised table for good."""
  if len(bad := priorities[~(np.isfinite(priorities) & (priorities >= 0))]):
    raise DivergenceError(
      f'Priorities must be finite and at least 0, but one is {bad[0]}. None was sent '
      'to the Reverb server.'
    )
