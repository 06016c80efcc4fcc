"""One loop on the devices of several hosts, through `jax.distributed`.

The first host runs the experiment as a single one would, and tells the others what to
run. So they need none of its files, and no decision rests on their clocks.
"""

import contextlib
import enum
import math
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from acmelike.core import Tree
from acmelike.core.trees import is_key
from acmelike.errors import RemoteError, UsageError
from acmelike.loop import Loop, LoopState
from acmelike.scaling import addresses
from acmelike.scaling.device_loop import REPLICATED, DeviceLoop


def join(coordinator: str, count: int, number: int, timeout_seconds: float) -> None:
  if jax.distributed.is_initialized():
    return
  seconds = math.ceil(timeout_seconds)
  print(
    f'Waiting up to {seconds} seconds for {count} hosts to meet at {coordinator}.',
    file=sys.stderr,
  )
  jax.config.update('jax_enable_preemption_service', False)  # It would swallow SIGTERM.
  try:
    listen_on = addresses.to_listen_on(coordinator) if number == 0 else None
    jax.distributed.initialize(
      coordinator,
      count,
      number,
      cluster_detection_method='deactivate',  # It would ask clouds for their metadata.
      coordinator_bind_address=listen_on,
      initialization_timeout=seconds,
      heartbeat_timeout_seconds=seconds,
      shutdown_timeout_seconds=seconds,
    )
    addresses.give_gloo_ours(coordinator, count, number, seconds)
    _broadcast()  # While all are here: Gloo's first exchange waits only 30 seconds.
  except (RuntimeError, OSError) as error:
    raise RemoteError(
      f'The hosts did not meet at {coordinator}: {error!s:.200}'
    ) from None


class _Command(enum.IntEnum):
  RECEIVE_STATE, RUN, GATHER_STATE, STOP = range(4)


class HostsLoop(DeviceLoop):
  """On the first host, an ordinary loop. The others call `follow`."""

  def __init__(self, whole: Loop, mesh: Mesh):
    super().__init__(whole, mesh)
    self._is_distributed = False
    self._is_over = jax.process_index() > 0

  def readable(self, state: LoopState) -> LoopState:
    if not self._is_distributed:
      return state
    with self._naming_a_lost_host():
      _broadcast(_Command.GATHER_STATE)
      return _gather(state)

  def close(self) -> None:
    if not self._is_over:
      with contextlib.suppress(RemoteError), self._naming_a_lost_host():
        _broadcast(_Command.STOP)
      self._is_over = True

  def follow(self) -> None:
    state = self.init(jax.random.key(0))
    self.lower(state).compile()  # While the first host does.
    with self._naming_a_lost_host():
      while (command := _broadcast())[0] != _Command.STOP:
        if command[0] == _Command.RECEIVE_STATE:
          state = self._replicate(state)
        elif command[0] == _Command.RUN:
          state, _ = super()._run_on_all(state, command[1])
        else:
          _gather(state)

  def _run_on_all(self, state: LoopState, iterations: int) -> tuple[LoopState, Any]:
    with self._naming_a_lost_host():
      if not self._is_distributed:
        _broadcast(_Command.RECEIVE_STATE)
        state, self._is_distributed = self._replicate(state), True
      _broadcast(_Command.RUN, iterations)
      return jax.block_until_ready(super()._run_on_all(state, iterations))

  def _replicate(self, state: LoopState) -> LoopState:
    """The first host's state, once all are known to run one program on one dataset."""
    checksum = zlib.crc32(self.lower(state).as_text().encode())
    for leaf in jax.tree.leaves(self._dataset):
      checksum = zlib.crc32(np.ascontiguousarray(leaf).tobytes(), checksum)
    if len(set(multihost_utils.process_allgather(np.uint32(checksum)).tolist())) > 1:
      self._is_over = True
      raise UsageError(
        'The hosts differ in their settings, data or code. Give all the same command, '
        'but for Devices.process_id; and to raise STEPS, a --run_dir that all can read.'
      )
    return jax.tree.map(
      lambda x: _through_key_data(multihost_utils.broadcast_one_to_all, x), state
    )

  def _put(self, array: Any, spec: PartitionSpec = REPLICATED) -> jax.Array:
    if _spans_hosts(array):
      return array

    def spread(x: Any) -> jax.Array:
      whole = np.asarray(x)
      return jax.make_array_from_callback(x.shape, self._on(spec), whole.__getitem__)

    return _through_key_data(spread, array)

  @contextlib.contextmanager
  def _naming_a_lost_host(self) -> Iterator[None]:
    try:
      yield
    except UsageError:
      raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
      self._is_over = True
      raise RemoteError(
        f'Another host has stopped, or cannot be reached: {error!s:.200}'
      ) from None


def _broadcast(command: int = 0, amount: int = 0) -> list[int]:
  """What the first host gave."""
  message = np.array([command, amount], np.int32)
  return multihost_utils.broadcast_one_to_all(message).tolist()


def _gather(state: Tree) -> Tree:
  def gather(x: Any) -> Any:
    return multihost_utils.process_allgather(x, tiled=True) if _spans_hosts(x) else x

  return jax.tree.map(lambda x: _through_key_data(gather, x), state)


def _spans_hosts(x: Any) -> bool:
  return isinstance(x, jax.Array) and not x.is_fully_addressable


def _through_key_data(move: Any, array: Any) -> Any:
  if is_key(array):
    return jax.random.wrap_key_data(move(jax.random.key_data(array)), dtype=array.dtype)
  return move(array)
