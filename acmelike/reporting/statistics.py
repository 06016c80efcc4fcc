"""Estimates with stratified bootstrap intervals (Agarwal et al. 2021).

A stratum is one task's scores, one for each seed. Seeds are resampled within their
task, and intervals are percentiles.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 10_000

Statistic = Callable[[np.ndarray], np.ndarray]  # Reduces the last axis.


class Estimate(TypedDict):
  """It has no bounds if a task has one seed, which shows nothing of the spread."""

  value: float
  low: float | None
  high: float | None


def mean(scores: np.ndarray) -> np.ndarray:
  return scores.mean(axis=-1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
  """The mean without the lowest and the highest quarter, each rounded down."""
  count = scores.shape[-1]
  return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)


def estimate(statistic: Statistic, strata: Sequence[np.ndarray]) -> Estimate:
  """The statistic of all the strata's scores together."""
  random = _generator()
  draws = [random.choice(scores, (RESAMPLES, len(scores))) for scores in strata]
  value = statistic(np.concatenate(strata))
  return _bounded(value, statistic(np.concatenate(draws, axis=-1)), strata)


def probability_of_improvement(
  ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> Estimate:
  """P(a run of ours > a run of theirs), averaged over tasks. A tie counts a half."""
  random = _generator()

  def shares(count: int) -> np.ndarray:
    return random.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count

  values, draws = [], []
  for x, y in zip(ours, theirs, strict=True):
    wins = (x[:, None] > y) + (x[:, None] == y) / 2
    values.append(wins.mean())
    # A resample only reweights the pairs, so they are compared once.
    draws.append(np.sum(shares(len(x)) @ wins * shares(len(y)), axis=-1))
  return _bounded(np.mean(values), np.mean(draws, axis=0).round(12), [*ours, *theirs])


def _generator() -> np.random.Generator:
  """A new one for each estimate, so that none depends on what else is reported."""
  return np.random.default_rng(0)


def _bounded(
  value: np.ndarray | np.floating, draws: np.ndarray, strata: Sequence[np.ndarray]
) -> Estimate:
  if min(map(len, strata)) < 2:
    return Estimate(value=float(value), low=None, high=None)
  low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
  return Estimate(value=float(value), low=float(low), high=float(high))
