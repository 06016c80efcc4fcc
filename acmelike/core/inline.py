"""A second client of XLA's CPU, for acting between a simulator's steps.

JAX's own hands each call to another thread, which makes a small actor's half as slow
again, and runs one program at a time, so an actor would wait for the learner. This one
runs programs in the calling thread. Arrays pass between the two as NumPy's.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from acmelike.core.trees import is_key
from acmelike.core.types import Tree


@functools.cache
def device() -> Any:
  """None if there can be none."""
  if jax.default_backend() != 'cpu':
    return None
  try:
    from jaxlib.xla_client import make_cpu_client

    client: Any = make_cpu_client(asynchronous=False)
    return client.devices()[0]
  except (ImportError, TypeError):  # jaxlib does not promise to keep it.
    return None


def call(function: Callable[..., Tree], *arguments: Tree) -> Tree:
  """`function(*arguments)`, with all of its JAX work on that device."""
  if device() is None:
    return function(*arguments)
  with jax.default_device(device()):
    results = function(*jax.tree.map(_handed_over, arguments))
  return jax.tree.map(_handed_over, results)


def _handed_over(x: Any) -> Any:
  if not isinstance(x, jax.Array):
    return x
  if is_key(x):
    data: Any = np.asarray(jax.random.key_data(x))
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
  return np.asarray(x)
