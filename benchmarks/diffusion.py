"""Compares TD3+BC on real, unguided and guided data, and prints Markdown tables.

    python benchmarks/diffusion.py [TASK ...] [--folder runs/results]

Runs resume as those of results.py do. The task `point` also checks guidance toward a
fixed policy, and the command fails if a check does.
"""

import argparse
import concurrent.futures
import itertools
import json
import os
import pathlib
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import results
from results import Row
from workloads import leaky_point
from workloads.report import interval, line

_SEEDS = range(3)
_AGENT = ('STEPS=1e4', 'MLPTorso.hidden_sizes=(128, 128)', 'Evaluator.every=1e4')


class Task(NamedTuple):
  shared: tuple[str, ...]  # Bindings of all runs.
  model: tuple[str, ...]
  agent: tuple[str, ...]
  synthetic: tuple[str, ...] = ()  # Of the agents on synthetic data.
  num_models: int = len(_SEEDS)


TASKS = {
  'point': Task(
    ('import workloads.leaky_point', 'ENV=@LeakyPoint'),
    ('STEPS=4000', 'TrajectoryModel.length=16', 'UNet.width=32'),
    (
      'MLPTorso.hidden_sizes=(64, 64)',
      'PolicyNetwork.normalize_observations=False',
      'Evaluator.episodes=200',
    ),
    (
      'GuidedSource.num_windows=512',
      'GuidedSource.every=2500',
      'GenerationTable.generations=1',
    ),
  ),
  'pendulum': Task(("ENV='Pendulum'",), (), ()),
  'halfcheetah': Task(
    ("ENV='gymnasium:HalfCheetah-v5'",),
    ('episode_windows.stride=8',),
    (),
    num_models=1,
  ),
}


def dataset_binding(task: str, options: argparse.Namespace) -> str:
  if task == 'halfcheetah':
    return results.medium_dataset('HalfCheetah', options.d4rl, options.folder)
  if task == 'pendulum' and options.pendulum is None:
    raise SystemExit('For the task pendulum, give --pendulum.')
  path = options.pendulum if task == 'pendulum' else options.folder / 'point.npz'
  if task == 'point' and not path.exists():
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = leaky_point.aimless_play()
    np.savez(path, **arrays)
  return f'DATASET={str(path)!r}'


def train_all(runs: dict[pathlib.Path, tuple[Row, int]]) -> None:
  free = results.free_cores()
  with concurrent.futures.ThreadPoolExecutor(free.qsize()) as pool:
    jobs = [
      pool.submit(results.train, row, seed, path, free)
      for path, (row, seed) in runs.items()
      if not (path / 'summary.json').exists()
    ]
    for job in jobs:
      job.result()


def compare(name: str, options: argparse.Namespace) -> dict[str, list[float]]:
  """Trains a task's runs, prints their table, and gives the returns."""
  task = TASKS[name]
  shared = (*task.shared, dataset_binding(name, options))

  def path(kind: str, seed: int) -> pathlib.Path:
    return options.folder / f'{name}-{kind}-{seed}'

  model = Row('trajectory_diffusion', 1, (*shared, *task.model))
  train_all({path('model', n): (model, n) for n in range(task.num_models)})
  runs = {}
  for seed in _SEEDS:
    agent = (*shared, *_AGENT, *task.agent)
    given = f'MODEL={str(path("model", seed % task.num_models))!r}'
    guided = (*agent, *task.synthetic, given)
    runs[path('real', seed)] = Row('td3_bc', 1, agent), seed
    runs[path('unguided', seed)] = Row('pgd', 1, (*guided, 'Guidance.strength=0')), seed
    runs[path('guided', seed)] = Row('pgd', 1, guided), seed
  train_all(runs)

  line(name, 'return', 'each seed', 'score', 'dynamics error', is_header=True)
  returns = {}
  for kind in ('real', 'unguided', 'guided'):
    found = [json.loads((path(kind, n) / 'summary.json').read_text()) for n in _SEEDS]
    returns[kind] = [summary['eval/return'] for summary in found]
    more = [
      interval([summary[key] for summary in found]) if key in found[0] else ''
      for key in ('eval/score', 'eval/dynamics_error')
    ]
    line(kind, interval(returns[kind]), _each(returns[kind]), *more)
  return returns


def check_guidance(folder: pathlib.Path, returns: dict[str, list[float]]) -> bool:
  real = leaky_point.real_quality().log_likelihood
  line(
    'strength', 'floor', f'log likelihood (real: {real:.2f})', 'error', is_header=True
  )
  logp, error = {}, {}
  for setting in ((0, 0), (1, 0.3), (2, 0.3), (0.5, 0), (1, 0), (2, 0)):
    models = (folder / f'point-model-{seed}' for seed in _SEEDS)
    found = np.array([leaky_point.guided_quality(run, *setting) for run in models])
    logp[setting], error[setting] = found.T
    line(*setting, _each(logp[setting]), _each(error[setting]))

  def rises(*settings: Any) -> np.ndarray:
    return np.array([logp[b] - logp[a] for a, b in itertools.pairwise(settings)])

  checks = {
    'unguided data is like real data': [
      abs(logp[0, 0] - real) < 0.06,
      error[0, 0] < 0.04,
    ],
    'with the floor, likelihood rises and dynamics hold': [
      *(rises((0, 0), (1, 0.3), (2, 0.3)) >= 0.04),
      error[1, 0.3] < 0.08,
      error[2, 0.3] < 0.08,
    ],
    'without it, likelihood rises': [
      *(rises((0, 0), (0.5, 0), (1, 0), (2, 0)) > 0),
      error[0.5, 0] < 0.1,
    ],
    'the agent learns from each kind of data': np.array([*returns.values()]) > -8,
  }
  line('check', 'holds on every seed', is_header=True)
  for words, outcomes in checks.items():
    line(words, 'yes' if np.all(outcomes) else 'NO')
  return all(np.all(outcomes) for outcomes in checks.values())


def _each(values: Iterable[float]) -> str:
  return ', '.join(f'{value:.4g}' for value in values)


def main() -> int:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('tasks', nargs='*', metavar='TASK', help=', '.join(TASKS))
  parser.add_argument('--folder', type=pathlib.Path, default='runs/results')
  parser.add_argument('--d4rl', type=pathlib.Path, help='holds *_medium-v2.hdf5')
  parser.add_argument('--pendulum', type=pathlib.Path, help="d3rlpy's pendulum file")
  options = parser.parse_args()
  if unknown := set(options.tasks) - set(TASKS):
    parser.error(f'unknown tasks {sorted(unknown)}; there are {", ".join(TASKS)}')
  here = str(pathlib.Path(__file__).parent.resolve())  # The runs import `workloads`.
  paths = filter(None, [here, os.environ.get('PYTHONPATH')])
  os.environ['PYTHONPATH'] = os.pathsep.join(paths)
  holds = True
  for name in options.tasks or TASKS:
    returns = compare(name, options)
    if name == 'point':
      holds = check_guidance(options.folder, returns)
  return 0 if holds else 1


if __name__ == '__main__':
  sys.exit(main())
