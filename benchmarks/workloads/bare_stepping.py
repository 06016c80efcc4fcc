"""Hopper with no policy and none of our code: what a back end gives by itself."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection

import envpool
import gymnasium
import numpy as np

from workloads import protocol

_TASK = 'Hopper-v5'
_ACTION_SIZE = 3

# Takes each copy's action. Returns the steps taken, and the episodes that ended.
Step = Callable[[np.ndarray], tuple[int, int]]


def step_all(
  settings: protocol.Json, cases: list[tuple[str, int]], calls: int
) -> protocol.Json:
  """Each case is a back end, and its number of processes or threads."""
  results = []
  for back_end, workers in cases:
    start = _pool if back_end == 'envpool' else _in_workers if workers else _in_line
    with start(range(settings['num_envs']), workers) as step:
      results.append(_time(step, settings, calls))
  return {'cases': results}


def _time(step: Step, settings: protocol.Json, calls: int) -> protocol.Json:
  shape = (calls, settings['batch'] // settings['num_envs'], -1, _ACTION_SIZE)
  # An untrained policy's actions, so that episodes end as often as they do for it.
  noise = np.random.default_rng(0).normal(size=calls * settings['batch'] * _ACTION_SIZE)
  actions = np.clip(np.exp(settings['initial_log_std']) * noise, -1, 1)
  stopwatch, steps, episodes = protocol.Stopwatch(), 0, 0
  for batch in actions.reshape(shape):
    for action in batch:
      taken, ended = step(action)
      steps, episodes = steps + taken, episodes + ended
    stopwatch.mark(steps)
  return {'rate': stopwatch.steady_rate(), 'resets': episodes / steps}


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
    process.start()
    theirs.close()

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
  pool = envpool.make_gymnasium(_TASK, num_envs=len(seeds), num_threads=workers)
  pool.reset()

  def step(actions: np.ndarray) -> tuple[int, int]:
    _, _, terminated, truncated, _ = pool.step(actions)
    ended = int(np.count_nonzero(terminated | truncated))
    # Each of those will spend a call on its reset, which gives no transition.
    return len(actions) - ended, ended

  yield step
  pool.close()


if __name__ == '__main__':
  protocol.serve(step_all)
