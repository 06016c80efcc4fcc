"""Sources: from parameters to items."""

from acmelike.sources.diffusion.builder import ModelBuilder
from acmelike.sources.diffusion.guidance import Guidance
from acmelike.sources.diffusion.guided import GuidedSource, WindowGenerator
from acmelike.sources.meta.builder import RuleBuilder
from acmelike.sources.meta.evolution import EvolutionSource
from acmelike.sources.meta.lessons import LessonSource
from acmelike.sources.meta.level_samplers import (
  FrozenSampler,
  LevelSampler,
  RandomSampler,
  ReplaySampler,
)
from acmelike.sources.meta.level_scores import (
  AlgorithmicRegret,
  FinishedLife,
  L1ValueLoss,
  LevelScore,
  MaxMonteCarlo,
  PositiveValueLoss,
)
from acmelike.sources.meta.lifetimes import Task
from acmelike.sources.meta.meta_gradient import MetaGradientSource
from acmelike.sources.rollout.environment import EnvironmentSource
from acmelike.sources.rollout.recording import record_episodes

__all__ = [
  'AlgorithmicRegret',
  'EnvironmentSource',
  'EvolutionSource',
  'FinishedLife',
  'FrozenSampler',
  'Guidance',
  'GuidedSource',
  'L1ValueLoss',
  'LessonSource',
  'LevelSampler',
  'LevelScore',
  'MaxMonteCarlo',
  'MetaGradientSource',
  'ModelBuilder',
  'PositiveValueLoss',
  'RandomSampler',
  'ReplaySampler',
  'RuleBuilder',
  'Task',
  'WindowGenerator',
  'record_episodes',
]
