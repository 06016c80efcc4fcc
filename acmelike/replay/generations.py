"""A table of the latest few inserts, for data that is made anew now and then."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Items, Key, Sample, Tree, zeros_like_spec
from acmelike.errors import UsageError


class _State(NamedTuple):
  items: Tree  # Leaves: [generations, items in an insert, ...], the valid ones first.
  sizes: jax.Array  # [generations]
  cursor: jax.Array  # The generation to replace next.


@component
class GenerationTable:
  """Each insert is a generation, and replaces the oldest one whole.

  Those that it holds share a batch equally, to within one item, whatever their sizes.

  Attributes:
    batch_size: the items in a batch.
    generations: how many it keeps.
  """

  batch_size: Count = 256
  generations: Count = 1

  def init(self, item_spec: Items | None) -> _State:
    if item_spec is None:
      raise UsageError('A GenerationTable needs a source to fill it.')
    items = zeros_like_spec(item_spec.data, (self.generations,))
    return _State(items, jnp.zeros(self.generations, jnp.int32), jnp.int32(0))

  def insert(self, state: _State, items: Items) -> _State:
    (order,) = jnp.nonzero(items.valid, size=len(items.valid))
    stored = jax.tree.map(
      lambda old, new: old.at[state.cursor].set(jnp.asarray(new)[order]),
      state.items,
      items.data,
    )
    sizes = state.sizes.at[state.cursor].set(jnp.sum(items.valid, dtype=jnp.int32))
    return _State(stored, sizes, (state.cursor + 1) % self.generations)

  def can_sample(self, state: _State) -> jax.Array:
    return state.sizes.any()

  def sample(self, state: _State, key: Key) -> tuple[_State, Sample]:
    (held,) = jnp.nonzero(state.sizes, size=self.generations)
    count = jnp.count_nonzero(state.sizes)
    turn_key, key = jax.random.split(key)
    turns = jnp.arange(self.batch_size) + jax.random.randint(turn_key, (), 0, count)
    generation = held[turns % count]
    sizes = state.sizes[generation]
    slots = jax.random.randint(key, (self.batch_size,), 0, sizes)
    data = jax.tree.map(lambda x: x[generation, slots], state.items)
    return state, Sample(data, slots, probabilities=1 / (count * sizes))

  def update_priorities(
    self, state: _State, keys: jax.Array, priorities: jax.Array
  ) -> _State:
    del keys, priorities
    return state
