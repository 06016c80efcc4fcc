"""The storage of tables that take inserts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import Items, Tree


class Ring(NamedTuple):
  """The newest items, up to a capacity."""

  items: Tree  # Leaves: [capacity, ...].
  cursor: jax.Array  # The slot to write next.
  size: jax.Array

  @classmethod
  def empty(cls, item_spec: Items, capacity: int) -> 'Ring':
    items = jax.tree.map(
      lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), item_spec.data
    )
    return cls(items, cursor=jnp.int32(0), size=jnp.int32(0))

  @property
  def capacity(self) -> int:
    return len(jax.tree.leaves(self.items)[0])

  def insert(self, items: Items) -> 'Ring':
    """Writes the valid items, at most a capacity of them, over the oldest."""
    capacity = self.capacity
    rank = jnp.cumsum(items.valid, dtype=jnp.int32)
    slots = jnp.where(items.valid, (self.cursor + rank - 1) % capacity, capacity)
    stored = jax.tree.map(
      lambda old, new: old.at[slots].set(new, mode='drop'), self.items, items.data
    )
    cursor = (self.cursor + rank[-1]) % capacity
    return Ring(stored, cursor, size=jnp.minimum(self.size + rank[-1], capacity))
