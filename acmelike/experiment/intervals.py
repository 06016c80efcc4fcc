"""Confidence bounds on a mean."""

import numpy as np


def upper_bound(samples: np.ndarray, error_rate: float) -> float:
  """A value that the true mean exceeds with a chance of about `error_rate`.

  Costs are mostly small with rare large values, and then Student's bound is too low
  too often. So this counts the largest sample twice, and widens the bound for
  positive skew by the first Cornish-Fisher term. It cannot allow for outcomes that
  no sample shows. Needs two samples.
  """
  from scipy import special  # Slow to import, and only constrained runs need it.

  samples = np.append(samples, np.max(samples)).astype(np.float64)
  count, mean, std = len(samples), samples.mean(), samples.std(ddof=1)
  skew = np.mean(((samples - mean) / std) ** 3) if std else 0.0
  t = special.stdtrit(count - 2, 1 - error_rate)
  t += max(skew, 0) * (2 * t**2 + 1) / (6 * np.sqrt(count))
  return float(mean + t * std / np.sqrt(count))


def interval(samples: np.ndarray) -> tuple[float, float]:
  """The 95% interval of the mean."""
  return -upper_bound(-samples, 0.025), upper_bound(samples, 0.025)
