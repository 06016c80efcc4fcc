"""Our PPO beside Brax's own, on a task of Brax and one of MuJoCo Playground.

    python benchmarks/physics.py [TASK ...] [--seeds 4] [--steps 409600] [--search]

Both take the same steps and gradient steps, with minibatches and hidden layers of the
same sizes, on the same JAX and MuJoCo. Ours is gin/ppo_physics.gin as it ships. Brax's
other settings are, for each task, the best of CANDIDATES, which --search compares on a
seed of its own. Half of Brax's seeds are pinned to one core, and the faster half gives
its speed. Speeds leave out compiling and evaluation.
"""

import argparse
import functools
import statistics
import sys
import tempfile
from typing import Any

from scipy import stats
from workloads import launch, report

RECIPE = 'gin/ppo_physics.gin'
# As Playground configures Brax's PPO, but for its batch of a million steps.
_PUBLISHED = {
  'num_envs': 128,
  'unroll_length': 32,
  'activation': 'silu',
  'learning_rate': 1e-3,
  'discounting': 0.995,
  'entropy_cost': 1e-2,
  'reward_scaling': 10.0,
}
_LIKE_OURS = _PUBLISHED | {
  'num_envs': 8,
  'unroll_length': 64,
  'activation': 'tanh',
  'entropy_cost': 0.005,
  'reward_scaling': 0.1,
  'gae_lambda': 0.97,
  'clipping_epsilon': 0.2,
  'max_grad_norm': 0.5,
}
CANDIDATES = {
  'published': _PUBLISHED,
  'narrow': _PUBLISHED | {'num_envs': 8, 'reward_scaling': 1.0},
  'like ours': _LIKE_OURS,
  'with our horizon': _LIKE_OURS | {'discounting': 0.997, 'gae_lambda': 0.98},
}
# Each task's constructor arguments, and the candidate that --search found best.
TASKS = {
  'brax:hopper': ({'backend': 'spring'}, 'like ours'),
  'playground:CartpoleSwingup': ({}, 'with our horizon'),
}
_SEARCH_SEED = 1000


class Sides:
  """Each method returns the results of its seeds."""

  def __init__(self, name: str, steps: int, cache: str):
    self._steps, self._settings = steps, launch.describe(RECIPE, {'ENV': 'Pendulum'})
    if steps % (unit := 10 * self._settings['batch']):
      raise SystemExit(f'--steps must be a multiple of {unit:,}.')
    self._task = {'name': name, 'kwargs': TASKS[name][0], 'cache': cache}

  def random(self) -> list[Any]:
    return self._run('random', wide_vectors=True)

  def ours(self, seeds: list[int]) -> list[Any]:
    return self._run('ours', recipe=RECIPE, steps=self._steps, seeds=seeds)

  def brax(self, seeds: list[int], candidate: str, pinned: bool = False) -> list[Any]:
    own = {'settings': self._settings, 'choices': CANDIDATES[candidate]}
    how = {'pinned': pinned, 'wide_vectors': True}  # Ours asks XLA for those too.
    return self._run('brax', steps=self._steps, seeds=seeds, **own, **how)

  def _run(self, side: str, **arguments: Any) -> list[Any]:
    task = {'task': self._task, 'side': side}
    runs = launch.workload('physics', **task, **arguments).result['runs']
    print(f'  {side}: {[round(run["return"]) for run in runs]}', file=sys.stderr)
    return runs


def compare(name: str, sides: Sides, seeds: list[int]) -> None:
  (random,), ours = sides.random(), sides.ours(seeds)
  brax, count = (
    functools.partial(sides.brax, candidate=TASKS[name][1]),
    len(launch.PINNED),
  )
  halves = [brax(seeds[i::count], pinned=x) for i, x in enumerate(launch.PINNED)]
  theirs = [run for half in halves for run in half]
  if any(run['work'] != ours[0]['work'] for run in ours + theirs):
    raise launch.Failed(f'The work differs: {[run["work"] for run in ours + theirs]}')
  returns = [[run['return'] for run in side] for side in (ours, theirs)]
  low, high = stats.ttest_ind(*returns, equal_var=False).confidence_interval()
  our_rate, their_rate = _rate(ours), max(map(_rate, halves))
  report.line(
    name,
    f'{random["return"]:.0f}',
    *(
      f'{statistics.mean(x):.0f} ({", ".join(f"{each:.0f}" for each in sorted(x))})'
      for x in returns
    ),
    f'{low:+.0f} to {high:+.0f}',
    f'{our_rate:,.0f}',
    f'{their_rate:,.0f}',
    f'{our_rate / their_rate:.2f}',
  )


def search(name: str, sides: Sides) -> None:
  for candidate in CANDIDATES:
    (run,) = sides.brax([_SEARCH_SEED], candidate)
    report.line(name, candidate, f'{run["return"]:.0f}', f'{run["rate"]:,.0f}')


def _rate(runs: list[Any]) -> float:
  return statistics.median(run['rate'] for run in runs)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('tasks', nargs='*', help=f'of {", ".join(TASKS)}')
  parser.add_argument('--seeds', type=int, default=4)
  parser.add_argument('--steps', type=int, default=409_600)
  parser.add_argument('--search', action='store_true')
  flags = parser.parse_args()
  if flags.seeds < 2 or set(flags.tasks) - TASKS.keys():
    parser.error(f'Give two seeds or more, and tasks among {", ".join(TASKS)}.')
  print(f'{report.machine()}\n{report.versions()}\n{flags.steps:,} steps.\n')
  columns = 'random', 'ours', "Brax's PPO", 'difference, 95%', 'our steps/s'
  columns += "Brax's steps/s", 'ratio'
  if flags.search:
    columns = "Brax's settings", 'return', 'steps/s'
  report.line('task', *columns, is_header=True)
  with tempfile.TemporaryDirectory() as cache:
    for name in flags.tasks or TASKS:
      sides = Sides(name, flags.steps, cache)
      if flags.search:
        search(name, sides)
      else:
        compare(name, sides, list(range(flags.seeds)))


if __name__ == '__main__':
  main()
