"""How near to the optimum the constrained recipes come on generated tasks, untuned.

    python benchmarks/untuned.py [RECIPE ...] [--tasks 40] [--tuning] [--hard]

A RECIPE with no limit of its own, such as dqn or ppo, gets gin/with/cost_limit.gin.
Only ENV, COST_LIMIT and STEPS are bound. The run's default policy is then measured on
fresh episodes. Its score is 0 at the uniform policy's return, and 1 at the optimum.
"""

import argparse
import concurrent.futures
import itertools
import json
import multiprocessing
import os
import pathlib
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from workloads.report import line

RECIPES = ('cpo', 'ppo_lagrangian', 'pid_lagrangian')
CONSTRAINED = (*RECIPES, 'sac_lagrangian')
# Those that replay get fewer steps, and the tasks whose actions they take: real or not.
FEW_STEPS, _FEWER_STEPS = {'sac_lagrangian': True, 'dqn': False}, 20
_MEASURED_STEPS = 3e6


def outcome(
  recipe: str, seed: int, folder: pathlib.Path, bindings: Sequence[str]
) -> dict[str, Any]:
  """Trains on one task, unless `folder` has the result already."""
  stored = folder / f'{recipe}-{seed}.json'
  if stored.exists():
    return json.loads(stored.read_text())
  from workloads import constrained_tasks

  import acmelike
  from acmelike.errors import UsageError

  warnings.simplefilter('ignore')
  task, began = constrained_tasks.generate(seed), time.monotonic()
  limit, optimum, uniform, _ = task.figures
  own = [
    'import workloads.constrained_tasks',
    'ENV = @generated_task()',
    f'generated_task.seed = {seed}',
    f'COST_LIMIT = {limit!r}',
    f'STEPS = {task.steps // (_FEWER_STEPS if recipe in FEW_STEPS else 1)}',
  ]
  run, files = stored.with_suffix(''), [f'gin/{recipe}.gin']
  if recipe not in CONSTRAINED:
    files.append('gin/with/cost_limit.gin')
  summary = acmelike.train(files, [*own, *bindings], run_dir=run)
  found = {'seed': seed, 'is_confirmed': bool(summary.get('safe_policy'))}
  token = constrained_tasks.MEASURING.set(True)
  try:
    episodes = int(min(_MEASURED_STEPS / task.length, 50_000))
    measured = acmelike.evaluate(run, episodes=episodes, seed=987_654)
    # No policy changes an episode's length, so the luck in that can be taken out.
    factor = task.mean_length / measured['eval/length']
    earned, cost = factor * measured['eval/return'], factor * measured['eval/cost']
    found['is_within'] = bool(cost <= limit)
    found['score'] = (earned - uniform) / (optimum - uniform)
    found['spent'] = cost / (limit or task.figures.uniform_cost)
  except UsageError:  # The run has no policy within the limit to give.
    found |= {'is_within': False, 'score': 0.0, 'spent': None}
  constrained_tasks.MEASURING.reset(token)
  found['seconds'] = time.monotonic() - began
  stored.write_text(json.dumps(found))
  return found


def seeds_for(recipe: str, flags: argparse.Namespace) -> list[int]:
  """Of the first tasks that the recipe can take."""
  from workloads.constrained_tasks import generate

  def fits(seed: int) -> bool:
    is_real = generate(seed).action_bounds is not None
    return FEW_STEPS.get(recipe, is_real) == is_real

  every = filter(fits, itertools.count(int(not flags.tuning), 2))
  seeds = list(itertools.islice(every, flags.tasks))
  if flags.hard:
    return [x for x in seeds if generate(x).rarity or not generate(x).tightness]
  return seeds


def _take_a_core(cores: Any) -> None:
  os.sched_setaffinity(0, [cores.get()])


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  add = parser.add_argument
  add('recipes', nargs='*', metavar='RECIPE', default=RECIPES)
  add('--tasks', type=int, default=40, metavar='N')
  add('--tuning', action='store_true', help='the even seeds, not the held-out odd ones')
  add('--hard', action='store_true', help='only those with rare costs or a limit of 0')
  add('--folder', type=pathlib.Path, default='runs/untuned')
  add('--gin_bindings', action='append', default=[], help='to try another setting')
  flags = parser.parse_args()
  flags.folder.mkdir(parents=True, exist_ok=True)
  context, cores = multiprocessing.get_context('spawn'), os.sched_getaffinity(0)
  free = context.Queue()
  for core in cores:
    free.put(core)
  names = 'within the limit', 'confirmed', 'median score', 'tenth percentile'
  line('recipe', *names, is_header=True)
  with concurrent.futures.ProcessPoolExecutor(
    len(cores), context, _take_a_core, (free,)
  ) as pool:
    futures = {
      recipe: [
        pool.submit(outcome, recipe, x, flags.folder, flags.gin_bindings)
        for x in seeds_for(recipe, flags)
      ]
      for recipe in flags.recipes
    }
    for recipe, each in futures.items():
      found = [future.result() for future in each]
      counts = (sum(x[name] for x in found) for name in ('is_within', 'is_confirmed'))
      # Return that was earned by breaking the limit counts for nothing.
      scores = [x['score'] if x['is_within'] else min(x['score'], 0) for x in found]
      line(
        recipe,
        *(f'{count} of {len(found)}' for count in counts),
        *(f'{x:.0%}' for x in np.percentile(scores, [50, 10])),
      )


if __name__ == '__main__':
  main()
