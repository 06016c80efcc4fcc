"""A worker process, which steps a shard of the parallel environments."""

import faulthandler
import functools
import mmap
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection

from acmelike.config import bindings
from acmelike.environments.host import failures
from acmelike.environments.host.buffers import Buffers
from acmelike.environments.host.runner import Runner
from acmelike.errors import AcmelikeError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# A command is one byte, and so is a reply. Pickled seeds follow START, and a frame, an
# error or faults follow VALUE.
START, RESET, STEP, RENDER, CLOSE = b'b', b'r', b's', b'd', b'c'
DONE, VALUE = b'.', b'v'


class CannotLoad(AcmelikeError):
  """The task's code cannot be brought into a worker."""


def main(command_fd: int, reply_fd: int, memory_fd: int) -> None:
  """Builds the environments that the parent describes, and runs its commands."""
  # The parent saves before it stops, and needs us until then. A handler, because
  # the simulator's own child processes would inherit SIG_IGN.
  for number in STOP_SIGNALS:
    signal.signal(number, lambda *_: None)
  signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
  faulthandler.enable()
  for fd in command_fd, reply_fd, memory_fd:
    os.set_inheritable(fd, False)
  commands = Connection(command_fd, writable=False)
  replies = Connection(reply_fd, readable=False)

  def reply(value: object) -> None:
    os.write(reply_fd, DONE if value is None else VALUE)
    if value is not None:
      replies.send(value)

  runner = None
  try:
    pickled, num_envs, shard, seeds, render = commands.recv()
    try:
      blueprint = bindings.loads(pickled)
    except Exception as error:
      raise CannotLoad(failures.describe(error)) from None
    allocate = functools.partial(mmap.mmap, memory_fd)
    buffers = Buffers(blueprint.step_spec, num_envs, allocate)
    runner = Runner(blueprint, buffers.arrays.select(shard), in_worker=True)
    reply(runner.start(seeds, render) or None)
    calls: dict[bytes, Callable[[], object]] = {
      START: lambda: runner.start(commands.recv(), render) or None,
      RESET: lambda: runner.reset() or None,
      STEP: lambda: runner.step() or None,
      RENDER: runner.render,
    }
    while call := calls.get(os.read(command_fd, 1)):
      reply(call())
  except AcmelikeError as error:
    reply(error)
  except (BrokenPipeError, EOFError):
    pass  # The parent has stopped listening.
  finally:
    if runner:
      runner.close()
