"""Collectives: reductions over a batch that may be sharded across devices.

On one device, each is the plain operation. All shards have the same size.
"""

from collections.abc import Callable
from typing import Any

import jax

from acmelike.core.types import Key, Tree

AXIS = 'devices'

_device_count = jax.make_user_context(1)  # Unlike a global, it keys JAX's caches.


def devices(count: int) -> Any:
  """A context in which a batch is split that many ways, along `AXIS`."""
  return _device_count(count)


def alone() -> Any:
  """A context for work that belongs to one item, such as an inner agent's update."""
  return _device_count(1)


def count() -> int:
  return _device_count.value


def mean(tree: Tree) -> Tree:
  """Of the devices' values: give it the mean of this device's shard."""
  return jax.lax.pmean(tree, AXIS) if count() > 1 else tree


def total(tree: Tree) -> Tree:
  return jax.lax.psum(tree, AXIS) if count() > 1 else tree


def maximum(tree: Tree) -> Tree:
  return jax.lax.pmax(tree, AXIS) if count() > 1 else tree


def variance(x: jax.Array) -> jax.Array:
  """Along the first axis, over the whole batch."""
  if count() == 1:
    return x.var(axis=0)
  own_mean = x.mean(axis=0)
  return mean(x.var(axis=0) + (own_mean - mean(own_mean)) ** 2)


def all_gather(tree: Tree) -> Tree:
  """Leaves [B, ...] become [devices * B, ...]."""
  return jax.lax.all_gather(tree, AXIS, tiled=True) if count() > 1 else tree


def local_shard(tree: Tree, axis: int = 0) -> Tree:
  """This device's shard of a whole batch."""
  if count() == 1:
    return tree

  def shard(x: jax.Array) -> jax.Array:
    size = x.shape[axis] // count()
    return jax.lax.dynamic_slice_in_dim(x, jax.lax.axis_index(AXIS) * size, size, axis)

  return jax.tree.map(shard, tree)


def local_key(key: Key) -> Key:
  """A different key on each device, from one that they share."""
  return jax.random.fold_in(key, jax.lax.axis_index(AXIS)) if count() > 1 else key


def noise(draw: Callable[[tuple[int]], Tree], size: int) -> Tree:
  """`draw((size,))`, as the same items would get it on one device."""
  return local_shard(draw((size * count(),)))
