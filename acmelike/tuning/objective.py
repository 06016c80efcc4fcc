"""What a run achieved, and how runs rank."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from acmelike.core import costs
from acmelike.core.costs import Limits

Row = Mapping[str, Any]
# A run's position, and its value there; None where it was over the cost limit.
Curve = list[tuple[float, float | None]]

RETURN, ESTIMATE = 'eval/return', 'eval/policy_value'
# How far a value can be relied on, from the worst. Values compare only within one.
_STANDINGS = ('over the limit', 'unsupported', 'unconfirmed', 'safe')


@dataclasses.dataclass(frozen=True)
class Result:
  """How a run ended.

  Attributes:
    state: 'finished', 'pruned', 'diverged' or 'failed'.
    value: of `metric`; None if the run has none.
    standing: under a cost limit 'safe', 'unconfirmed' or 'over the limit'. An estimate
      from logs that has no interval is 'unsupported'.
    excess: how far a run is over its limits, as a sum of fractions of them.
    error: why it diverged or failed, or has no value.
  """

  state: str
  metric: str | None = None
  value: float | None = None
  standing: str | None = None
  excess: float = 0.0
  curve: Curve = dataclasses.field(default_factory=list)
  error: str | None = None


@dataclasses.dataclass(frozen=True)
class Objective:
  """Reads results from a run's files.

  Attributes:
    metrics: the first of these that a run has is its value.
    limits: the `description` of those that the recipe trains under, if any.
    phase: the number of the last, which alone counts.
    unit: of its budget: 'steps' or 'updates'.
  """

  metrics: Sequence[str]
  minimize: bool = False
  limits: Mapping[str, Any] | None = None
  phase: int = 0
  unit: str = 'steps'

  def signed(self, value: float | None) -> float:
    """Higher is better."""
    return -math.inf if value is None else -value if self.minimize else value

  def merit(self, result: Result) -> tuple[float, ...]:
    """How good the policy is that a run ended with. Higher is better."""
    if result.value is None:
      return (-1,)
    standing = _STANDINGS.index(result.standing or 'safe')
    return standing, -result.excess, self.signed(result.value)

  def rank(self, result: Result) -> tuple[float, ...]:
    """Its merit, but a whole run beats a pruned one, and of equals the quicker wins."""
    standing, *rest = self.merit(result)
    along = [self.signed(value) for _, value in result.curve]
    mean = sum(along) / len(along) if along else 0
    return (standing, result.state == 'finished', *rest, mean) if rest else (standing,)

  def curve(self, rows: Iterable[Row]) -> Curve:
    limits = self.limits and Limits.described_by(self.limits)
    return [
      (row[self.unit], None if limits and _excess(row, limits) else row[name])
      for row, name in self._measured(rows)
    ]

  def result(self, summary: Row, rows: Sequence[Row], state: str) -> Result:
    if not (measured := self._measured(rows)):
      names = ', '.join(sorted(set().union(*rows)))
      return Result(state, error=f'It has no {self.metrics[-1]}, but: {names}.')
    last, metric = measured[-1]
    value, standing, excess = last[metric], None, 0.0
    if self.limits or summary.get('constrained') or 'safety' in summary:
      standing, policy = _policy_within_limits(summary)
      value = policy['return'] if policy and metric == RETURN else value
    if standing == 'over the limit':
      described = summary if 'cost_limit' in summary else self.limits
      excess = _excess(summary, Limits.described_by(described or {}))
    elif metric == ESTIMATE and f'{ESTIMATE}_low' not in last:
      standing = 'unsupported'  # The highest estimates would be the wildest.
    return Result(state, metric, value, standing, excess, self.curve(rows))

  def _measured(self, rows: Iterable[Row]) -> list[tuple[Row, str]]:
    rows = [row for row in rows if row.get('phase', 0) == self.phase]
    for name in self.metrics:
      if found := [(row, name) for row in rows if name in row]:
        return found
    return []


def _policy_within_limits(summary: Row) -> tuple[str, Row | None]:
  for standing in ('safe', 'unconfirmed'):
    if policy := summary.get(f'{standing}_policy'):
      return standing, policy
  return summary.get('safety', 'over the limit'), None  # As estimated from logs.


def _excess(row: Row, limits: Limits) -> float:
  """A row that does not show the cost counts as over the limit."""
  measured = costs.by_suffix(costs.in_row(row, f'eval/{limits.statistic}'))
  return sum(
    1.0 if measured.get(k) is None else max(measured[k] - allowed, 0) / (allowed or 1)
    for k, allowed in limits.allowed().items()
  )
