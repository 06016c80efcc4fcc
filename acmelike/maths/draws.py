"""Random draws that jax.random lacks."""

import math

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from acmelike.core import Key, Tree


def log_uniform(
  key: Key, low: float, high: float, shape: tuple[int, ...] = ()
) -> jax.Array:
  return jnp.exp(
    jax.random.uniform(key, shape, jnp.float32, math.log(low), math.log(high))
  )


def log_uniform_integer(key: Key, low: int, high: int) -> jax.Array:
  return jnp.clip(jnp.round(log_uniform(key, low, high)), low, high).astype(jnp.int32)


def normal_like(key: Key, tree: Tree) -> Tree:
  """Standard normal noise in the shapes of `tree`."""
  flat, unravel = ravel_pytree(tree)
  return unravel(jax.random.normal(key, flat.shape, flat.dtype))
