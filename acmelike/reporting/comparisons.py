"""Which of two groups is likelier to give the better run."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from acmelike.reporting.cells import SAME_BUDGET, Cell, is_higher_better
from acmelike.reporting.statistics import probability_of_improvement

_EARNED_UNDER_A_LIMIT = re.compile(r'(\b|_)(return|score)(\b|_)')


def compare(
  cells: Mapping[str, Mapping[str, Cell]], metric: str
) -> list[dict[str, Any]]:
  """Of cells by label and task: each pair with a task in common, winner first."""
  comparisons = []
  for pair in itertools.combinations(cells, 2):
    first, second = (cells[label] for label in pair)
    if tasks := [x for x in first if x in second and _are_level(first[x], second[x])]:
      ranks = [_ranks(first[task], second[task], metric) for task in tasks]
      ours, theirs = zip(*ranks, strict=True)
      all_scored = not any(x[task].unscored for x in (first, second) for task in tasks)
      found = probability_of_improvement(ours, theirs, all_scored)
      if found['value'] < 0.5:
        pair, found = pair[::-1], probability_of_improvement(theirs, ours, all_scored)
      comparisons.append(
        {'group': pair[0], 'against': pair[1], 'tasks': tasks, 'probability': found}
      )
  order = list(cells).index
  return sorted(comparisons, key=lambda c: (order(c['group']), order(c['against'])))


def _are_level(first: Cell, second: Cell) -> bool:
  """Budgets are the user's choice, but how far a run has got is luck."""
  if not (first.scored and second.scored):  # Failure is final, however far one got.
    return True
  behind, ahead = sorted((first, second), key=lambda cell: cell.at)
  is_final = all(run.has_ended for run in behind.scored)
  return behind.at >= SAME_BUDGET * ahead.at or is_final


def _ranks(first: Cell, second: Cell, metric: str) -> list[np.ndarray]:
  """The ranks of each one's runs among both's, from the worst up."""
  merits = [_merits(first, second, metric), _merits(second, first, metric)]
  order = sorted({*merits[0], *merits[1]})
  return [np.array([order.index(merit) for merit in own]) for own in merits]


def _merits(cell: Cell, rival: Cell, metric: str) -> list[tuple[float, ...]]:
  """Having a score comes first, then keeping to the limit, and then the score."""
  scores = cell.scores(metric) * (1 if is_higher_better(metric) else -1)
  limits, excess = cell.runs[0].limits or rival.runs[0].limits, np.zeros(len(scores))
  for name, limit in limits.items() if _EARNED_UNDER_A_LIMIT.search(metric) else ():
    if (costs := cell.values(name)) is not None:
      excess += np.maximum(costs - limit, 0) / (
        limit if len(limits) > 1 and limit else 1
      )
  scored = cell.scored
  return [
    (1, -over, score) if run in scored else (0,)
    for run, over, score in zip(cell.runs, excess, scores, strict=True)
  ]
