"""64-bit counters, as their low and high words: JAX has no int64 by default."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def new() -> jax.Array:
  return jnp.zeros(2, jnp.uint32)


def add(counter: jax.Array, amount: Any = 1) -> jax.Array:
  low = counter[0] + jnp.asarray(amount).astype(jnp.uint32)
  return jnp.stack([low, counter[1] + (low < counter[0])])


def read(counter: jax.Array) -> int:
  low, high = np.asarray(counter).tolist()
  return high << 32 | low
