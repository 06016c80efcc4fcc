"""What this process may use. Nothing here imports JAX."""

import importlib.metadata
import importlib.util
import os


def cores() -> list[int]:
  if hasattr(os, 'sched_getaffinity'):
    return sorted(os.sched_getaffinity(0))
  return list(range(os.cpu_count() or 1))


def pin_to(some_cores: list[int]) -> None:
  """For this thread and those that it starts, where the system has a way."""
  if some_cores and hasattr(os, 'sched_setaffinity'):
    os.sched_setaffinity(0, some_cores)


def may_use_accelerator() -> bool:
  """Whether JAX has a plugin for one, and is not told to keep to the CPU."""
  if os.environ.get('JAX_PLATFORMS') == 'cpu':
    return False
  plugins = importlib.metadata.entry_points(group='jax_plugins')
  return bool(plugins or importlib.util.find_spec('libtpu'))
