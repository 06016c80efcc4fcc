"""Callbacks that end a run early. They keep no state, so a resume changes nothing."""

import re
import warnings

from acmelike.components import Count, NonNegative, Positive, component
from acmelike.errors import UsageError, suggest
from acmelike.experiment.callbacks import Report, Row

_BETTER_IF_LOWER = re.compile(r'loss|error|cost|cvar|share_over_limit')


@component
class StopAtTarget:
  """Stops once a metric has reached a value, within any cost limits.

  Attributes:
    target: the value.
    metric: a key of metrics.jsonl.
    times: how many values in a row must reach it, since one may be luck.
    minimize: whether lower is better. By default, for losses, errors and costs.
  """

  target: float
  metric: str = 'eval/return'
  times: Count = 1
  minimize: bool | None = None

  def __call__(self, report: Report) -> None:
    sign = _sign(self.metric, self.minimize)
    latest = _history(report, self.metric, 'StopAtTarget')[-self.times :]
    reached = [x for x in latest if x is not None and sign * x >= sign * self.target]
    if len(reached) == self.times:
      report.stop(f'{self.metric} reached {self.target:g}')


@component
class StopOnPlateau:
  """Stops the last phase once a metric no longer improves, within any cost limits.

  Attributes:
    metric: a key of metrics.jsonl.
    patience: how many values in a row may fail to beat the best before them.
    tolerance: a gain counts if it exceeds this fraction of the range of the values
      before it. So it has no unit.
    minimize: whether lower is better. By default, for losses, errors and costs.
  """

  metric: str = 'eval/return'
  patience: Count = 4
  tolerance: NonNegative = 0.01
  minimize: bool | None = None

  def __call__(self, report: Report) -> None:
    if not report.is_last_phase:
      return
    sign = _sign(self.metric, self.minimize)
    history = _history(report, self.metric, 'StopOnPlateau')
    before, latest = (
      [sign * x for x in part if x is not None]
      for part in (history[: -self.patience], history[-self.patience :])
    )
    # A run that is still over its limits, or has yet to gain anything, has not settled.
    if not (before and latest) or max(before) == before[0]:
      return
    if max(latest) <= max(before) + self.tolerance * (max(before) - min(before)):
      report.stop(f'{self.metric} did not improve {self.patience} times in a row')


@component
class StopAfter:
  """Stops once the run has taken so long, over all of its resumes.

  Attributes:
    seconds: the last evaluation and any safety test come on top.
  """

  seconds: Positive

  @property
  def deadline_seconds(self) -> float:
    return self.seconds

  def __call__(self, report: Report) -> None:
    if report.row['seconds'] >= self.seconds:
      report.stop(f'its {self.seconds:g} seconds were up')


def _sign(metric: str, minimize: bool | None) -> int:
  is_lower = _BETTER_IF_LOWER.search(metric) if minimize is None else minimize
  return -1 if is_lower else 1


def _history(report: Report, metric: str, owner: str) -> list[float | None]:
  """Its values, if the newest row has one. None stands for one over a cost limit."""
  rows = [row for row in report.rows if metric in row]
  if not rows:
    _check_may_come(report, metric, owner)
  if report.limits:  # Only an evaluation can tell.
    rows = [row for row in rows if _is_evaluation(row)]
  if not rows or rows[-1] is not report.row:
    return []
  return [row[metric] if report.is_within_limits(row) else None for row in rows]


def _is_evaluation(row: Row) -> bool:
  return any(name.startswith('eval/') for name in row)


def _check_may_come(report: Report, metric: str, owner: str) -> None:
  """Or a misspelt name would never stop the run."""
  row, family = report.row, metric.partition('/')[0]
  if family == 'eval':
    is_overdue = _is_evaluation(row) or not report.has_environment
  elif family == 'train':
    is_overdue = 'train/return' in row
  else:
    is_overdue = bool(row['updates']) and (
      _is_evaluation(row) or not report.has_environment
    )
  if is_overdue and report.is_last_phase:
    hint = suggest(metric, row) or f' It has {", ".join(row):.400}.'
    message = f'{owner}.metric is {metric!r}, which this run does not measure.{hint}'
    if not report.is_last_row:
      raise UsageError(message)
    warnings.warn(message, stacklevel=1)
