"""A replay buffer and a dataset that are sampled uniformly, with replacement."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Items, Key, Sample, Tree
from acmelike.core.random_bits import fast_random
from acmelike.core.sharding import shard_size
from acmelike.replay.ring import NewestItems, Ring, Unprioritized
from acmelike.replay.terms import Terms


def _draw(items: Tree, size: Any, batch_size: int, key: Key) -> Sample:
  """A batch from the first `size` items."""
  slots = fast_random(jax.random.randint, key, (batch_size,), 0, size)
  data = jax.tree.map(lambda x: jnp.asarray(x)[slots], items)
  return Sample(data, keys=slots, probabilities=jnp.full(batch_size, 1 / size))


@component
class UniformTable(NewestItems, Unprioritized):
  """A uniform replay buffer of the newest items that a source has produced.

  Attributes:
    batch_size: the items in a batch.
    max_size: past this many items, the oldest go.
    min_size: the warm-up: there is no batch until the table has this many.
  """

  batch_size: Count = 256
  max_size: Count = 1_000_000
  min_size: Count = 1000

  def init(self, item_spec: Items | None) -> Ring:
    return self._empty_ring(item_spec)

  def insert(self, state: Ring, items: Items) -> Ring:
    return state.insert(items)

  def can_sample(self, state: Ring) -> jax.Array:
    return state.size >= self.min_size

  def sample(self, state: Ring, key: Key) -> tuple[Ring, Sample]:
    return state, _draw(state.items, state.size, self.batch_size, key)


@component
class DatasetTable(Unprioritized):
  """Holds a dataset, which never changes: inserts pass it by, and it has no state.

  Attributes:
    dataset: items whose leaves are [size, ...].
    batch_size: the items in a batch.
  """

  dataset: Tree = dataclasses.field(repr=False)
  batch_size: Count = 256

  def with_dataset(self, dataset: Tree) -> 'DatasetTable':
    return dataclasses.replace(self, dataset=dataset)

  def part(self, count: int) -> 'DatasetTable':
    return dataclasses.replace(self, batch_size=shard_size(self, 'batch_size', count))

  def reverb_terms(self, inserted: int) -> list[Terms]:
    return [{'batch_size': self.batch_size, 'dataset': self.dataset}]

  def init(self, item_spec: Items | None) -> Tree:
    return ()

  def insert(self, state: Tree, items: Items) -> Tree:
    return state

  def can_sample(self, state: Tree) -> jax.Array:
    return jnp.bool(True)

  def sample(self, state: Tree, key: Key) -> tuple[Tree, Sample]:
    size = len(jax.tree.leaves(self.dataset)[0])
    return state, _draw(self.dataset, size, self.batch_size, key)
