"""The comparisons of speed.py for Reverb and Ray."""

import contextlib
import statistics
from collections.abc import Iterator

from workloads import launch, protocol
from workloads.contest import Contest
from workloads.report import Row

_VECTORS = {'observation': [17], 'action': [6], 'next_observation': [17]}
# Shapes of float32 columns, the batch, and the table's size.
_ITEMS = {
  'one array of 168 B': ({'x': [42]}, 256, 100_000),
  'a transition of 172 B': (
    _VECTORS | {'reward': [], 'cost': [], 'discount': []},
    256,
    100_000,
  ),
  '1 MiB': ({'x': [2**18]}, 16, 100),
}


def reverb(contest: Contest) -> Iterator[Row]:
  for title, sizes in _ITEMS.items():
    yield from _reverb(contest, title, *sizes)


def _reverb(
  contest: Contest, title: str, columns: protocol.Json, batch: int, size: int
) -> Iterator[Row]:
  from acmelike.replay.reverb import installation, table_spec
  from acmelike.replay.reverb.server import Server

  table = table_spec.TableSpec(
    'replay', 'uniform', 'fifo', None, size, 0, table_spec.Limits(1), ()
  )
  with contextlib.closing(Server([table])) as server:
    work = {'address': server.address, 'columns': columns, 'batch': batch}
    work['seconds'] = contest.size(1.0, 0.1)
    python, pid = installation.server_python(), server.process.pid
    ours, theirs = contest.take_turns(
      lambda: launch.workload('reverb_ours', server_pid=pid, **work).result,
      lambda: launch.workload('reverb_official', python, **work).result,
    )
  for verb in ('insert', 'sample'):
    ways = {way: [run[verb][way] for run in theirs] for way in theirs[0][verb]}
    best = max(ways, key=lambda way: statistics.median(ways[way]))
    cost = statistics.median(run[verb]['server_seconds'] for run in ours)
    yield Row(
      f"Reverb, {title}: {verb}s/s ({1e6 * cost:.3g} µs of the server's CPU each)",
      [run[verb]['rate'] for run in ours],
      ways[best],
      f'the official client: {best}',
    )


def workers(contest: Contest) -> Iterator[Row]:
  """Whole runs of PPO, so the learner's time counts too."""
  length, iterations = contest.size((128, 10), (16, 3))

  def rate(count: int) -> float:
    steps = count * length * iterations
    bindings = {
      'ENV': 'gymnasium:workloads.sleeper:Sleeper-v0',
      'make_environment.kwargs': {'seconds': 0.005},
      'RayWorkers.num_workers': count,
      'NUM_ENVS': count,
      'SequenceAdder.sequence_length': length,
      'STEPS': steps,
      'Evaluator.every': steps,
      'Evaluator.episodes': 1,
    }
    rows = launch.train('gin/ppo.gin', bindings, 'gin/with/ray.gin').result['rows']
    return protocol.steady([row['steps_per_second'] for row in rows if row['steps']])

  yield Row(
    'PPO on Ray, 5 ms of sleep a step, 8 workers: steps/s',
    *contest.take_turns(lambda: rate(8), lambda: rate(1)),
    'ours with 1 worker',
  )
