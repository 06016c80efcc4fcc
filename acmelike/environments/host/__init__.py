"""Simulators that run outside XLA: Gymnasium, dm_env and EnvPool.

Worker processes import this package, so only `environment` and `simulators` may
import JAX, which `acmelike.core` does.
"""

from typing import TYPE_CHECKING

from acmelike._lazy import lazy_getattr

if TYPE_CHECKING:
  from acmelike.environments.host.environment import make_host_environment

__all__ = ['make_host_environment']

__getattr__ = lazy_getattr(__name__, {'make_host_environment': 'environment'})
