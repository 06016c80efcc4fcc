"""A replay buffer for data that is generated anew now and then."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Items, Key, Sample, Tree, zeros_like_spec
from acmelike.errors import UsageError
from acmelike.replay.ring import Unprioritized
from acmelike.replay.terms import Terms


class _State(NamedTuple):
  items: Tree  # Leaves: [generations, items in an insert, ...], the valid ones first.
  sizes: jax.Array  # [generations]
  cursor: jax.Array  # The generation to replace next.


@component
class GenerationTable(Unprioritized):
  """A replay buffer in which each insert, a generation, replaces the oldest whole.

  Each gives an equal fraction of a batch, to within one item, whatever its size.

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

  def reverb_terms(self, inserted: int) -> list[Terms]:
    """Nearly: there the oldest items go one by one."""
    return [{'batch_size': self.batch_size, 'max_size': self.generations * inserted}]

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
