"""How hard XLA optimises."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_WITHOUT_YNN: dict[str, Any] = {'xla_cpu_experimental_ynn_fusion_type': ''}


def compiler_options(
  runs_once: bool = False, only_batches: bool = False
) -> dict[str, Any]:
  """For an outermost `jax.jit`.

  On a CPU, LLVM's level 1 compiles these programs in two thirds of the default's
  time, and they run as fast. What runs once is not worth optimising at all.

  XLA has two libraries of matrix products. Its default, YNNPACK, starts sooner, which
  acting needs; the other is the faster in a program with `only_batches` to learn from.
  """
  is_off = jax.config.values['jax_disable_most_optimizations']
  if is_off or jax.default_backend() != 'cpu':
    return {}
  return {
    'xla_backend_optimization_level': 0 if runs_once else 1,
    'xla_cpu_prefer_vector_width': 512,  # Ignored where there are no such vectors.
    **(_WITHOUT_YNN if only_batches and _can_do_without_ynn() else {}),
  }


@functools.cache
def _can_do_without_ynn() -> bool:
  """The option is experimental, so a later XLA may not know it."""
  try:
    jax.jit(lambda: None).lower().compile(_WITHOUT_YNN)
  except jax.errors.JaxRuntimeError:
    return False
  return True


def run_once(function: Callable[[], Any]) -> Any:
  """The function's result as NumPy arrays, also while JAX traces something else."""
  compiled = jax.jit(function).lower().compile(compiler_options(runs_once=True))
  return jax.device_get(compiled())
