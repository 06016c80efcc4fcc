"""The estimates of Agarwal et al. 2021, with intervals that hold for few seeds.

A stratum is one task's scores, one for each seed.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import special

from acmelike.evaluation import bootstrap
from acmelike.evaluation.bootstrap import CONFIDENCE, Statistic, mean

# Fewer too often all land on one of two peaks, and then show nothing of the other.
FEWEST_FOR_AN_IQM = 5


class Estimate(TypedDict):
  """It has no bounds where the seeds cannot support any."""

  value: float
  low: float | None
  high: float | None


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
  """The mean without the lowest and the highest quarter, each rounded down."""
  count = scores.shape[-1]
  return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)


def estimate(
  statistic: Statistic, strata: Sequence[np.ndarray], with_interval: bool = True
) -> Estimate:
  """The statistic of all the strata's scores together."""
  fewest = bootstrap.FEWEST_FOR_A_MEAN if statistic is mean else FEWEST_FOR_AN_IQM
  has_bounds = with_interval and min(map(len, strata)) >= fewest
  bounds = bootstrap.interval(statistic, strata) if has_bounds else None
  low, high = bounds or (None, None)
  return Estimate(value=float(statistic(np.concatenate(strata))), low=low, high=high)


def probability_of_improvement(
  ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], with_interval: bool = True
) -> Estimate:
  """P(a run of ours > a run of theirs), averaged over tasks. A tie counts a half.

  Whatever the scores' distribution, a task's estimate varies no more than the wins in
  as many independent games as the smaller side has seeds (Birnbaum and Klose 1957).
  The interval is Clopper and Pearson's for those games.
  """
  pairs = list(zip(ours, theirs, strict=True))
  by_task = [np.mean((x[:, None] > y) + (x[:, None] == y) / 2) for x, y in pairs]
  value, seeds = float(np.mean(by_task)), np.array([min(map(len, p)) for p in pairs])
  if seeds.min() < 2 or not with_interval:
    return Estimate(value=value, low=None, high=None)
  games = len(seeds) ** 2 / np.sum(1 / seeds)

  def lowest(probability: float) -> float:
    wins, tail = probability * games, (1 - CONFIDENCE) / 2
    if probability == 1:  # Only one end can be wrong then, so it has both tails.
      tail *= 2
    return float(special.betaincinv(wins, games - wins + 1, tail)) if wins else 0.0

  return Estimate(value=value, low=lowest(value), high=1 - lowest(1 - value))
