"""Whether seeds under vmap learn as separate runs do, and then resume alone.

    python benchmarks/many_seeds.py [--seeds 16] [--folder runs/many_seeds]

Wider arrays round differently, and training amplifies that. So the two runs of a seed
begin alike and then part, and their last returns are compared as pairs.
"""

import argparse
import json
import pathlib
import shutil

import numpy as np
from scipy import stats
from workloads.report import line

import acmelike

# Short, or every run would end at the same best return.
TASKS = {'ppo': ("ENV='Acrobot'", 1e5), 'cpo': ("ENV='PointCircle'", 3e5)}


def train(recipe: str, steps: float, seeds: int, folder: pathlib.Path, vmap: bool):
  bindings = [TASKS[recipe][0], f'STEPS={steps}']
  return acmelike.sweep(
    f'gin/{recipe}.gin', folder, seeds=seeds, gin_bindings=bindings, vmap=vmap
  )


def first_loss(run: dict) -> float:
  lines = pathlib.Path(run['run_dir'], 'metrics.jsonl').read_text().splitlines()
  name = 'learner/value_loss'
  return next(row[name] for row in map(json.loads, lines) if name in row)


def compare(recipe: str, seeds: int, folder: pathlib.Path) -> None:
  steps = TASKS[recipe][1]
  apart = train(recipe, steps, seeds, folder / 'apart', vmap=False)
  together = train(recipe, steps, seeds, folder / 'together', vmap=True)
  ours, lone = (
    np.array([run['summary']['eval/return'] for run in x]) for x in (together, apart)
  )
  low, high = stats.ttest_rel(ours, lone).confidence_interval()
  losses = [[first_loss(run) for run in x] for x in (together, apart)]
  shutil.rmtree(folder / 'resumed', ignore_errors=True)
  shutil.copytree(folder / 'together', folder / 'resumed')
  resumed = train(recipe, 1.2 * steps, seeds, folder / 'resumed', vmap=False)
  logs = (pathlib.Path(run['run_dir'], 'log.txt').read_text() for run in resumed)
  went_on = [
    'Resuming' in log and run.get('summary', {}).get('steps', 0) > steps
    for run, log in zip(resumed, logs, strict=True)
  ]
  line(
    recipe,
    *(f'{x.mean():.4g} ± {x.std(ddof=1):.2g}' for x in (lone, ours)),
    f'{low:.2g} to {high:.2g}',
    f'{np.abs(np.divide(*losses) - 1).max():.0e}',
    f'{sum(went_on)} of {seeds}',
  )


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('--seeds', type=int, default=16, metavar='N')
  parser.add_argument('--folder', type=pathlib.Path, default='runs/many_seeds')
  flags = parser.parse_args()
  names = 'separate', 'vmapped', 'difference', "first loss's gap", 'resume alone'
  line('recipe', *names, is_header=True)
  for recipe in TASKS:
    compare(recipe, flags.seeds, flags.folder / recipe)


if __name__ == '__main__':
  main()
