"""A bootstrap whose 95% intervals hold for small, skewed and two-peaked samples."""

from collections.abc import Callable, Sequence

import numpy as np

CONFIDENCE = 0.95
FEWEST_FOR_A_MEAN = 10  # Fewer too often miss the tail that a mean depends on.
_RESAMPLES = 4000
_REACH = 2  # In standard deviations. Set by benchmarks/statistics_check.py.

Statistic = Callable[[np.ndarray], np.ndarray]  # Reduces the last axis.


def mean(samples: np.ndarray) -> np.ndarray:
  return samples.mean(axis=-1)


def interval(
  statistic: Statistic, strata: Sequence[np.ndarray]
) -> tuple[float, float] | None:
  """For a statistic of all the samples, each resampled within its stratum.

  Percentiles of plain resamples are too close together, since none goes beyond the
  sample. So for each end there is one more value to draw, past the sample's extreme
  on that side, as in Gaffke's bound (2005) for a known range. Samples that are all
  equal say nothing of how far off another might be, and give None.
  """
  if not any(np.ptp(samples) for samples in strata):
    return None
  random = np.random.default_rng(0)  # So that nothing else reported changes it.
  lows, highs = [], []
  for samples in strata:
    count, reach = len(samples), _REACH * samples.std(ddof=1)
    draws = random.choice(np.sort(samples), (_RESAMPLES, count))
    # Independent strata do not all err one way: the allowance shrinks as the error.
    is_unseen = random.random(draws.shape) < 1 / (count + 1) / len(strata) ** 0.5
    lows.append(np.where(is_unseen, samples.min() - reach, draws))
    highs.append(np.where(is_unseen, samples.max() + reach, draws))
  tail = (1 - CONFIDENCE) / 2
  return (
    float(np.quantile(statistic(np.concatenate(lows, axis=-1)), tail)),
    float(np.quantile(statistic(np.concatenate(highs, axis=-1)), 1 - tail)),
  )


def interval_of_mean(samples: np.ndarray) -> tuple[float, float] | None:
  return interval(mean, [samples]) if len(samples) >= FEWEST_FOR_A_MEAN else None
