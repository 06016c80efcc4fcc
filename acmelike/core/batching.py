"""Work on a large batch in chunks, with the function traced once; and a sparse cond."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from acmelike.core.trees import merge_leading_axes, take
from acmelike.core.types import Tree

# A smaller batch is as fast whole. Past that, chunks that fit a CPU's cache are faster.
_MOST_WHOLE, _CHUNK_SIZE = 2**16, 2**13
_STEPS_AT_ONCE = 640


def map_in_chunks(
  function: Callable[..., Tree], arguments: tuple[Tree, ...], chunk_size: int
) -> Tree:
  """The results for every item of the arguments, whose leaves are [N, ...]."""
  return _in_chunks(lambda batch: jax.vmap(function)(*batch), arguments, chunk_size)


def agents_at_once(steps_each: int) -> int:
  """A chunk size, given the steps in an agent's update. On a CPU, a chunk's arrays then
  stay in one core's cache, and are too small for XLA to hand to another thread."""
  return max(1, _STEPS_AT_ONCE // steps_each) if jax.default_backend() == 'cpu' else 32


def apply_in_chunks(network: Callable[[Tree], Tree], batch: Tree) -> Tree:
  """`network(batch)`. On a CPU, it and its derivatives keep one chunk's activations.

  The result's leaves must broadcast against each other to [N, ...].
  """
  if _count(batch) <= _MOST_WHOLE or jax.default_backend() != 'cpu':
    return network(batch)

  @jax.checkpoint
  def on_chunk(batch: Tree) -> Tree:
    leaves, structure = jax.tree.flatten(network(batch))
    return jax.tree.unflatten(structure, jnp.broadcast_arrays(*leaves))

  return _in_chunks(on_chunk, batch, _CHUNK_SIZE)


def _in_chunks(function: Callable[[Tree], Tree], batch: Tree, chunk_size: int) -> Tree:
  count = _count(batch)
  num_chunks = -(-count // chunk_size)
  if num_chunks == 1:
    return function(batch)
  at = jnp.minimum(jnp.arange(num_chunks * -(-count // num_chunks)), count - 1)
  results = jax.lax.map(lambda i: function(take(batch, i)), at.reshape(num_chunks, -1))
  return jax.tree.map(lambda x: x[:count], merge_leading_axes(results))


def _count(batch: Tree) -> int:
  return len(jax.tree.leaves(batch)[0])


def sparse_cond(
  condition: jax.Array,
  function: Callable[..., Tree],
  arguments: tuple[Tree, ...],
  otherwise: Tree,
) -> Tree:
  """`function(*arguments) if condition else otherwise`, for a costly function.

  Under `vmap`, `lax.cond` would compute it for every item. This does so for those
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
    results = map_where(function, arguments, wanted, -(-count // 16), otherwise)
    return results, jax.tree.map(lambda _: True, results)

  return choose(condition, arguments, otherwise)


def map_where(
  function: Callable[..., Tree],
  arguments: tuple[Tree, ...],
  wanted: jax.Array,
  chunk_size: int,
  results: Tree,
) -> Tree:
  """`results`, with the function's in place for the `wanted` [N] items alone."""
  (indices,) = jnp.nonzero(wanted, size=len(wanted))

  def add_chunk(number: jax.Array, results: Tree) -> Tree:
    at = number * chunk_size + jnp.arange(chunk_size)
    chunk = indices[jnp.minimum(at, wanted.sum() - 1)]
    values = jax.vmap(function)(*take(arguments, chunk))
    return jax.tree.map(lambda old, new: old.at[chunk].set(new), results, values)

  num_chunks = -(-wanted.sum() // chunk_size)
  return jax.lax.fori_loop(0, num_chunks, add_chunk, results)
