"""`jax.vmap`, a chunk at a time, with the function traced once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core.trees import merge_leading_axes
from acmelike.core.types import Tree


def map_in_chunks(
  function: Callable[..., Tree], arguments: tuple[Tree, ...], chunk_size: int
) -> Tree:
  """The results for every row of the arguments, whose leaves are [N, ...]."""
  count = len(jax.tree.leaves(arguments)[0])
  num_chunks = -(-count // chunk_size)
  if num_chunks == 1:
    return jax.vmap(function)(*arguments)
  rows = np.minimum(np.arange(num_chunks * -(-count // num_chunks)), count - 1)
  results = jax.lax.map(
    lambda chunk: jax.vmap(function)(*jax.tree.map(lambda x: x[chunk], arguments)),
    rows.reshape(num_chunks, -1),
  )
  return jax.tree.map(lambda x: x[:count], merge_leading_axes(results))


def map_where(
  function: Callable[..., jax.Array],
  arguments: tuple[Tree, ...],
  wanted: jax.Array,
  chunk_size: int,
) -> jax.Array:
  """A scalar for each `wanted` [N] row, and NaN for the rest, which cost nothing."""
  (rows,) = jnp.nonzero(wanted, size=len(wanted))

  def add_chunk(number: jax.Array, results: jax.Array) -> jax.Array:
    places = number * chunk_size + jnp.arange(chunk_size)
    chunk = rows[jnp.minimum(places, wanted.sum() - 1)]
    values = jax.vmap(function)(*jax.tree.map(lambda x: x[chunk], arguments))
    return results.at[chunk].set(values)

  num_chunks = -(-wanted.sum() // chunk_size)
  return jax.lax.fori_loop(0, num_chunks, add_chunk, jnp.full(len(wanted), jnp.nan))
