"""Sources: from parameters to items."""

from acmelike.sources.environment import EnvironmentSource
from acmelike.sources.evolution import EvolutionSource
from acmelike.sources.guidance import Guidance
from acmelike.sources.guided import GuidedSource, WindowGenerator
from acmelike.sources.level_samplers import (
  FrozenSampler,
  LevelSampler,
  RandomSampler,
  ReplaySampler,
)
from acmelike.sources.level_scores import (
  AlgorithmicRegret,
  FinishedLife,
  L1ValueLoss,
  LevelScore,
  MaxMonteCarlo,
  PositiveValueLoss,
)
from acmelike.sources.lifetimes import Task
from acmelike.sources.meta_gradient import MetaGradientSource
from acmelike.sources.recording import record_episodes

__all__ = [
  'AlgorithmicRegret',
  'EnvironmentSource',
  'EvolutionSource',
  'FinishedLife',
  'FrozenSampler',
  'Guidance',
  'GuidedSource',
  'L1ValueLoss',
  'LevelSampler',
  'LevelScore',
  'MaxMonteCarlo',
  'MetaGradientSource',
  'PositiveValueLoss',
  'RandomSampler',
  'ReplaySampler',
  'Task',
  'WindowGenerator',
  'record_episodes',
]
