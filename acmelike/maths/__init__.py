"""Mathematics that networks and learners share."""

from acmelike.maths.minibatches import minibatch_indices
from acmelike.maths.moments import Moments
from acmelike.maths.optimizer import Optimizer
from acmelike.maths.schedules import Schedule, constant, cosine_decay, linear_decay

__all__ = [
  'Moments',
  'Optimizer',
  'Schedule',
  'constant',
  'cosine_decay',
  'linear_decay',
  'minibatch_indices',
]
