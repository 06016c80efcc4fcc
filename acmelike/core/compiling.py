"""How hard XLA optimises."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

_WITHOUT_YNN = 'xla_cpu_experimental_ynn_fusion_type', ''
_NO_YNN_CONVOLUTIONS = (
  _WITHOUT_YNN[0],
  'LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE',
)
_FEWER_COPIES = 'xla_cpu_copy_insertion_use_region_analysis', True
_WHOLE_KERNELS = 'xla_disable_hlo_passes', 'cpu-parallel-task-assigner'
_IN_TURN = 'xla_cpu_scheduler_type', 'CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED'
_UNVECTORIZED = 'xla_cpu_use_fusion_emitters', False
_DETERMINISTIC = 'xla_gpu_deterministic_ops', True


def compiler_options(
  runs_once: bool = False,
  runs_briefly: bool = False,
  only_batches: bool = False,
  is_small: bool = False,
  batch_size: object = None,
) -> dict[str, Any]:
  """For an outermost `jax.jit`.

  On a CPU, LLVM's level 1 compiles these programs in two thirds of the default's
  time, and they run as fast.

  Args:
    runs_once: it is not worth optimising at all.
    runs_briefly: it is not worth vectorising, which doubles the time to compile.
    only_batches: it has no small matrix products. Those need XLA's default library,
      YNNPACK, which starts sooner. The other is faster at large ones, and two to three
      times as fast at convolutions.
    is_small: its kernels take less time than handing part of one to another thread.
    batch_size: of a replay table. From 256, a closer look at which copies are needed
      pays. A small update from one is fastest with its kernels in turn.
  """
  is_off = jax.config.values['jax_disable_most_optimizations']
  if is_off or jax.default_backend() != 'cpu':
    return repeatable_options()
  replayed = batch_size if isinstance(batch_size, int) else 0
  wanted = {
    _WITHOUT_YNN: only_batches,
    _NO_YNN_CONVOLUTIONS: not only_batches,
    _FEWER_COPIES: replayed >= 256,
    _WHOLE_KERNELS: is_small,
    _IN_TURN: is_small and replayed and not only_batches,
    _UNVECTORIZED: runs_once or runs_briefly,
  }
  return {
    'xla_backend_optimization_level': 0 if runs_once else 1,
    'xla_cpu_prefer_vector_width': 512,  # Ignored where there are no such vectors.
    **dict(x for x, is_wanted in wanted.items() if is_wanted and _is_known(*x)),
  }


def repeatable_options() -> dict[str, Any]:
  """For an outermost `jax.jit` whose results must repeat bit for bit.

  On a GPU, XLA otherwise adds in whatever order threads arrive, and picks kernels by
  timing them. A choice in XLA_FLAGS stands. We set none there, since a flag that XLA
  does not know aborts the process, and it would also bind the user's own programs.
  """
  is_chosen = _DETERMINISTIC[0] in os.environ.get('XLA_FLAGS', '')
  if jax.default_backend() != 'gpu' or is_chosen or not _is_known(*_DETERMINISTIC):
    return {}
  return dict([_DETERMINISTIC])


@functools.cache
def _is_known(option: str, value: Any) -> bool:
  """XLA does not promise to keep its options."""
  try:
    jax.jit(lambda: None).lower().compile({option: value})
  except jax.errors.JaxRuntimeError:
    return False
  return True


def run_once(function: Callable[[], Any]) -> Any:
  """The function's result as NumPy arrays, also while JAX traces something else."""
  compiled = jax.jit(function).lower().compile(compiler_options(runs_once=True))
  return jax.device_get(compiled())
