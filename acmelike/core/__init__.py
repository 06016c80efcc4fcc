"""The protocols, and the values that pass between their implementations."""

from acmelike.core import across
from acmelike.core.composition import Wrapper, find
from acmelike.core.metrics import Mean, Metrics, Total, failure
from acmelike.core.protocols import (
  Actor,
  Adder,
  Environment,
  HostEnvironment,
  HostTable,
  Learner,
  LevelFamily,
  Simulators,
  Source,
  Table,
  add,
  make_environment_spec,
)
from acmelike.core.specs import ACTION_MASK, EnvironmentSpec, zeros_like_spec
from acmelike.core.types import (
  MEMORY,
  EpisodeTotals,
  Items,
  Key,
  Sample,
  Step,
  TimeStep,
  Transition,
  Tree,
  restart,
  transition,
)

__all__ = [
  'ACTION_MASK',
  'MEMORY',
  'Actor',
  'Adder',
  'Environment',
  'EnvironmentSpec',
  'EpisodeTotals',
  'HostEnvironment',
  'HostTable',
  'Items',
  'Key',
  'Learner',
  'LevelFamily',
  'Mean',
  'Metrics',
  'Sample',
  'Simulators',
  'Source',
  'Step',
  'Table',
  'TimeStep',
  'Total',
  'Transition',
  'Tree',
  'Wrapper',
  'across',
  'add',
  'failure',
  'find',
  'make_environment_spec',
  'restart',
  'transition',
  'zeros_like_spec',
]
