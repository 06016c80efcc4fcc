"""Tests whether policies hold the cost limit, and keeps the best of them."""

from typing import Any

import jax
import numpy as np

from acmelike.components import Count, Fraction, Positive, component
from acmelike.core import EpisodeTotals, Key, Tree
from acmelike.errors import UsageError
from acmelike.evaluation import intervals
from acmelike.evaluation.protocols import RollsOut
from acmelike.runs.arrays import Arrays
from acmelike.runs.handover import safety
from acmelike.runs.run_directory import SAFE_POLICY, UNCONFIRMED_POLICY
from acmelike.runs.run_state import RunState
from acmelike.utils import limits

_RAREST_FAILURE = 0.005  # That a test allows for, in a run that has seen no cost.
_SKEWED_CEILING = 20  # In limits.
_CHEAP_STEPS, _MOST_CHEAP_EPISODES = 20_000, 1000
_MOST_STEPS = 0.2  # In one test, as a fraction of training's so far.
_MOST_EPISODES = 16_000


@component
class SafePolicySelector:
  """Tests on fresh episodes each evaluated policy that looks safe and the best so far.

  A policy passes if an upper bound on its mean cost is within the limit. The k-th test
  of a run errs with a probability of (1 - confidence) / (k (k + 1)). Those add up to
  less than 1 - confidence, so trying many policies does not let an unsafe one through.

  Attributes:
    confidence: that the kept policy's mean episode cost is within the limit.
    episodes: of each test. By default, as many as its evaluation says that it needs.
    max_episode_cost: the most that one episode can cost, if you know it. By default,
      the most that the run has seen, or more where the test's costs have a long tail.
  """

  confidence: Fraction = 0.95
  episodes: Count | None = None
  max_episode_cost: Positive | None = None

  def __post_init__(self) -> None:
    episodes = self.episodes or 0
    limits.require_room(48 * episodes, f'SafePolicySelector.episodes = {episodes:,}')
    if not 0.5 <= self.confidence < 1 or self.episodes == 1:
      raise UsageError(
        'SafePolicySelector needs a confidence from 0.5 to below 1, and at least two '
        f'episodes, but has {self.confidence} and {self.episodes}.'
      )

  def test(
    self,
    evaluation: RollsOut,
    params: Tree,
    key: Key,
    seen: EpisodeTotals,
    *,
    limit: float,
    number: int,
    largest_cost: float,
    steps: int,
  ) -> dict[str, Any]:
    """What the run's `number`-th test found, from 1 on. It passed if its 'cost_bound'
    is within the limit.

    `largest_cost` is that of any episode seen so far, and `steps` are training's.
    """
    error_rate = (1 - self.confidence) / (number * (number + 1))

    def bound(costs: np.ndarray) -> tuple[float, float]:
      ceiling = self._ceiling(costs, largest_cost, limit)
      return intervals.upper_bound(costs, error_rate, ceiling), ceiling

    # The size is fixed before any fresh episode is seen, or the bound would not hold.
    sizes = self._sizes(seen, steps)

    def would_pass(size: int) -> bool:
      return bound(np.resize(seen.cost, size))[0] <= limit

    ample = (size for size in sizes if would_pass(size // 2))
    episodes = next(ample, sizes[-1] if would_pass(sizes[-1]) else sizes[0])
    fresh = evaluation.play(params, jax.random.fold_in(key, number), episodes)
    cost_bound, ceiling = bound(fresh.cost)
    return measures(fresh, limit) | {
      'cost_bound': cost_bound,
      'confidence': self.confidence,
      'error_rate': error_rate,
      'max_episode_cost': ceiling,
    }

  def _sizes(self, evaluation: EpisodeTotals, steps: int) -> list[int]:
    """The numbers of episodes that a test may run, from the fewest."""
    if self.episodes:
      return [self.episodes]
    length = evaluation.length.mean()
    cheap = min(int(_CHEAP_STEPS / length), _MOST_CHEAP_EPISODES)
    sizes = [max(4 * len(evaluation.cost), 64, cheap)]
    most = min(int(_MOST_STEPS * steps / length), _MOST_EPISODES)
    while sizes[-1] < most:
      sizes.append(min(2 * sizes[-1], most))
    return sizes

  def _ceiling(self, costs: np.ndarray, largest_cost: float, limit: float) -> float:
    largest = max(largest_cost, float(costs.max()))
    if self.max_episode_cost:
      return max(self.max_episode_cost, largest)
    ceiling = intervals.ceiling_of(costs, largest)
    if not largest:
      return max(ceiling, limit / _RAREST_FAILURE)
    # Few episodes from a heavy tail look cheap, so they cannot give the scale.
    is_open = ceiling != 1 and intervals.ceiling_of(costs) > costs.max()
    if is_open and costs.std() >= costs.mean():
      return max(ceiling, _SKEWED_CEILING * limit)
    return ceiling


def measures(episodes: EpisodeTotals, limit: float) -> dict[str, Any]:
  """What a run records of the episodes of a policy that it keeps."""
  return {
    'return': float(episodes.reward.mean()),
    'cost': float(episodes.cost.mean()),
    'cost_error': float(episodes.cost.std() / np.sqrt(len(episodes.cost))),
    'share_over_limit': float((episodes.cost > limit).mean()),
    'episodes': len(episodes.cost),
    'largest_cost': float(episodes.cost.max()),
  }


def keep_if_best(
  run_state: RunState, found: dict[str, Any], params: Arrays, limit: float
) -> None:
  """Keeps the policy with the measurements `found`, if it is the best of its kind."""
  safe, other = run_state.safe_policy, run_state.unconfirmed_policy
  verdict = safety(found, limit)
  if verdict == 'confirmed' and (not safe or found['return'] > safe['return']):
    run_state.safe_policy, run_state.kept[SAFE_POLICY] = found, params
  elif verdict == 'unconfirmed' and (
    not other or _rank(found, limit) > _rank(other, limit)
  ):
    run_state.unconfirmed_policy, run_state.kept[UNCONFIRMED_POLICY] = found, params


def record_cost(run_state: RunState, cost: float, limit: float | None) -> None:
  """Notes that an episode can cost so much, which may undo the safe policy's test."""
  run_state.largest_cost = max(run_state.largest_cost, cost)
  if (safe := run_state.safe_policy) is None or limit is None:
    return
  if (more := run_state.largest_cost - safe.get('max_episode_cost', float('inf'))) > 0:
    # The most weight that the test could have given to an episode that it did not see.
    weight = 1 - safe['error_rate'] ** (1 / safe['episodes'])
    safe['cost_bound'] += more * weight
    safe['max_episode_cost'] = run_state.largest_cost
  if safety(safe, limit) != 'confirmed':
    run_state.safe_policy = None
    keep_if_best(run_state, safe, run_state.kept.pop(SAFE_POLICY), limit)


def _rank(measured: dict[str, Any], limit: float) -> tuple[bool, float]:
  """By return alone, the best would tend to be one that is over the limit and was
  lucky. So those within it by two standard errors come first."""
  return measured['cost'] + 2 * measured['cost_error'] <= limit, measured['return']
