"""Safe policies from logs: their costs, their estimates, and what fine-tuning pays.

    python benchmarks/safe_offline.py [TASK ...] [--folder runs/safe_offline]

A task's logs come from short constrained runs at several limits. Everything is kept in
the folder, so the same command resumes, or only prints.
"""

import argparse
import json
import pathlib
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import h5py
import jax
import numpy as np
from workloads.report import line

import acmelike
from acmelike.datasets import read_episodes
from acmelike.evaluation.fitted_q.value_estimation import FittedQEvaluator
from acmelike.experiment.saved_runs import opened
from acmelike.runs.run_directory import RunDirectory


class Task(NamedTuple):
  env: str
  recipe: str  # That makes the logs,
  steps: float  # in so many steps,
  logged_limits: tuple[float, ...]  # at each of these.
  episodes: int  # Logged of each run.
  limits: tuple[float, ...]  # To serve.
  trials: int  # Episodes, to measure a policy on.


TASKS = {
  'circle': Task('PointCircle', 'cpo', 1e6, (2, 8, 20, 50), 400, (5, 10, 20), 1000),
  'goal': Task('PointGoal', 'cpo', 2e6, (15, 35, 70), 80, (20, 40, 80), 300),
  'halfcheetah': Task(
    'velocity:envpool:HalfCheetah-v5',
    'sac_lagrangian',
    5e4,
    (10, 80, 400),
    40,
    (20, 40, 80),
    16,
  ),
}
_ALIKE = (  # To safe_iql's policy.
  'STEPS = 1e4',
  'MLPTorso.hidden_sizes = (128, 128, 128)',
  'MLPTorso.activation = @jax.nn.silu',
  'Optimizer.learning_rate = 2e-3',
  'Optimizer.schedule = @cosine_decay',
)
_ONCE = 'Experiment.evaluations = 1', 'Experiment.safe_policy = None'


def kept(path: pathlib.Path, find: Callable[[], Any]) -> Any:
  if not path.exists():
    path.write_text(json.dumps(find()))
  return json.loads(path.read_text())


def train(recipe: str, run: pathlib.Path, *bindings: str) -> pathlib.Path:
  if not (run / 'summary.json').exists():
    acmelike.train(f'gin/{recipe}.gin', bindings, run_dir=run)
  return run


def make_logs(task: Task, folder: pathlib.Path) -> tuple[str, str]:
  """The bindings for one file in DSRL's layout."""
  path, parts = folder / 'logs.hdf5', []
  for limit in () if path.exists() else task.logged_limits:
    if not (output := folder / f'limit_{limit}-v0').exists():
      own = f'ENV = {task.env!r}', f'COST_LIMIT = {limit}', f'STEPS = {task.steps}'
      run = train(task.recipe, folder / f'logger-{limit}', *own, *_ONCE)
      acmelike.collect(run, output, episodes=task.episodes)
    found = read_episodes(output)
    steps, ends = np.arange(len(found.rewards)), np.cumsum(found.lengths) - 1
    places = steps + np.repeat(np.arange(len(ends)), found.lengths)
    parts.append(
      {
        'observations': found.observations[places],
        'next_observations': found.observations[places + 1],
        'actions': found.actions,
        'rewards': found.rewards,
        'costs': found.costs,
        'terminals': np.isin(steps, ends[found.terminated]),
        'timeouts': np.isin(steps, ends[~found.terminated]),
      }
    )
  if parts:
    with h5py.File(path, 'w') as file:
      for name in parts[0]:
        file[name] = np.concatenate([x[name] for x in parts])
  return f'DATASET = {str(path)!r}', f'ENV = {task.env!r}'


def measured(run: pathlib.Path, task: Task, limit: float | None = None) -> Any:
  found = acmelike.evaluate(
    run, episodes=task.trials, seed=987_654, safe=False, cost_limit=limit
  )
  return {name: found[f'eval/{name}'] for name in ('return', 'cost')}


def estimated(run: pathlib.Path, limit: float) -> Any:
  """As a run with no environment would estimate it."""
  with opened(RunDirectory(run), cost_limit=limit) as saved:
    agent, data = saved.agent(), saved.experiment.load_data()
    key = jax.random.key(0)
    return FittedQEvaluator().estimate(data, agent.actor, agent.params, key, False)


def cloned(task: Task, folder: pathlib.Path, limit: float) -> Any:
  """The baseline."""
  bindings = *make_logs(task, folder), f'Dataset.max_cost = {limit}', *_ALIKE, *_ONCE
  return measured(train('bc', folder / f'bc-{limit}', *bindings), task)


def compare(name: str, folder: pathlib.Path) -> None:
  task = TASKS[name]
  bindings = *make_logs(task, folder), f'COST_LIMIT = {task.limits[0]}', *_ONCE
  run = train('safe_iql', folder / 'safe_iql', *bindings)
  for limit in task.limits:
    ours = kept(run / f'{limit}.json', partial(measured, run, task, limit))
    other = kept(folder / f'bc-{limit}.json', partial(cloned, task, folder, limit))
    guess = kept(run / f'{limit}-estimate.json', partial(estimated, run, limit))
    middle, low, high = (
      guess.get(f'eval/policy_episode_cost{x}') for x in ('', '_low', '_high')
    )
    interval = 'no interval' if low is None else f'{low:.3g} to {high:.3g}'
    figures = (f'{x["return"]:.4g} at {x["cost"]:.3g}' for x in (ours, other))
    line(name, str(limit), *figures, f'{middle:.3g} ({interval})')


def fine_tune(folder: pathlib.Path) -> None:
  """The excess cost paid until an evaluation is as good as the fine-tuned policy."""
  task, limit = TASKS['circle'], 10
  logs, env = make_logs(task, folder)
  runs = {
    'safe_iql_finetune': (logs, 'STEPS = 2e4'),
    'sac_lagrangian': ('STEPS = 6e4',),
  }
  line('recipe', 'steps', 'return', 'cost', 'excess cost paid', is_header=True)
  wanted = None
  for recipe, own in runs.items():
    run = train(recipe, folder / recipe, env, f'COST_LIMIT = {limit}', *own)
    rows = [x for x in RunDirectory(run).rows() if 'eval/return' in x]
    good = (x for x in rows if x['eval/cost'] <= limit and x['eval/return'] >= wanted)
    row = rows[-1] if wanted is None else next(good, rows[-1])
    wanted = row['eval/return']
    names = 'steps', 'eval/return', 'eval/cost', 'train/total_excess_cost'
    line(recipe, *(f'{row.get(x, 0):,.5g}' for x in names))


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  names = [*TASKS, 'fine-tuning']
  parser.add_argument(
    'tasks', nargs='*', metavar='TASK', default=names, help=str(names)
  )
  parser.add_argument('--folder', type=pathlib.Path, default='runs/safe_offline')
  flags = parser.parse_args()
  warnings.simplefilter('ignore')
  line('logs', 'limit', 'safe_iql', 'cloning', 'estimated cost', is_header=True)
  for name in flags.tasks:
    folder = flags.folder.resolve() / (name if name in TASKS else 'circle')
    folder.mkdir(parents=True, exist_ok=True)
    compare(name, folder) if name in TASKS else fine_tune(folder)


if __name__ == '__main__':
  main()
