"""What a back end gives by itself, on Hopper with no policy.

Of our code it has only the placing of workers on cores, which would help anyone.
"""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection

import envpool
import gymnasium
import numpy as np

from acmelike.utils import machine
from workloads import protocol

_TASK = 'Hopper-v5'
_ACTION_SIZE = 3

# Takes each copy's action. Returns the steps taken, and the episodes that ended.
Step = Callable[[np.ndarray], tuple[int, int]]


@contextlib.contextmanager
def batches(
  back_end: str, workers: int, settings: protocol.Json
) -> Iterator[Callable[[], protocol.Json]]:
  """Gives a function that takes a batch, and returns each step's resets and seconds."""
  start = _pool if back_end == 'envpool' else _in_workers if workers else _in_line
  num_envs, random = settings['num_envs'], np.random.default_rng(0)
  shape = (settings['batch'] // num_envs, num_envs, _ACTION_SIZE)

  def batch() -> protocol.Json:
    # An untrained policy's actions, so that episodes end as often as they do for it.
    noise = random.normal(scale=np.exp(settings['initial_log_std']), size=shape)
    actions, began = np.clip(noise, -1, 1), time.perf_counter()
    steps, episodes = np.sum(list(map(step, actions)), axis=0)
    return {
      'resets': episodes / steps,
      'stepping': (time.perf_counter() - began) / steps,
    }

  with start(range(num_envs), workers) as step:
    batch()  # Waits for the simulators to start.
    yield batch


@contextlib.contextmanager
def _in_line(seeds: Sequence[int], workers: int = 0) -> Iterator[Step]:
  """A plain loop without wrappers, which is faster than Gymnasium's vector classes."""
  copies = [gymnasium.make(_TASK).unwrapped for _ in seeds]
  for copy, seed in zip(copies, seeds, strict=True):
    copy.reset(seed=seed)

  def step(actions: np.ndarray) -> tuple[int, int]:
    ended = 0
    for copy, action in zip(copies, actions, strict=True):
      if copy.step(action)[2]:
        copy.reset()
        ended += 1
    return len(copies), ended

  yield step


@contextlib.contextmanager
def _in_workers(seeds: Sequence[int], workers: int) -> Iterator[Step]:
  """That loop in each process. They keep in step, as they must for any one policy."""
  context = multiprocessing.get_context('fork')
  shares = [slice(i, None, workers) for i in range(workers)]
  pipes = [context.Pipe() for _ in shares]
  processes = [
    context.Process(target=_work, args=(seeds[share], theirs), daemon=True)
    for share, (_, theirs) in zip(shares, pipes, strict=True)
  ]
  for process, (_, theirs) in zip(processes, pipes, strict=True):
    with machine.starting_workers():
      process.start()
    theirs.close()
  machine.pin_each([process.pid or 0 for process in processes])

  def step(actions: np.ndarray) -> tuple[int, int]:
    for share, (pipe, _) in zip(shares, pipes, strict=True):
      pipe.send_bytes(actions[share].tobytes())
    return len(actions), sum(pipe.recv() for pipe, _ in pipes)

  yield step
  for process in processes:
    process.terminate()
    process.join()


def _work(seeds: Sequence[int], pipe: Connection) -> None:
  with _in_line(seeds) as step:
    while True:
      pipe.send(step(np.frombuffer(pipe.recv_bytes()).reshape(len(seeds), -1))[1])


@contextlib.contextmanager
def _pool(seeds: Sequence[int], workers: int) -> Iterator[Step]:
  offset = 0 if machine.cores() == list(range(workers)) else -1
  with machine.starting_workers():
    pool = envpool.make_gymnasium(
      _TASK, num_envs=len(seeds), num_threads=workers, thread_affinity_offset=offset
    )
  pool.reset()

  def step(actions: np.ndarray) -> tuple[int, int]:
    _, _, terminated, truncated, _ = pool.step(actions)
    ended = int(np.count_nonzero(terminated | truncated))
    # Each of those will spend a call on its reset, which gives no transition.
    return len(actions) - ended, ended

  yield step
  pool.close()
