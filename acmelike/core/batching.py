"""Work on many rows, a chunk at a time, with the function traced once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from acmelike.core.trees import merge_leading_axes
from acmelike.core.types import Tree

# Fewer rows are as fast whole. Past that, chunks that fit a CPU's cache are faster.
_MOST_WHOLE, _CHUNK_SIZE = 2**16, 2**13


def map_in_chunks(
  function: Callable[..., Tree], arguments: tuple[Tree, ...], chunk_size: int
) -> Tree:
  """The results for every row of the arguments, whose leaves are [N, ...]."""
  return _in_chunks(lambda rows: jax.vmap(function)(*rows), arguments, chunk_size)


def apply_in_chunks(network: Callable[[Tree], Tree], rows: Tree) -> Tree:
  """`network(rows)`. On a CPU, it and its derivatives keep no layer for every row.

  The result's leaves must broadcast against each other to [N, ...].
  """
  if _count(rows) <= _MOST_WHOLE or jax.default_backend() != 'cpu':
    return network(rows)

  @jax.checkpoint
  def on_chunk(rows: Tree) -> Tree:
    leaves, form = jax.tree.flatten(network(rows))
    return jax.tree.unflatten(form, jnp.broadcast_arrays(*leaves))

  return _in_chunks(on_chunk, rows, _CHUNK_SIZE)


def _in_chunks(function: Callable[[Tree], Tree], rows: Tree, chunk_size: int) -> Tree:
  count = _count(rows)
  num_chunks = -(-count // chunk_size)
  if num_chunks == 1:
    return function(rows)
  places = jnp.minimum(jnp.arange(num_chunks * -(-count // num_chunks)), count - 1)
  results = jax.lax.map(
    lambda chunk: function(jax.tree.map(lambda x: x[chunk], rows)),
    places.reshape(num_chunks, -1),
  )
  return jax.tree.map(lambda x: x[:count], merge_leading_axes(results))


def _count(rows: Tree) -> int:
  return len(jax.tree.leaves(rows)[0])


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
