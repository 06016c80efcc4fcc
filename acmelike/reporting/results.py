"""The numbers of a report, as plain JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from acmelike.evaluation import bootstrap
from acmelike.reporting import comparisons, statistics
from acmelike.reporting.cells import COST, Cell, is_higher_better
from acmelike.reporting.grouping import Group
from acmelike.reporting.notes import Notes, listed, printable

_Table = dict[Group, dict[str, Cell]]  # The inner keys are tasks.
# For each task, the values that become 0 and 1; None if it is normalised already.
_Ranges = dict[str, list[float] | None]


def summarize(
  groups: Sequence[Group], cells: Sequence[Cell], metric: str, notes: Notes
) -> dict[str, Any]:
  table = {g: {cell.task: cell for cell in cells if cell.group is g} for g in groups}
  table = {group: own for group, own in table.items() if own}
  ranges = _ranges(_tasks_to_pool(table, notes), cells, metric)
  by_label = {group.label: own for group, own in table.items()}
  return {
    'metric': metric,
    'higher_is_better': is_higher_better(metric),
    'tasks': list(dict.fromkeys(cell.task for cell in cells)),
    'pooled_tasks': ranges,
    'groups': [
      {
        'label': group.label,
        'settings': group.settings,
        'tasks': {task: _of_cell(cell, metric) for task, cell in own.items()},
        'pooled': _pooled(own, ranges, metric),
      }
      for group, own in table.items()
    ],
    'comparisons': comparisons.compare(by_label, metric),
  }


def _of_cell(cell: Cell, metric: str) -> dict[str, Any]:
  scores, constraints = cell.scores(metric), cell.constraints
  costs, limit = constraints.get(COST, (None, None))
  is_over = [x > most for x, most in constraints.values() if most is not None]
  over = int(np.any(is_over, axis=0).sum()) if is_over else None
  return {
    'unit': cell.unit,
    'at': round(cell.at),
    'diverged': len(cell.diverged),
    'unscored': len(cell.unscored),
    'iqm': cell.estimate(statistics.interquartile_mean, scores),
    'mean': cell.estimate(bootstrap.mean, scores),
    # Not trimmed: that would hide the very seeds that break the limit.
    'cost': None if costs is None else cell.estimate(bootstrap.mean, costs),
    'cost_limit': limit,
    'seeds_over_limit': over,
    'constraints': {
      name: {
        'mean': cell.estimate(bootstrap.mean, x),
        'limit': most,
        'runs': x.tolist(),
      }
      for name, (x, most) in constraints.items()
    },
    'runs': [
      {
        'path': printable(run.path),
        'seed': run.seed,
        'finished': run.finished,
        'diverged': run in cell.diverged,
        'diverged_later': run.divergence is not None and run not in cell.diverged,
        'unscored': run in cell.unscored,
        'value': float(scores[i]),
        'cost': None if costs is None else float(costs[i]),
      }
      for i, run in enumerate(cell.runs)
    ],
  }


def _tasks_to_pool(table: _Table, notes: Notes) -> list[str]:
  """Pooled scores compare only over the same tasks. Picks those that use most cells."""
  held = [set(own) for own in table.values()]
  every = set().union(*held)
  if len(every) < 2:
    return []

  def merit(tasks: set[str]) -> tuple[bool, int]:
    holders = sum(tasks <= own for own in held)
    return holders > 1, holders * len(tasks)

  candidates = [s for s in [*held, set.intersection(*held)] if len(s) > 1]
  tasks = max(candidates, key=merit, default=set())
  if tasks:
    left_out = [g.label for g, own in table.items() if not tasks <= own.keys()]
    if left_out := [*left_out, *sorted(every - tasks)]:
      notes.warn(f'Not every group ran every task. Not pooled: {listed(left_out)}.')
  for group, own in table.items():
    if tasks <= own.keys() and len({len(own[task].runs) for task in tasks}) > 1:
      notes.warn(f'{group.label}: tasks with more seeds weigh more in its pooled IQM.')
  return sorted(tasks)


def _ranges(tasks: Sequence[str], cells: Sequence[Cell], metric: str) -> _Ranges:
  cells = [cell for cell in cells if cell.task in tasks]
  rows = (row for cell in cells for run in cell.runs for row in run.rows)
  scales = {row.get('eval/score_scale') for row in rows}
  if metric == 'eval/score' and len(scales - {None}) == 1:
    return dict.fromkeys(tasks)
  seen: dict[str, list[float]] = {task: [] for task in tasks}
  for cell in cells:
    seen[cell.task] += cell.scores(metric).tolist()
    for run in cell.runs:
      positions, values = run.curve(metric, cell.unit)
      seen[cell.task] += values[positions <= cell.at].tolist()
  return {task: [min(values), max(values)] for task, values in seen.items()}


def _pooled(
  cells: dict[str, Cell], ranges: _Ranges, metric: str
) -> statistics.Estimate | None:
  if not ranges or not ranges.keys() <= cells.keys():
    return None
  strata = []
  for task, ends in ranges.items():
    low, high = ends or (0, 1)
    strata.append((cells[task].scores(metric) - low) / (high - low or 1))
  all_scored = not any(cells[task].unscored for task in ranges)
  return statistics.estimate(statistics.interquartile_mean, strata, all_scored)
