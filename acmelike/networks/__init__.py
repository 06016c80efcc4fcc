"""Haiku networks whose inputs and outputs follow from the environment's specs."""

from acmelike.networks.budget_policy import BudgetPolicy
from acmelike.networks.diffusion_policy import DiffusionPolicy, ResidualNoiseNetwork
from acmelike.networks.disco_heads import DiscoHeads
from acmelike.networks.distributions import (
  Categorical,
  Distribution,
  Gaussian,
  SquashedGaussian,
)
from acmelike.networks.memory import History, Memory
from acmelike.networks.motion import MotionTorso
from acmelike.networks.observations import Features
from acmelike.networks.policy import EpsilonGreedyParams, PolicyNetwork, PolicyParams
from acmelike.networks.torsos import ConvTorso, GridTorso, MLPTorso
from acmelike.networks.trajectory_model import TrajectoryModel
from acmelike.networks.unet import UNet
from acmelike.networks.update_rule import PredictionNetwork, UpdateRule
from acmelike.networks.value import ValueNetwork
from acmelike.networks.value_heads import (
  CategoricalValueHead,
  ImplicitQuantileHead,
  QuantileHead,
  Returns,
  ScalarHead,
  ValueHead,
)

__all__ = [
  'BudgetPolicy',
  'Categorical',
  'CategoricalValueHead',
  'ConvTorso',
  'DiffusionPolicy',
  'DiscoHeads',
  'Distribution',
  'EpsilonGreedyParams',
  'Features',
  'Gaussian',
  'GridTorso',
  'History',
  'ImplicitQuantileHead',
  'MLPTorso',
  'Memory',
  'MotionTorso',
  'PolicyNetwork',
  'PolicyParams',
  'PredictionNetwork',
  'QuantileHead',
  'ResidualNoiseNetwork',
  'Returns',
  'ScalarHead',
  'SquashedGaussian',
  'TrajectoryModel',
  'UNet',
  'UpdateRule',
  'ValueHead',
  'ValueNetwork',
]
