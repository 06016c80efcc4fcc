"""Return against cost, along the limits that each recipe was trained under."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from acmelike.core import costs
from acmelike.core.costs import Limits
from acmelike.evaluation.bootstrap import mean
from acmelike.reporting import handed_over, labels
from acmelike.reporting.cells import Cell, worst_values
from acmelike.reporting.handed_over import OVER, Measured
from acmelike.reporting.notes import Notes, printable
from acmelike.reporting.runs import Run
from acmelike.reporting.statistics import interquartile_mean

# The return and the cost of episodes, or else what stands for them by logs alone.
_METRICS = {'eval/return': 'eval/cost', 'eval/policy_value': 'eval/policy_episode_cost'}

Point = dict[str, Any]


def make_frontiers(cells: Sequence[Cell], notes: Notes) -> list[dict[str, Any]]:
  """One for each recipe, on each task where some recipe has several limits."""
  frontiers = []
  for task in dict.fromkeys(cell.task for cell in cells):
    own = [cell for cell in cells if cell.task == task]
    recipes = _by_recipe(own)
    if all(len(members) < 2 for members in recipes.values()):
      continue
    runs = [run for cell in own for run in cell.runs]
    worst = worst_values(runs, sorted(set().union(*(run.metrics for run in runs))))
    if not (gain := next((name for name in _METRICS if name in worst), None)):
      continue
    for recipe, members in recipes.items():
      points = [x for cell in members if (x := _point(cell, gain, worst, notes))]
      if points:
        frontiers.append(
          {'task': task, 'recipe': recipe, 'metric': gain, 'points': points}
        )
  return frontiers


def _limits(cell: Cell) -> Limits | None:
  return cell.runs[0].settings.cost_limits


def _by_recipe(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
  """Cells that differ only in their cost limit; or, if none do, only in their risk."""
  for varied in (('.cost_limit',), ('.cost_limit', '.risk')):
    members = collections.defaultdict(list)
    for cell in cells:
      settings = cell.runs[0].settings
      names = {settings.macros.get(x, x) for x in settings.values if x.endswith(varied)}
      rest = [(k, x) for k, x in cell.group.settings.items() if k not in names]
      members[settings.learner, tuple(rest)].append(cell)
    if len(members) < len(cells):
      break
  named = labels.label([dict(key[1]) for key in members], [key[0] for key in members])
  return {
    name: sorted(own, key=_tightness)
    for name, own in zip(named, members.values(), strict=True)
  }


def _tightness(cell: Cell) -> list[float]:
  limits = _limits(cell)
  return [*limits.array().tolist(), limits.risk or 1] if limits else [np.inf]


def _point(
  cell: Cell, gain: str, worst: dict[str, float], notes: Notes
) -> Point | None:
  limits, cost = _limits(cell), _METRICS[gain]
  metrics = set().union(*(run.metrics for run in cell.runs))
  allowed: dict[str, Any] = {
    x: None for x in sorted(metrics) if f'{x}/'.startswith(f'{cost}/')
  }
  if limits:
    limited = cost if limits.risk is None else f'eval/{limits.statistic}'
    allowed |= {limited + suffix: x for suffix, x in limits.allowed().items()}
  seeds = [_seed(run, cell, [gain, *allowed], worst, notes) for run in cell.runs]
  if not allowed or None in seeds:
    if limits:
      notes.warn(f'{cell.group.label} is not on the cost frontier: a seed has no cost.')
    return None
  found = [seed for seed in seeds if seed]
  values = {
    name: np.array([x.figures[name] for x in found]) for name in (gain, *allowed)
  }
  return {
    'group': cell.group.label,
    **({'cost_limit': None} if limits is None else limits.description()),
    'limit_in_words': _in_words(limits),
    'return': cell.estimate(interquartile_mean, values[gain]),
    'costs': {
      name: {'mean': cell.estimate(mean, values[name]), 'limit': most}
      for name, most in allowed.items()
    },
    'over_limit': any(
      x is not None and values[k].mean() > x for k, x in allowed.items()
    ),
    'seeds_confirmed': sum(seed.safety == 'confirmed' for seed in found),
    'seeds_over_limit': sum(seed.safety == OVER for seed in found),
    'runs': [
      {'path': printable(run.path), 'seed': run.seed, 'finished': run.finished}
      | {'safety': seed.safety, **seed.figures}
      for run, seed in zip(cell.runs, found, strict=True)
    ],
  }


def _seed(
  run: Run, cell: Cell, names: list[str], worst: dict[str, float], notes: Notes
) -> Measured | None:
  """One that failed is the worst, as elsewhere, and counts as over its limit."""
  if run not in cell.scored:
    figures = {name: worst[name] for name in names if name in worst}
    return (
      Measured(figures, OVER if _limits(cell) else None)
      if len(figures) == len(names)
      else None
    )
  curves = {name: run.curve(name, cell.unit)[1] for name in names}
  if not all(map(len, curves.values())):
    return None
  return handed_over.measured(run, {k: float(x[-1]) for k, x in curves.items()}, notes)


def _in_words(limits: Limits | None) -> str:
  if limits is None:
    return 'none'
  risk = '' if limits.risk is None else f', risk {limits.risk:g}'
  return costs.in_words(limits.values, 'g') + risk
