"""The table of on-policy agents."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Items, Key, Sample, Tree
from acmelike.errors import UsageError


class _State(NamedTuple):
  items: Tree  # A ring, [max_size, ...].
  cursor: jax.Array  # The slot to write next.
  size: jax.Array


@component
class Queue:
  """First in, first out, and each item is sampled once.

  A batch is the whole queue, and is ready when the queue is full, so no item waits
  through an update and goes stale. Inserting past `max_size` removes the oldest.

  Attributes:
    max_size: the items in a batch. By default, those of one insert.
  """

  max_size: Count | None = None

  def init(self, item_spec: Items) -> _State:
    (inserted,) = item_spec.valid.shape
    max_size = self.max_size or inserted
    if max_size % inserted:
      raise UsageError(
        f'Queue.max_size = {max_size} would lose items: make it a multiple of the '
        f'{inserted} that the source produces at once, or None.'
      )
    items = jax.tree.map(
      lambda x: jnp.zeros((max_size, *x.shape[1:]), x.dtype), item_spec.data
    )
    return _State(items, cursor=jnp.int32(0), size=jnp.int32(0))

  def most_batches(self, item_spec: Items, inserts: int) -> int:
    (inserted,) = item_spec.valid.shape
    return inserts * inserted // (self.max_size or inserted)

  def insert(self, state: _State, items: Items) -> _State:
    max_size = _capacity(state)
    rank = jnp.cumsum(items.valid, dtype=jnp.int32)
    slots = jnp.where(items.valid, (state.cursor + rank - 1) % max_size, max_size)
    ring = jax.tree.map(
      lambda old, new: old.at[slots].set(new, mode='drop'), state.items, items.data
    )
    cursor = (state.cursor + rank[-1]) % max_size
    return _State(ring, cursor, size=jnp.minimum(state.size + rank[-1], max_size))

  def can_sample(self, state: _State) -> jax.Array:
    return state.size == _capacity(state)

  def sample(self, state: _State, key: Key) -> tuple[_State, Sample]:
    del key
    max_size = _capacity(state)
    slots = (state.cursor + jnp.arange(max_size)) % max_size
    data = jax.tree.map(lambda x: x[slots], state.items)
    sample = Sample(data, keys=slots, probabilities=jnp.ones(max_size))
    return state._replace(size=jnp.int32(0)), sample

  def update_priorities(
    self, state: _State, keys: jax.Array, priorities: jax.Array
  ) -> _State:
    del keys, priorities
    return state


def _capacity(state: _State) -> int:
  return len(jax.tree.leaves(state.items)[0])
