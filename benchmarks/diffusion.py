"""The tables of results.py that compare TD3+BC on real, unguided and guided data."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from trainer import Options, Row, medium_dataset, train, train_rows
from workloads import leaky_point
from workloads.report import interval, line

_SEEDS = 3
_AGENT = ('STEPS=1e4', 'MLPTorso.hidden_sizes=(128, 128)', 'Evaluator.every=1e4')


class Task(NamedTuple):
  shared: tuple[str, ...]  # Bindings of all runs.
  model: tuple[str, ...]
  agent: tuple[str, ...]
  synthetic: tuple[str, ...] = ()  # Of the agents on synthetic data.
  num_models: int = _SEEDS
  seeds: int = _SEEDS
  played: type[leaky_point.LeakyPoint] | None = None  # Aimlessly, to make its data.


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
    played=leaky_point.LeakyPoint,
  ),
  'beacon': Task(
    ('import workloads.leaky_point', 'ENV=@Beacon'),
    ('STEPS=6000', 'UNet.width=32'),
    (
      'MLPTorso.hidden_sizes=(64, 64)',
      'Optimizer.schedule=@cosine_decay',
      'Evaluator.episodes=500',
    ),
    ('GuidedSource.num_windows=1024', 'GenerationTable.generations=2'),
    num_models=5,
    seeds=5,
    played=leaky_point.Beacon,
  ),
  'pendulum': Task(("ENV='Pendulum'",), (), ()),
  'halfcheetah': Task(
    ("ENV='gymnasium:HalfCheetah-v5'",),
    ('episode_windows.stride=8',),
    (),
    num_models=1,
  ),
}


def dataset_binding(task: str, options: Options) -> str:
  if task == 'halfcheetah':
    return medium_dataset('HalfCheetah', options)
  if not (played := TASKS[task].played):
    if options.pendulum is None:
      raise SystemExit('For diffusion-pendulum, give --pendulum.')
    return f'DATASET={str(options.pendulum)!r}'
  if not (path := options.folder / f'{task}.npz').exists():
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = leaky_point.aimless_play(played)
    np.savez(path, **arrays)
  return f'DATASET={str(path)!r}'


def compare(name: str, options: Options) -> dict[str, list[float]]:
  """Trains a task's runs, prints their table, and gives the returns."""
  task = TASKS[name]
  shared = (*task.shared, dataset_binding(name, options))

  model = Row('trajectory_diffusion', task.num_models, (*shared, *task.model))
  train_rows({f'{name}-model': model}, options)
  rows = {}
  for seed in options.seeds_up_to(task.seeds):
    agent = (*shared, *_AGENT, *task.agent)
    given = options.run_dir(f'{name}-model', seed % task.num_models)
    guided = (*agent, *task.synthetic, f'MODEL={str(given)!r}')
    rows[f'{name}-real', seed] = Row('td3_bc', 1, agent)
    rows[f'{name}-unguided', seed] = Row('pgd', 1, (*guided, 'Guidance.strength=0'))
    rows[f'{name}-guided', seed] = Row('pgd', 1, guided)
  summaries = train(rows, options)

  line(name, 'return', 'each seed', 'score', 'dynamics error', is_header=True)
  returns = {}
  for kind in ('real', 'unguided', 'guided'):
    found = summaries[f'{name}-{kind}']
    returns[kind] = [summary['eval/return'] for summary in found]
    more = [
      interval([summary[key] for summary in found]) if key in found[0] else ''
      for key in ('eval/score', 'eval/dynamics_error')
    ]
    line(kind, interval(returns[kind]), _each(returns[kind]), *more)
  for kind in ('real', 'unguided'):  # A seed's runs share weights and evaluations.
    gains = np.subtract(returns['guided'], returns[kind]).tolist()
    line(f'guided less {kind}', interval(gains), _each(gains), '', '')
  return returns


def check_guidance(options: Options, returns: dict[str, list[float]]) -> bool:
  real = leaky_point.real_quality().log_likelihood
  line(
    'strength', 'floor', f'log likelihood (real: {real:.2f})', 'error', is_header=True
  )
  models = [options.run_dir('point-model', n) for n in options.seeds_up_to(_SEEDS)]
  logp, error = {}, {}
  for setting in ((0, 0), (1, 0.3), (2, 0.3), (0.5, 0), (1, 0), (2, 0)):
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


def show(part: str, options: Options) -> None:
  returns = compare(part, options)
  if part == 'point' and not check_guidance(options, returns):
    raise SystemExit('A check of guidance failed.')
