"""How hard XLA optimises."""

from collections.abc import Callable
from typing import Any

import jax


def compiler_options(runs_once: bool = False) -> dict[str, Any]:
  """For an outermost `jax.jit`.

  On a CPU, LLVM's level 1 compiles these programs in two thirds of the default's
  time, and they run as fast. What runs once is not worth optimising at all.
  """
  is_off = jax.config.values['jax_disable_most_optimizations']
  if is_off or jax.default_backend() != 'cpu':
    return {}
  return {
    'xla_backend_optimization_level': 0 if runs_once else 1,
    'xla_cpu_prefer_vector_width': 512,  # Ignored where there are no such vectors.
  }


def run_once(function: Callable[[], Any]) -> Any:
  """The function's result as NumPy arrays, also while JAX traces something else."""
  compiled = jax.jit(function).lower().compile(compiler_options(runs_once=True))
  return jax.device_get(compiled())
