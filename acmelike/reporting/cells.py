"""A cell is one group's seeds on one task, all read at one point of training."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from acmelike.evaluation.bootstrap import Statistic, mean
from acmelike.reporting import statistics
from acmelike.reporting.grouping import Group
from acmelike.reporting.labels import natural_order
from acmelike.reporting.notes import Notes
from acmelike.reporting.runs import Run
from acmelike.reporting.statistics import Estimate

COST = 'eval/cost'
SAME_BUDGET = 0.95  # Rounding to whole iterations leaves small differences.
_MAX_CURVE_POINTS = 101
_LOWER_IS_BETTER = re.compile(r'(\b|_)(cost|cvar|loss|error|over_limit|seconds)(\b|_)')


class Point(Estimate):
  lowest_seed: float
  highest_seed: float


Curve = dict[float, Point]  # By steps or updates.
Curves = Mapping[tuple[str, str, str], Curve]  # By label, task and metric.


def cost_metrics(runs: Sequence[Run]) -> list[str]:
  names = {name for run in runs for row in run.rows for name in row}
  costs = {name for name in names if f'{name}/'.startswith(f'{COST}/')}
  return sorted(costs.union(*(run.limits.keys() & names for run in runs)))


def is_higher_better(metric: str) -> bool:
  return not _LOWER_IS_BETTER.search(metric)


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
  """A seed without a score counts as the worst, since leaving it out would flatter.

  Attributes:
    runs: one for each seed.
    diverged: those of them that did.
    unscored: the others with no score at `at`: stopped, crashed or still running.
    unit: 'steps' or 'updates'; the same for all the cells of a task.
    worst: by metric, the worst value that any run had on the task at any time.
  """

  group: Group
  task: str
  runs: list[Run]
  diverged: list[Run]
  unscored: list[Run]
  unit: str
  at: float
  worst: Mapping[str, float]

  @property
  def scored(self) -> list[Run]:
    return [run for run in self.runs if run not in (*self.diverged, *self.unscored)]

  @property
  def constraints(self) -> dict[str, tuple[np.ndarray, float | None]]:
    """For each cost and each limited metric, the runs' values, and any limit."""
    found = {name: self.values(name) for name in cost_metrics(self.runs)}
    limits = self.runs[0].limits
    return {k: (x, limits.get(k)) for k, x in found.items() if x is not None}

  def values(self, metric: str) -> np.ndarray | None:
    """Each run's last value up to `at`; None if a scored run has none."""
    last: dict[Run, float | None] = dict.fromkeys(self.runs, self.worst.get(metric))
    for run in self.scored:
      positions, values = run.curve(metric, self.unit)
      so_far = values[positions <= self.at]
      last[run] = so_far[-1] if len(so_far) else None
    return None if None in last.values() else np.array(list(last.values()))

  def scores(self, metric: str) -> np.ndarray:
    """The values of the metric that the cell was made for."""
    values = self.values(metric)
    assert values is not None
    return values

  def estimate(self, statistic: Statistic, values: np.ndarray) -> Estimate:
    """A divergence is a result, but an unscored seed's is not known."""
    return statistics.estimate(statistic, [values], not self.unscored)

  def curve(self, metric: str, statistic: Statistic) -> Curve:
    """Every point has every seed: one that failed is the worst after its last value."""
    if self.values(metric) is None:
      return {}
    curves = {run: run.curve(metric, self.unit) for run in self.runs}
    grid = np.unique(np.concatenate([[self.at], *(x for x, _ in curves.values())]))
    start = max((curves[run][0][0] for run in self.scored), default=0)
    end = min([self.at, *(curves[x][0][-1] for x in self.scored if not x.stopped)])
    grid = grid[(start <= grid) & (grid <= end)]
    if len(grid) > _MAX_CURVE_POINTS:
      grid = grid[np.linspace(0, len(grid) - 1, _MAX_CURVE_POINTS).round().astype(int)]
    table = np.full((len(grid), len(self.runs)), self.worst[metric])
    for column, (run, (positions, values)) in enumerate(curves.items()):
      if len(positions):
        is_alive = (grid <= positions[-1]) & ((grid < self.at) | (run in self.scored))
        is_alive |= run.stopped and run in self.scored  # It keeps its last value.
        table[is_alive, column] = np.interp(grid[is_alive], positions, values)
    return {
      float(position): Point(
        **self.estimate(statistic, values),
        lowest_seed=float(values.min()),
        highest_seed=float(values.max()),
      )
      for position, values in zip(grid, table, strict=True)
    }


