"""Tests whether a policy holds its cost limits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from acmelike.components import Count, Fraction, Positive, check, component
from acmelike.core import EpisodeTotals, Tree, costs
from acmelike.core.costs import Limits
from acmelike.errors import UsageError
from acmelike.evaluation import intervals
from acmelike.evaluation.protocols import count_dropped, whole
from acmelike.utils import limits as memory

_RAREST_FAILURE = 0.005  # That a test allows for, in a run that has seen no cost.
_SKEWED_CEILING = 20  # In limits.


@component
class SafePolicySelector:
  """When training ends, tests the best policies that look safe on fresh episodes.

  A policy passes if an upper bound on what is limited is within each limit. The k-th
  test of a run errs with a probability of (1 - confidence) / (k (k + 1)). Those add up
  to less than 1 - confidence, so trying several does not let an unsafe one through.

  The episodes that a restart drops could be the very ones that cost most. So each
  counts as over the limit, or as costing `max_episode_cost`. If that is needed and not
  known, the test gives no bound.

  Attributes:
    confidence: that the kept policy holds every limit.
    episodes: of each test. By default, as many as are cheap.
    max_episode_cost: the most that one episode can cost, if you know it; for named
      costs, a dictionary of those that you know. By default, the most that the run has
      seen, or more where the test's costs have a long tail.
  """

  confidence: Fraction = 0.95
  episodes: Count | None = None
  max_episode_cost: Positive | Mapping[str, Any] | None = None

  def __post_init__(self) -> None:
    episodes = self.episodes or 0
    memory.require_room(48 * episodes, f'SafePolicySelector.episodes = {episodes:,}')
    if not 0.5 <= self.confidence < 1 or self.episodes == 1:
      raise UsageError(
        'SafePolicySelector needs a confidence from 0.5 to below 1, and at least two '
        f'episodes, but has {self.confidence} and {self.episodes}.'
      )

  def check_fit(self, limits: Limits) -> None:
    if self.max_episode_cost is None:
      return
    for suffix, value in costs.by_suffix(self.max_episode_cost).items():
      check(f'SafePolicySelector.max_episode_cost{suffix}', value, Positive)
      if suffix not in costs.by_suffix(limits.values):
        raise UsageError(
          'SafePolicySelector.max_episode_cost must name costs as COST_LIMIT does, but '
          f'is {self.max_episode_cost!r}.'
        )

  def certificate(
    self,
    fresh: Tree,
    seen: Mapping[str, Any],
    limits: Limits,
    *,
    number: int,
    largest_cost: Tree,
    dropped: int = 0,
  ) -> dict[str, Any]:
    """The bounds of the run's `number`-th test, from 1 on.

    All limits must be passed, so each may have the whole error rate.

    Args:
      fresh: the costs [episodes] of the test, whose size was fixed before it.
      seen: the `measures` of the same policy's evaluation, for CVaR's threshold.
      limits: to test against.
      number: counts the tests.
      largest_cost: of any episode so far.
      dropped: the test's other episodes, whose costs are not known.
    """
    error_rate = (1 - self.confidence) / (number * (number + 1))
    bounds, ceilings = [], []
    for suffix, limit in costs.by_suffix(limits.values).items():
      own = costs.by_suffix(fresh)[suffix]
      largest = max(costs.by_suffix(largest_cost).get(suffix, 0), float(own.max()))
      known = costs.by_suffix(self.max_episode_cost).get(suffix)
      ceiling = max(known, largest) if known else _ceiling(own, largest, limit)
      if dropped and not known and limits.kind != 'chance':
        return {}
      own = np.append(own, [np.inf if limits.kind == 'chance' else ceiling] * dropped)
      if limits.risk is None:
        bound = intervals.upper_bound(own, error_rate, ceiling)
      elif limits.kind == 'chance':
        bound = intervals.upper_bound(1.0 * (own > limit), error_rate, 1)
      else:  # Any threshold gives a bound (Rockafellar and Uryasev 2000).
        eta = costs.by_suffix(seen['threshold'])[suffix]
        excess = np.maximum(own - eta, 0)
        mean = intervals.upper_bound(excess, error_rate, max(ceiling - eta, 0))
        bound = eta + mean / limits.risk
      bounds.append(bound)
      ceilings.append(ceiling)
    found = {
      f'{limits.statistic}_bound': costs.unstack(bounds, limits.values),
      'confidence': self.confidence,
      'error_rate': error_rate,
    }
    if limits.kind != 'chance':  # Which assumes nothing of the episodes not seen.
      found['max_episode_cost'] = costs.unstack(ceilings, limits.values)
    return found


def _ceiling(own: np.ndarray, largest: float, limit: float) -> float:
  ceiling = intervals.ceiling_of(own, largest)
  if not largest:
    return max(ceiling, limit / _RAREST_FAILURE)
  # Few episodes from a heavy tail look cheap, so they cannot give the scale.
  is_open = ceiling != 1 and intervals.ceiling_of(own) > own.max()
  if is_open and own.std() >= own.mean():
    return max(ceiling, _SKEWED_CEILING * limit)
  return ceiling


def _threshold(own: np.ndarray, risk: float) -> float:
  return float(np.quantile(own, 1 - risk, method='inverted_cdf'))


def limited_values(own: np.ndarray, limit: float, limits: Limits) -> np.ndarray:
  """For each episode's cost, a value whose mean is what is limited."""
  if limits.risk is None:
    return own
  if limits.kind == 'chance':
    return 1.0 * (own > limit)
  eta = _threshold(own, limits.risk)
  return eta + np.maximum(own - eta, 0) / limits.risk


def is_clearly_over(episodes: EpisodeTotals, limits: Limits) -> bool:
  """Whether, for some cost, the whole 95% interval is over what is allowed."""
  episodes = whole(episodes)
  own, values = costs.by_suffix(episodes.cost), costs.by_suffix(limits.values)
  return len(episodes.reward) > 1 and any(
    intervals.interval(limited_values(own[k], values[k], limits))[0] > allowed
    for k, allowed in limits.allowed().items()
  )


def measures(episodes: EpisodeTotals, limits: Limits) -> dict[str, Any]:
  """What a run records of the episodes of a policy that it keeps."""
  dropped, episodes = count_dropped(episodes), whole(episodes)
  count, each = len(episodes.reward), []
  for suffix, limit in costs.by_suffix(limits.values).items():
    own = costs.by_suffix(episodes.cost)[suffix]
    values = limited_values(own, limit, limits)
    each.append(
      {
        'cost': own.mean(),
        'share_over_limit': (own > limit).mean(),
        limits.statistic: values.mean(),
        f'{limits.statistic}_error': values.std() / np.sqrt(count),
        'largest_cost': own.max(),
      }
    )
    if limits.risk and limits.kind == 'cvar':
      each[-1]['threshold'] = _threshold(own, limits.risk)
  return {
    'return': float(episodes.reward.mean()),
    'return_error': float(episodes.reward.std() / np.sqrt(count)),
    'episodes': count,
    **dropped,
    'length': float(episodes.length.mean()),
    **{k: costs.unstack([float(x[k]) for x in each], limits.values) for k in each[0]},
  }
