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


def seldom(
  condition: jax.Array,
  function: Callable[..., Tree],
  arguments: tuple[Tree, ...],
  otherwise: Tree,
) -> Tree:
  """`function(*arguments) if condition else otherwise`, for a costly function.

  Under `vmap`, `lax.cond` would compute it for every row. This does so for the rows
  that need it, a sixteenth of all at a time.
  """

  @jax.custom_batching.custom_vmap
  def choose(condition: jax.Array, arguments: Tree, otherwise: Tree) -> Tree:
    return jax.lax.cond(condition, lambda: function(*arguments), lambda: otherwise)

  @choose.def_vmap
  def choose_for_all(count: int, are_batched: Tree, *inputs: Tree) -> Tree:
    wanted, arguments, otherwise = jax.tree.map(
      lambda x, is_batched: x if is_batched else jax.lax.broadcast(x, (count,)),
      inputs,
      tuple(are_batched),
    )
    results = _fill_where(function, arguments, wanted, -(-count // 16), otherwise)
    return results, jax.tree.map(lambda _: True, results)

  return choose(condition, arguments, otherwise)


def map_where(
  function: Callable[..., jax.Array],
  arguments: tuple[Tree, ...],
  wanted: jax.Array,
  chunk_size: int,
) -> jax.Array:
  """A scalar for each `wanted` [N] row, and NaN for the rest, which cost nothing."""
  blank = jnp.full(len(wanted), jnp.nan)
  return _fill_where(function, arguments, wanted, chunk_size, blank)


def _fill_where(
  function: Callable[..., Tree],
  arguments: tuple[Tree, ...],
  wanted: jax.Array,
  chunk_size: int,
  results: Tree,
) -> Tree:
  (rows,) = jnp.nonzero(wanted, size=len(wanted))

  def add_chunk(number: jax.Array, results: Tree) -> Tree:
    places = number * chunk_size + jnp.arange(chunk_size)
    chunk = rows[jnp.minimum(places, wanted.sum() - 1)]
    values = jax.vmap(function)(*jax.tree.map(lambda x: x[chunk], arguments))
    return jax.tree.map(lambda old, new: old.at[chunk].set(new), results, values)

  num_chunks = -(-wanted.sum() // chunk_size)
  return jax.lax.fori_loop(0, num_chunks, add_chunk, results)
