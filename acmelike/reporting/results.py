"""The numbers of a report, as plain JSON."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from acmelike.reporting import statistics
from acmelike.reporting.cells import COST, SAME_BUDGET, Cell
from acmelike.reporting.grouping import Group
from acmelike.reporting.notes import Notes, listed, printable

_LOWER_IS_BETTER = re.compile(r'(\b|_)(cost|loss|error|over_limit|seconds)(\b|_)')

_Table = dict[Group, dict[str, Cell]]  # The inner keys are tasks.


def summarize(
  groups: Sequence[Group], cells: Sequence[Cell], metric: str, notes: Notes
) -> dict[str, Any]:
  table = {g: {cell.task: cell for cell in cells if cell.group is g} for g in groups}
  table = {group: own for group, own in table.items() if own}
  higher_is_better = not _LOWER_IS_BETTER.search(metric)
  ranges = _ranges(_tasks_to_pool(table, notes), cells, metric)
  return {
    'metric': metric,
    'higher_is_better': higher_is_better,
    'tasks': list(dict.fromkeys(cell.task for cell in cells)),
    'pooled_tasks': {
      task: list(ends) if ends else None for task, ends in ranges.items()
    },
    'groups': [
      {
        'label': group.label,
        'settings': group.settings,
        'tasks': {task: _of_cell(cell, metric) for task, cell in own.items()},
        'pooled': _pooled(own, ranges, metric),
      }
      for group, own in table.items()
    ],
    'comparisons': _comparisons(table, metric, 1 if higher_is_better else -1),
  }


def _of_cell(cell: Cell, metric: str) -> dict[str, Any]:
  scores, costs = cell.scores(metric), cell.values(COST)
  limit = None if costs is None else cell.runs[0].cost_limit
  over = None if costs is None or limit is None else int(np.sum(costs > limit))
  return {
    'unit': cell.unit,
    'at': round(cell.at),
    'iqm': statistics.estimate(statistics.interquartile_mean, [scores]),
    'mean': statistics.estimate(statistics.mean, [scores]),
    # Not trimmed: that would hide the very seeds that break the limit.
    'cost': None if costs is None else statistics.estimate(statistics.mean, [costs]),
    'cost_limit': limit,
    'seeds_over_limit': over,
    'runs': [
      {
        'path': printable(run.path),
        'seed': run.seed,
        'finished': run.finished,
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


def _ranges(
  tasks: Sequence[str], cells: Sequence[Cell], metric: str
) -> dict[str, tuple[float, float] | None]:
  """For each task, the values that become 0 and 1; None if it is normalised already."""
  cells = [cell for cell in cells if cell.task in tasks]
  rows = (row for cell in cells for run in cell.runs for row in run.rows)
  scales = {row.get('eval/score_scale') for row in rows}
  if metric == 'eval/score' and len(scales - {None}) == 1:
    return dict.fromkeys(tasks)
  seen: dict[str, list[float]] = {task: [] for task in tasks}
  for cell in cells:
    for run in cell.runs:
      positions, values = run.curve(metric, cell.unit)
      seen[cell.task] += values[positions <= cell.at].tolist()
  return {task: (min(values), max(values)) for task, values in seen.items()}


def _pooled(
  cells: dict[str, Cell], ranges: dict[str, tuple[float, float] | None], metric: str
) -> statistics.Estimate | None:
  if not ranges or not ranges.keys() <= cells.keys():
    return None
  strata = []
  for task, ends in ranges.items():
    low, high = ends or (0, 1)
    strata.append((cells[task].scores(metric) - low) / (high - low or 1))
  return statistics.estimate(statistics.interquartile_mean, strata)


def _are_level(first: Cell, second: Cell) -> bool:
  """Budgets are the user's choice, but how far a run has got is chance."""
  behind, ahead = sorted((first, second), key=lambda cell: cell.at)
  return behind.at >= SAME_BUDGET * ahead.at or all(run.finished for run in behind.runs)


def _comparisons(table: _Table, metric: str, sign: int) -> list[dict[str, Any]]:
  """Each pair of groups that share a task, with the likelier winner first."""
  scores = {
    group.label: {task: sign * cell.scores(metric) for task, cell in own.items()}
    for group, own in table.items()
  }
  cells = {group.label: own for group, own in table.items()}
  comparisons = []
  for pair in itertools.combinations(scores, 2):
    first, second = (cells[label] for label in pair)
    if tasks := [x for x in first if x in second and _are_level(first[x], second[x])]:
      ours, theirs = ([scores[label][task] for task in tasks] for label in pair)
      chance = statistics.probability_of_improvement(ours, theirs)
      if chance['value'] < 0.5:
        pair, chance = pair[::-1], statistics.probability_of_improvement(theirs, ours)
      comparisons.append(
        {'group': pair[0], 'against': pair[1], 'tasks': tasks, 'probability': chance}
      )
  order = list(scores).index
  return sorted(comparisons, key=lambda c: (order(c['group']), order(c['against'])))
