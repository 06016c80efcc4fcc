"""Which settings mattered, by how well each predicts a trial's rank.

Optuna's default estimate needs more trials than a study of agents has: with 30, it
gives much of the credit to settings that have no effect.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from acmelike.tuning.ranges import Choices, Range
from acmelike.tuning.search import Tried, point_of
from acmelike.tuning.spaces import Space

FEWEST_TRIALS = 10
_LEAST_GAIN = 0.2  # Of the error that is left. Less is too often luck.


def importances(space: Space, tried: Tried) -> dict[str, float]:
  """The fraction of the ranks' variance that each setting explains, or {} if the trials
  are too few or all tie. What the fractions leave is noise, or interaction.

  The ranks are fitted by a sum of one curve for each setting. Settings are added one by
  one, the best first, while that improves the predictions for held-out trials.
  """
  points = [(point_of(space, values), rank) for values, rank in tried if rank]
  points = [(point, rank) for point, rank in points if None not in point.values()]
  order = sorted({rank for _, rank in points})
  if len(points) < FEWEST_TRIALS or len(order) < 2:
    return {}
  ranks = stats.rankdata([order.index(rank) for _, rank in points])
  waiting = {
    name: _features(x, [p[name] for p, _ in points]) for name, x in space.items()
  }
  shares, chosen = dict.fromkeys(space, 0.0), [np.ones((len(ranks), 1))]
  total = left = _held_out_error(chosen, ranks)
  while waiting:
    errors = {name: _held_out_error([*chosen, x], ranks) for name, x in waiting.items()}
    name = min(errors, key=errors.__getitem__)
    if errors[name] >= (1 - _LEAST_GAIN) * left:
      break
    shares[name], left = (left - errors[name]) / total, errors[name]
    chosen.append(waiting.pop(name))
  return shares


def _features(values: Range, coordinates: Sequence[float | None]) -> np.ndarray:
  """[trials, features]: a level for each choice, or a parabola over the numbers."""
  if isinstance(values, Choices):
    return np.equal.outer(np.array(coordinates), range(len(values.values))) * 1.0
  x = stats.rankdata(coordinates)  # This spreads the trials that crowd near the best.
  x = (x - x.mean()) / (x.std() or 1)
  return np.stack([x, x**2 - 1], axis=1)


def _held_out_error(features: Sequence[np.ndarray], ranks: np.ndarray) -> float:
  """Ridge regression's leave-one-out error, which one fit gives exactly."""
  x = np.concatenate(features, axis=1)
  hat = x @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T)
  centred = ranks - ranks.mean()
  return float(np.mean(((centred - hat @ centred) / (1 - np.diag(hat))) ** 2))
