"""Mathematics that networks and learners share."""

from acmelike.maths.minibatches import minibatch_indices
from acmelike.maths.moments import Moments
from acmelike.maths.optimizer import Optimizer
from acmelike.maths.schedules import (
  Schedule,
  cosine_decay,
  exponential_decay,
  linear_decay,
  no_decay,
)

__all__ = [
  'Moments',
  'Optimizer',
  'Schedule',
  'cosine_decay',
  'exponential_decay',
  'linear_decay',
  'minibatch_indices',
  'no_decay',
]
