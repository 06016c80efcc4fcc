"""Simulators that run outside XLA: Gymnasium, dm_env and EnvPool.

Worker processes import this package, so only `environment` and `simulators` may
import JAX, which `acmelike.core` does.
"""
