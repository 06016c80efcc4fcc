"""Confidence bounds on a mean, which hold for rare and for heavy-tailed values."""

import numpy as np

_TAIL_SIZE = 5  # The largest samples, whose spread says how far the tail may go on.
_TAIL_REACH = 12.0  # In such spreads. It allows for a Pareto tail of index 1.2.


def ceiling_of(samples: np.ndarray, largest_seen: float = -np.inf) -> float:
  """The most that an outcome which no sample shows is taken to be.

  No bound on a mean holds without one (Bahadur and Savage 1956). It is `largest_seen`
  elsewhere, or where the samples' own tail points, if that is more.
  """
  tail = np.sort(samples)[-_TAIL_SIZE:].astype(np.float64)
  top = max(tail[-1], largest_seen)
  if top in (0, 1) and np.isin(samples, (0, 1)).all():  # They count failures.
    return 1.0
  if top == samples.min():  # Nothing has varied, so only its size gives a scale.
    return float(top + abs(top))
  return float(max(top, tail[-1] + _TAIL_REACH * (tail[-1] - tail[0])))


def upper_bound(samples: np.ndarray, error_rate: float, ceiling: float) -> float:
  """A value that the true mean exceeds with a probability of at most `error_rate`.

  This is Gaffke's bound: that upper quantile of the mean of the samples and the
  ceiling, under uniform Dirichlet weights. For samples of 0 and 1 it is Clopper and
  Pearson's, and for many samples it nears Student's.
  """
  from scipy import optimize, special  # Slow to import, and few runs need it.

  values, counts = np.unique(np.append(samples, ceiling), return_counts=True)
  low, span = values[0], values[-1] - values[0]
  if len(values) == 1:
    return float(low)
  if len(values) == 2:
    return float(low + span * special.betaincinv(counts[1], counts[0], 1 - error_rate))
  values, wanted = (values - low) / span, special.ndtri(1 - error_rate)
  mean = np.average(values, weights=counts)
  spread = np.sqrt(np.average((values - mean) ** 2, weights=counts) / counts.sum())

  def shortfall(bound: float) -> float:
    return _normal_score(values - bound, counts) - wanted

  start, end = mean + 0.01 * spread, 1 - 1e-9
  bound = start if shortfall(start) >= 0 else optimize.brentq(shortfall, start, end)
  return float(low + span * bound)


def interval(samples: np.ndarray, largest_seen: float = -np.inf) -> tuple[float, float]:
  """The 95% interval of the mean. If no sample is negative, no outcome is."""
  floor = 0.0 if samples.min() >= 0 else -ceiling_of(-samples)
  low = 0.0 - upper_bound(-samples, 0.025, -floor)
  return low, upper_bound(samples, 0.025, ceiling_of(samples, largest_seen))


def _normal_score(factors: np.ndarray, counts: np.ndarray) -> float:
  """The z of P(sum of factors times exponential draws > 0), whose mean is below 0.

  By the saddlepoint approximation r*, which is within about 1% of that probability.
  """
  from scipy import optimize

  def slope(s: float) -> float:
    return counts @ (factors / (1 - s * factors))

  s = optimize.brentq(slope, 0, (1 - 1e-12) / factors.max())
  w = np.sqrt(2 * counts @ np.log1p(-s * factors))
  u = s * np.sqrt(counts @ (factors / (1 - s * factors)) ** 2)
  return w + np.log(u / w) / w
