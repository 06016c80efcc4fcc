"""Hidden layers in bfloat16, with float32 weights, outputs and losses."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import haiku as hk
import jax.numpy as jnp

Precision = Literal['float32', 'bfloat16']


@contextlib.contextmanager
def computing_in(precision: Precision) -> Iterator[Any]:
  """Haiku's modules here keep float32 weights, and read them as the dtype yielded."""
  if precision == 'float32':
    yield jnp.result_type(float)  # Or float64, where JAX has that on.
    return

  def create(make: Any, shape: Any, dtype: Any, init: Any, context: Any) -> Any:
    return make(shape, jnp.float32, init)

  def read(get: Any, value: Any, context: Any) -> Any:
    return get(value).astype(precision)

  with hk.custom_creator(create), hk.custom_getter(read):
    yield jnp.dtype(precision)
