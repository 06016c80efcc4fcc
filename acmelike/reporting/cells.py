"""A cell is one group's seeds on one task, all read at one point of training."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from acmelike.reporting import statistics
from acmelike.reporting.grouping import Group
from acmelike.reporting.labels import natural_order
from acmelike.reporting.notes import Notes
from acmelike.reporting.runs import Run
from acmelike.reporting.statistics import Estimate

COST = 'eval/cost'
SAME_BUDGET = 0.95  # Rounding to whole iterations leaves small differences.
_MAX_CURVE_POINTS = 101

Curve = dict[float, Estimate]  # By steps or updates.


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
  group: Group
  task: str
  runs: list[Run]  # One for each seed.
  unit: str  # 'steps' or 'updates'; the same for all the cells of a task.
  at: float

  def values(self, metric: str) -> np.ndarray | None:
    """Each run's last value up to `at`; None if a run has none."""
    curves = (run.curve(metric, self.unit) for run in self.runs)
    so_far = [values[positions <= self.at] for positions, values in curves]
    return np.array([v[-1] for v in so_far]) if all(map(len, so_far)) else None

  def scores(self, metric: str) -> np.ndarray:
    """The values of the metric that the cell was made for."""
    values = self.values(metric)
    assert values is not None
    return values

  def curve(self, metric: str, statistic: statistics.Statistic) -> Curve:
    """Over the stretch that all runs cover, so that every point has every seed."""
    if self.values(metric) is None:
      return {}
    curves = [run.curve(metric, self.unit) for run in self.runs]
    grid = np.unique(np.concatenate([positions for positions, _ in curves]))
    start = max(positions[0] for positions, _ in curves)
    end = min(self.at, *(positions[-1] for positions, _ in curves))
    grid = grid[(start <= grid) & (grid <= end)]
    if len(grid) > _MAX_CURVE_POINTS:
      grid = grid[np.linspace(0, len(grid) - 1, _MAX_CURVE_POINTS).round().astype(int)]
    table = np.stack([np.interp(grid, *curve) for curve in curves], axis=-1)
    return {
      float(position): statistics.estimate(statistic, [values])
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
    in_updates = any(run.counts_updates for run in task_of if task_of[run] == task)
    unit = 'updates' if in_updates else 'steps'
    for group in groups:
      runs = [run for run in group.runs if task_of[run] == task]
      ends = _ends(runs, metric, unit, at, notes)
      seeds = {run.seed for run in runs}
      runs = _one_for_each_seed(ends, notes)
      runs = runs if at else _finished_if_most(runs, notes)
      if runs and len(runs) < len(seeds):
        notes.warn(
          f'{group.label} on {task}: {len(seeds) - len(runs)} of {len(seeds)} seeds '
          'are left out. If they diverged, the rest make it look better than it is.'
        )
      if runs:
        cells.append(
          Cell(group, task, runs, unit, _common_end(runs, metric, unit, ends))
        )
  return cells


def _ends(
  runs: Sequence[Run], metric: str, unit: str, at: float | None, notes: Notes
) -> dict[Run, float]:
  """For each run that can be scored, where its last value up to `at` is."""
  ends = {}
  for run in runs:
    positions, _ = run.curve(metric, unit)
    reached = run.rows[-1][unit]
    # A budget is rounded down to whole iterations.
    has_spent = run.finished and at and at <= run.record.steps
    if at:
      positions = positions[positions <= at]
    if at and reached < at and not has_spent:
      notes.skip(run.path, f'It has {reached:,.0f} {unit}, not {at:,.0f}.')
    elif not positions.any():
      notes.skip(run.path, f'It has no {metric} from after training began.')
    else:
      ends[run] = float(positions[-1])
  return ends


def _one_for_each_seed(ends: Mapping[Run, float], notes: Notes) -> list[Run]:
  """A seed that ran twice gave the same run twice, so only the longer one counts."""
  by_seed: dict[int, Run] = {}
  for run in sorted(ends, key=lambda run: (run.seed, -ends[run], not run.finished)):
    if (kept := by_seed.setdefault(run.seed, run)) is not run:
      notes.skip(run.path, f'It has the settings and the seed of {kept.path}.')
      if run.finished and _last_scores(run) != _last_scores(kept):
        notes.warn(
          f'{run.path} is left out as a repeat, but its results differ. To compare '
          'folders, name each, and give --by_folder.'
        )
  return list(by_seed.values())


def _last_scores(run: Run) -> dict[str, float]:
  return {name: x for name, x in run.rows[-1].items() if name.startswith('eval/')}


def _finished_if_most(runs: list[Run], notes: Notes) -> list[Run]:
  """Or a seed that has just begun would hold a whole group back."""
  finished = [run for run in runs if run.finished]
  if len(finished) < max(2, len(runs) / 2):
    return runs
  for run in runs:
    if not run.finished:
      notes.skip(run.path, 'It is unfinished, and most seeds of its group are not.')
  return finished


def _common_end(
  runs: Sequence[Run], metric: str, unit: str, ends: Mapping[Run, float]
) -> float:
  """The earliest of the ends; later only if a run has no value at all by then."""
  starts = [float(run.curve(metric, unit)[0][0]) for run in runs]
  return max(min(ends[run] for run in runs), *starts)
