"""Keeps the best policy that is shown to hold the cost limit."""

from typing import Any

import jax

from acmelike.components import Count, Fraction, component
from acmelike.core import EpisodeTotals, Key, Tree
from acmelike.errors import UsageError
from acmelike.experiment import intervals
from acmelike.experiment.evaluation import Player


@component
class SafePolicySelector:
  """Tests on fresh episodes each evaluated policy that looks safe and the best so far.

  A policy passes if an upper bound on its mean cost is within the limit. The k-th
  test of a run errs with a chance of (1 - confidence) / (k (k + 1)). Those add up to
  less than 1 - confidence, so trying many policies does not let an unsafe one through.

  Attributes:
    confidence: that the kept policy's mean episode cost is within the limit.
    episodes: of each test. By default, four times an evaluation's, and at least 64.
  """

  confidence: Fraction = 0.95
  episodes: Count | None = None

  def __post_init__(self) -> None:
    if not 0.5 <= self.confidence < 1 or self.episodes == 1:
      raise UsageError(
        'SafePolicySelector needs a confidence from 0.5 to below 1, and at least two '
        f'episodes, but has {self.confidence} and {self.episodes}.'
      )

  def is_candidate(
    self, evaluation: EpisodeTotals, limit: float, best: dict[str, Any] | None
  ) -> bool:
    is_better = best is None or evaluation.reward.mean() > best['return']
    return bool(is_better and evaluation.cost.mean() <= limit)

  def test(
    self, player: Player, params: Tree, key: Key, limit: float, number: int
  ) -> dict[str, Any] | None:
    """What the run's `number`-th test found, from 1 on; None if the policy failed."""
    episodes = self.episodes or max(4 * player.episodes, 64)
    fresh = player.play(params, jax.random.fold_in(key, number), episodes)
    error_rate = (1 - self.confidence) / (number * (number + 1))
    bound = intervals.upper_bound(fresh.cost, error_rate)
    if not bound <= limit:
      return None
    return {
      'return': float(fresh.reward.mean()),
      'cost': float(fresh.cost.mean()),
      'cost_bound': bound,
      'share_over_limit': float((fresh.cost > limit).mean()),
      'confidence': self.confidence,
      'episodes': len(fresh.cost),
    }
