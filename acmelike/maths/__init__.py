"""Mathematics that networks and learners share."""

from acmelike.maths.ddpm import DDPM
from acmelike.maths.edm import HeunSampler
from acmelike.maths.moments import Moments
from acmelike.maths.optimizer import Optimizer
from acmelike.maths.reward_scale import RewardScale
from acmelike.maths.schedules import (
  Schedule,
  cosine_decay,
  exponential_decay,
  late_decay,
  linear_decay,
  no_decay,
  warmup_cosine_decay,
)
from acmelike.maths.value_losses import (
  ExpectileLoss,
  ExponentialLoss,
  QuantileLoss,
  ValueLoss,
)
from acmelike.utils.lazy import LazyModule

# It takes half a second, and serves only rlax's distributions, which we do not use.
LazyModule('distrax', DistributionLike=object).stand_in_while_importing('rlax')

__all__ = [
  'DDPM',
  'ExpectileLoss',
  'ExponentialLoss',
  'HeunSampler',
  'Moments',
  'Optimizer',
  'QuantileLoss',
  'RewardScale',
  'Schedule',
  'ValueLoss',
  'cosine_decay',
  'exponential_decay',
  'late_decay',
  'linear_decay',
  'no_decay',
  'warmup_cosine_decay',
]
