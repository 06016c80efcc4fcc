"""How often a policy would meet each logged transition, by nearest neighbours.

The log stands in for a simulator: a state and an action lead to wherever the logged
ones most like them led. Where both repeat exactly, that is the tabular model.
"""

from typing import NamedTuple

import numpy as np

from acmelike.utils import interrupts

_NEIGHBOURS = 8
_SEARCH_DIMENSIONS = 7  # A k-d tree is slow in more, so it searches a projection.
_TIE_BREAK = 1e-3  # Of a standard deviation.
_FAR = 2  # Times a distance within which 99% of logged points have a neighbour.
_PROBES = 2000
_MOST_STEPS = 500


class Occupancy(NamedTuple):
  visits: np.ndarray  # Expected and discounted, to each logged transition, [N].
  leaving: float  # The discounted probability of reaching a point unlike them.


def occupancy(
  points: np.ndarray,
  successors: np.ndarray,
  discounts: np.ndarray,
  starts: np.ndarray,
  start_weights: np.ndarray,
  rng: np.random.Generator,
) -> Occupancy:
  """A point is a standardised state and action, side by side.

  Args:
    points: of the logged transitions, [N, D], in random order. N is at least 2.
    successors: each one's next state, with the policy's action there, [N, D].
    discounts: on the way to each successor, [N].
    starts: where the policy begins, [K, D].
    start_weights: the discounted probability of each, [K].
    rng: breaks ties.
  """
  from scipy import sparse  # Slow to import.

  probes = points[:_PROBES]
  queries = np.concatenate([probes, starts, successors])
  nearest, squares = _nearest(points, queries, rng)
  is_itself = nearest[: len(probes)] == np.arange(len(probes))[:, None]
  gaps = np.where(is_itself, np.inf, squares[: len(probes)]).min(axis=1)
  usual, rare = np.quantile(gaps, [0.5, 0.99]) + _TIE_BREAK**2
  nearest, squares = nearest[len(probes) :], squares[len(probes) :]

  is_far = squares.min(axis=1) > _FAR**2 * rare
  probabilities = 1 / (squares + usual)
  probabilities *= (~is_far / probabilities.sum(axis=1))[:, None]
  offsets = np.arange(len(nearest) + 1) * nearest.shape[1]
  moves = sparse.csc_array(
    (probabilities.ravel(), nearest.ravel(), offsets), (len(points), len(nearest))
  )
  mass, onward = moves[:, : len(starts)] @ start_weights, moves[:, len(starts) :]
  visits = np.zeros(len(points))
  for _ in range(_MOST_STEPS):
    visits += mass
    mass = onward @ (discounts * mass)
  if total := mass.sum():  # From here on it only fades.
    visits += mass / (1 - (onward @ (discounts * mass)).sum() / total)
  arrivals = np.concatenate([start_weights, discounts * visits])
  return Occupancy(visits, float(arrivals @ is_far))


def _nearest(
  points: np.ndarray, queries: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
  """The indices of some points near each query, and their squared distances."""
  from scipy import spatial

  width = points.shape[1]
  basis, _ = np.linalg.qr(rng.normal(size=(width, min(width, _SEARCH_DIMENSIONS))))

  def projected(x: np.ndarray) -> np.ndarray:
    # Without a random coordinate, the same few of many equal points would get all.
    return np.column_stack([x @ basis, rng.uniform(0, _TIE_BREAK, len(x))])

  tree, count = spatial.KDTree(projected(points)), min(_NEIGHBOURS, len(points))
  _, nearest = tree.query(projected(queries), count, eps=1)
  interrupts.raise_if_stop_requested()
  squares = [np.sum((points[column] - queries) ** 2, axis=1) for column in nearest.T]
  return nearest, np.stack(squares, axis=1).astype(np.float64)
