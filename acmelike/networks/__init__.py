"""Haiku networks whose inputs and outputs follow from the environment's specs."""

from acmelike.networks.distributions import Categorical, Distribution, Gaussian
from acmelike.networks.observations import Features
from acmelike.networks.policy import PolicyNetwork, PolicyParams
from acmelike.networks.torsos import ConvTorso, MLPTorso
from acmelike.networks.update_rule import (
  PredictionNetwork,
  RuleInputs,
  RuleTargets,
  UpdateRule,
)
from acmelike.networks.value import ValueNetwork

__all__ = [
  'Categorical',
  'ConvTorso',
  'Distribution',
  'Features',
  'Gaussian',
  'MLPTorso',
  'PolicyNetwork',
  'PolicyParams',
  'PredictionNetwork',
  'RuleInputs',
  'RuleTargets',
  'UpdateRule',
  'ValueNetwork',
]
