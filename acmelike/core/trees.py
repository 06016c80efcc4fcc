"""Small operations on pytrees of arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core.types import Tree


def by_path(tree: Tree) -> dict[str, Any]:
  """The leaves under names such as 'learner/policy/weights', in flattening order."""
  return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _name(path: Any) -> str:
  return jax.tree_util.keystr(path, simple=True, separator='/')


def first_difference(old: Tree, new: Tree) -> str | None:
  """Where two trees first differ in their paths, shapes or dtypes, in words."""
  before, after = (
    {path: f'{x.dtype}{list(x.shape)}' for path, x in by_path(tree).items()}
    for tree in (old, new)
  )
  for path in before | after:
    was, now = before.get(path, 'nothing'), after.get(path, 'nothing')
    if was != now:
      return f'{path or "it"} goes from {was} to {now}'
  return None


def take(tree: Tree, index: Any) -> Tree:
  return jax.tree.map(lambda x: x[index], tree)


def batch_where(condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
  """For each item, one of two trees. `condition`: [N]; leaves: [N, ...]."""

  def select(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(condition.reshape((-1,) + (1,) * (jnp.ndim(y) - 1)), x, y)

  return jax.tree.map(select, if_true, if_false)


def merge_leading_axes(tree: Tree) -> Tree:
  """Leaves [A, B, ...] become [A * B, ...]."""
  return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def split_leading_axis(tree: Tree, length: int) -> Tree:
  """Leaves [A * length, ...] become [A, length, ...]."""
  return jax.tree.map(lambda x: x.reshape(len(x) // length, length, *x.shape[1:]), tree)


def all_finite(tree: Tree) -> jax.Array:
  return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def is_key(leaf: Any) -> bool:
  is_plain = isinstance(leaf.dtype, np.dtype)  # Far quicker to ask.
  return not is_plain and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def strongly_typed(tree: Tree) -> Tree:
  """Without weak types, such as Python scalars have, which would cause recompiles."""
  arrays = jax.tree.map(jnp.asarray, tree)
  return jax.tree.map(lambda x: x if is_key(x) else x.astype(x.dtype), arrays)


def paths_where(test: Callable[[np.ndarray], np.ndarray], tree: Tree) -> list[str]:
  """The names of the float leaves in which `test` holds anywhere, found on the host."""
  return [
    _name(path)
    for path, leaf in jax.tree.leaves_with_path(tree)
    if jnp.issubdtype(leaf.dtype, jnp.floating) and test(np.asarray(leaf)).any()
  ]
