"""For testing your own components: a check of each protocol's laws, and small fakes."""

from acmelike.testing.contracts import (
  check_actor,
  check_adder,
  check_environment,
  check_learner,
  check_source,
  check_table,
)
from acmelike.testing.fakes import Drift, LineWalk, Treadmill

__all__ = [
  'Drift',
  'LineWalk',
  'Treadmill',
  'check_actor',
  'check_adder',
  'check_environment',
  'check_learner',
  'check_source',
  'check_table',
]
