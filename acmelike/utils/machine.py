"""What this process may use. Nothing here imports JAX."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import threading
from collections.abc import Iterator, Sequence

# Left alone, every process that touches JAX takes three quarters of a GPU at once.
SHARING_A_GPU = {'XLA_PYTHON_CLIENT_PREALLOCATE': 'false'}


def share_the_gpu() -> None:
  """Has JAX take memory as it needs it, unless the user has chosen otherwise."""
  for name, value in SHARING_A_GPU.items():
    os.environ.setdefault(name, value)


def cores() -> list[int]:
  if hasattr(os, 'sched_getaffinity'):
    return sorted(os.sched_getaffinity(0))
  return list(range(os.cpu_count() or 1))


def pin_to(some_cores: list[int]) -> None:
  """For this thread and those that it starts, where the system has a way."""
  if some_cores and hasattr(os, 'sched_setaffinity'):
    os.sched_setaffinity(0, some_cores)


def pin_each(process_ids: Sequence[int]) -> None:
  """To a core of its own, where its caches stay warm.

  Only if there is one for every core, or several runs would crowd the first cores.
  """
  if hasattr(os, 'sched_setaffinity') and len(process_ids) == len(cores()):
    for process_id, core in zip(process_ids, cores(), strict=True):
      with contextlib.suppress(OSError):
        os.sched_setaffinity(process_id, [core])


@contextlib.contextmanager
def starting_workers() -> Iterator[None]:
  """Threads and processes begun here will not push aside the one that wakes them.

  Otherwise the first worker takes the caller's core before it can wake the rest.
  """
  with contextlib.ExitStack() as stack:
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has the policy.
      if os.sched_getscheduler(0) == os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
    yield


def put_off_full_collections(seconds: float = 30) -> None:
  """While a process of ours starts. Python's collector is the whole program's.

  Importing and tracing make 300,000 objects that last, and each full pass walks them
  all. Later the passes must return, or a simulator's old cycles would pile up.
  """
  young, middle, old = gc.get_threshold()
  gc.set_threshold(50 * young, middle, 1000)
  timer = threading.Timer(seconds, gc.set_threshold, (young, middle, old))
  timer.daemon = True
  timer.start()


def return_free_memory() -> None:
  """Compiling leaves hundreds of megabytes, which glibc keeps for the threads that
  freed them."""
  with contextlib.suppress(AttributeError, OSError, TypeError):  # Others lack it.
    ctypes.CDLL(None).malloc_trim(0)


def may_use_accelerator() -> bool:
  """Whether JAX has a plugin for one, and is not told to keep to the CPU."""
  if os.environ.get('JAX_PLATFORMS') == 'cpu':
    return False
  from importlib import metadata  # Late: every worker imports this module.

  plugins = metadata.entry_points(group='jax_plugins')
  return bool(plugins or importlib.util.find_spec('libtpu'))
