"""The median stopping rule (Golovin et al. 2017), on results within the cost limit.

Optuna's own pruners need the study in the trial's process, and have no value that is
worse than every other, which is what a return over the limit must be.
"""

import statistics
from collections.abc import Sequence

from acmelike.tuning.objective import Curve, Objective

FEWEST_PEERS, MOST_PEERS = 5, 50
_FROM, _UNTIL = (
  0.29,
  0.85,
)  # Of the budget. Before, curves say little; after, it is spent.
_SLACK = 0.02  # Trials with other batch sizes are evaluated at slightly other steps.


def is_hopeless(curve: Curve, peers: Sequence[Curve], objective: Objective) -> bool:
  """Whether its best so far is below that of most earlier trials at the same point."""
  if not curve or len(peers) < FEWEST_PEERS:
    return False
  start, end = min(x[0][0] for x in peers), max(x[-1][0] for x in peers)
  position, span = curve[-1][0], end - start
  if not start + _FROM * span <= position < start + _UNTIL * span:
    return False

  def best(points: Curve) -> float:
    values = [value for at, value in points if at <= position + _SLACK * span]
    return max(map(objective.signed, [None, *values]))

  return best(curve) < statistics.median_low(map(best, peers))
