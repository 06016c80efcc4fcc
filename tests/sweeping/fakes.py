import os

import gin

from acmelike import testing


@gin.configurable
def fatal_drift(policy, exit_if_exists):
  """Like a crash in a library, once the run has begun."""
  if os.path.exists(exit_if_exists):
    os._exit(9)
  return testing.Drift(policy)
