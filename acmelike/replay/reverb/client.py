"""Calls to a Reverb server. None waits longer than its timeout."""

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from acmelike.errors import DivergenceError, RemoteError, import_extra
from acmelike.replay.reverb.encoding import Codec
from acmelike.replay.reverb.messages import pb

grpc = import_extra('grpc', 'reverb')

_SERVICE = '/deepmind.reverb.ReverbService/'
_OPTIONS = (
  ('grpc.max_receive_message_length', -1),
  ('grpc.max_send_message_length', -1),
  ('grpc.enable_http_proxy', 0),
  ('grpc.use_local_subchannel_pool', 1),  # Or it inherits another channel's back-off.
  ('SingleThreadedUnaryStream', 1),
)
# One call carries at most this much, so that its timeout suits any number of items.
_CALL_BYTES, _CALL_ITEMS = 2**25, 4096
_REQUEST_BYTES, _REQUEST_ITEMS = 2**20, 256
_SECONDS_BEFORE_WARNING = 5.0
_SECONDS_TO_DIAGNOSE = 2.0
_SECONDS_TO_CHECKPOINT = 600.0


class Client:
  """Raises `RemoteError`, which names the server, for whatever fails."""

  def __init__(self, address: str, timeout_seconds: float):
    self.address, self._timeout = address, timeout_seconds
    self._channel = channel = grpc.insecure_channel(address, _OPTIONS)
    self._insert = channel.stream_stream(
      f'{_SERVICE}InsertStream', None, pb.InsertResponse.FromString
    )
    self._sample = channel.unary_stream(
      f'{_SERVICE}SampleStream', None, pb.SampleResponse.FromString
    )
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
    codec: Codec,
    keys: np.ndarray,
    priority: float,
    arrays: Sequence[np.ndarray],
  ) -> None:
    """Returns once the table holds every item, so a full table holds the caller up.

    An item whose key is still in the table is not added again.
    """
    _check_priorities(np.array(priority))
    size = _fitting(codec, _CALL_BYTES, _CALL_ITEMS)
    for start in range(0, len(keys), size):
      rows = slice(start, start + size)
      some = [array[rows] for array in arrays]
      self._insert_some(table, codec, keys[rows].tolist(), priority, some)

  def sample(
    self, table: str, codec: Codec, count: int
  ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The keys, the probabilities, and an array [count, ...] for each column."""
    keys: list[int] = []
    chances, arrays = [], codec.empty(count)
    size = _fitting(codec, _CALL_BYTES, _CALL_ITEMS)
    for start in range(0, count, size):
      request = pb.SampleRequest(table=table, num_samples=min(size, count - start))
      with self._reporting(f'its table {table!r} has too few items to give'):
        responses = self._sample(request.SerializeToString(), timeout=self._timeout)
        for infos, items in _whole_items(responses):
          codec.decode(items, [x[len(keys) : len(keys) + len(items)] for x in arrays])
          keys += [item.key for item, _ in items]
          chances += [info.probability for info in infos]
    if len(keys) != count:
      raise self._error(f'ended a batch after {len(keys)} of {count} items')
    return np.array(keys, np.uint64), np.array(chances, np.float32), arrays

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
    self._channel.close()

  def _insert_some(
    self, table: str, codec: Codec, keys: list[int], priority: float, arrays: Any
  ) -> None:
    size, done = _fitting(codec, _REQUEST_BYTES, _REQUEST_ITEMS), threading.Event()
    failures = []

    def requests() -> Iterator[bytes]:  # gRPC runs this in a thread of its own.
      try:
        for start in range(0, len(keys), size):
          rows = slice(start, start + size)
          yield codec.encode(table, keys[rows], priority, [x[rows] for x in arrays])
      except Exception as error:
        failures.append(error)
        return
      # A stream that ends sooner may drop the items that still wait.
      if not done.wait(_SECONDS_BEFORE_WARNING):
        warnings.warn(
          f'Waiting for the Reverb server at {self.address} to take items into '
          f'{table!r}, for up to {self._timeout:g} seconds.',
          stacklevel=1,
        )
        done.wait()

    waiting = len(keys)
    try:
      with self._reporting(f'its table {table!r} is full, or its rate limiter blocks'):
        for response in self._insert(requests(), timeout=self._timeout):
          if not (waiting := waiting - len(response.keys)):
            done.set()
    finally:
      done.set()
    if failures:
      raise failures[0]
    if waiting:
      raise self._error(f'did not confirm {waiting:,} items')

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
    except grpc.RpcError as error:
      if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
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


def _whole_items(responses: Any) -> Iterator[tuple[list[Any], list[Any]]]:
  """For each response, the infos and the (item, chunks) that it completes."""
  info, chunks = None, []
  for response in responses:
    infos, items = [], []
    for entry in response.entries:
      info = info or entry.info  # Only an item's first entry has one.
      chunks += entry.chunks
      if entry.is_last:
        infos.append(info)
        items.append((info.item, chunks))
        info, chunks = None, []
    if items:
      yield infos, items


def _fitting(codec: Codec, most_bytes: int, most_items: int) -> int:
  return max(1, min(most_items, most_bytes // codec.item_bytes))


def _check_priorities(priorities: np.ndarray) -> None:
  """One such priority would hang a prioritised table for good."""
  if len(bad := priorities[~(np.isfinite(priorities) & (priorities >= 0))]):
    raise DivergenceError(
      f'Priorities must be finite and at least 0, but one is {bad[0]}. None was sent '
      'to the Reverb server.'
    )