def make_cells(
  groups: Sequence[Group],
  task_of: Mapping[Run, str],
  metric: str,
  at: float | None,
  notes: Notes,
) -> list[Cell]:
  """By task, and within a task in the order of the groups."""
  cells = []
  for task in sorted(set(task_of.values()), key=natural_order):
    on_task = [run for run in task_of if task_of[run] == task]
    unit = 'updates' if any(run.counts_updates for run in on_task) else 'steps'
    worst = worst_values(on_task, [metric, *cost_metrics(on_task)])
    if at and (first := _first_trained(on_task, metric, unit)) > at:
      # Or only the runs that had diverged by then would be listed.
      for run in on_task:
        notes.skip(
          run.path,
          f'--at={at:.0f} is too early: on {task}, the first {metric} after training '
          f'began is at {first:,.0f} {unit}.',
        )
      continue
    for group in groups:
      runs = [run for run in group.runs if task_of[run] == task]
      for run in [x for x in runs if x.finished and _falls_short(x, unit, at)]:
        notes.skip(run.path, _why_unscored(run, metric, unit, at))
        runs.remove(run)  # It was never meant to get as far as `at`.
      runs = _one_for_each_seed(runs, unit, notes)
      diverged = [run for run in runs if run.has_diverged_by(at, unit)]
      alive = [run for run in runs if run not in diverged]
      ends = _ends(alive, metric, unit, at)
      scored = list(ends) if at else _finished_if_most(list(ends), runs)
      if scored:
        end = _common_end(scored, metric, unit, ends)
      elif diverged and metric in worst and not any(run.has_ended for run in alive):
        end = at or max(run.record.steps for run in runs)
      else:
        for run in runs:
          notes.skip(run.path, _why_unscored(run, metric, unit, at))
        if diverged:
          notes.warn(
            f'{group.label} on {task}: {len(diverged)} of {len(runs)} seeds diverged, '
            f'and none has a score.'
          )
        continue
      unscored = [run for run in alive if run not in scored]
      cells.append(Cell(group, task, runs, diverged, unscored, unit, end, worst))
  return cells


def learning_curves(cells: Sequence[Cell], metric: str) -> Curves:
  return {
    (cell.group.label, cell.task, name): cell.curve(name, statistic)
    for cell in cells
    for name, statistic in (
      {metric: statistics.interquartile_mean} | dict.fromkeys(cell.constraints, mean)
    ).items()
  }


def _first_trained(runs: Sequence[Run], metric: str, unit: str) -> float:
  """Where any run first has a value, after the start; 0 if none has."""
  return min((x for run in runs for x in run.curve(metric, unit)[0] if x), default=0)


def worst_values(runs: Sequence[Run], metrics: Sequence[str]) -> dict[str, float]:
  worst = {}
  for metric in metrics:
    if values := [row[metric] for run in runs for row in run.rows if metric in row]:
      worst[metric] = float(min(values) if is_higher_better(metric) else max(values))
  return worst


def _falls_short(run: Run, unit: str, at: float | None) -> bool:
  # A budget is rounded down to whole iterations.
  return bool(
    at and run.reached(unit) < at and not (run.finished and at <= run.record.steps)
  )


def _why_unscored(run: Run, metric: str, unit: str, at: float | None) -> str:
  if run.has_diverged_by(at, unit):
    return f'It diverged, and there is no {metric} to score it by.'
  if _falls_short(run, unit, at):
    return f'It has {run.reached(unit):,.0f} {unit}, not {at:,.0f}.'
  return f'It has no {metric} from after training began' + (
    f' up to {at:,.0f} {unit}.' if at else '.'
  )


def _ends(
  runs: Sequence[Run], metric: str, unit: str, at: float | None
) -> dict[Run, float]:
  """For each run that can be scored, where its last value up to `at` is."""
  ends = {}
  for run in runs:
    positions, _ = run.curve(metric, unit)
    if at:
      positions = positions[positions <= at]
    if positions.any() and not _falls_short(run, unit, at):
      ends[run] = float(positions[-1])
  return ends


def _one_for_each_seed(runs: Sequence[Run], unit: str, notes: Notes) -> list[Run]:
  """Of a seed that ran twice, the longer run; but a second try undoes no divergence."""

  def precedence(run: Run) -> tuple[int, bool, float, bool]:
    return run.seed, run.divergence is None, -run.reached(unit), not run.finished

  by_seed: dict[int, Run] = {}
  for run in sorted(runs, key=precedence):
    if (kept := by_seed.setdefault(run.seed, run)) is not run:
      notes.skip(run.path, f'It has the settings and the seed of {kept.path}.')
      if run.finished and _last_scores(run) != _last_scores(kept):
        notes.warn(
          f'{run.path} is left out as a repeat, but its results differ. To compare '
          'folders, name each, and give --by_folder.'
        )
  return list(by_seed.values())


def _last_scores(run: Run) -> dict[str, float]:
  last = run.rows[-1] if run.rows else {}
  return {name: x for name, x in last.items() if name.startswith('eval/')}


def _finished_if_most(candidates: list[Run], runs: Sequence[Run]) -> list[Run]:
  """Or one seed that stopped early would hide how the group ends."""
  finished = [run for run in candidates if run.finished]
  ended = sum(run.has_ended for run in runs)
  return finished if finished and ended >= max(2, len(runs) / 2) else candidates


def _common_end(
  runs: Sequence[Run], metric: str, unit: str, ends: Mapping[Run, float]
) -> float:
  """The earliest of the ends; later only if a run has no value at all by then.

  A run that a callback stopped has its result, and holds no other back.
  """
  starts = [float(run.curve(metric, unit)[0][0]) for run in runs]
  latest = max(ends[run] for run in runs)
  return max(min(latest if run.stopped else ends[run] for run in runs), *starts)
