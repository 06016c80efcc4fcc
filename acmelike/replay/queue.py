"""What on-policy agents have in place of a replay buffer."""

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Items, Key, Sample
from acmelike.core.sharding import shard_size
from acmelike.core.trees import take
from acmelike.errors import UsageError
from acmelike.replay.ring import Ring, Unprioritized
from acmelike.replay.terms import Terms


@component
class Queue(Unprioritized):
  """First in, first out, and each item is sampled once.

  A batch is the whole queue, and is ready when the queue is full, so no item waits
  through an update and goes stale. Inserting past `max_size` removes the oldest.

  Attributes:
    max_size: the items in a batch. By default, those of one insert.
  """

  max_size: Count | None = None

  def init(self, item_spec: Items | None) -> Ring:
    if item_spec is None:
      raise UsageError('A Queue needs a source to fill it.')
    (inserted,) = item_spec.valid.shape
    max_size = self.max_size or inserted
    if max_size % inserted:
      raise UsageError(
        f'Queue.max_size = {max_size} would lose items: make it a multiple of the '
        f'{inserted} that the source produces at once, or None.'
      )
    return Ring.empty(item_spec, max_size)

  def most_batches(self, item_spec: Items | None, inserts: int) -> int:
    inserted = item_spec.valid.shape[0] if item_spec else 1
    return inserts * inserted // (self.max_size or inserted)

  def part(self, count: int) -> 'Queue':
    return Queue(self.max_size and shard_size(self, 'max_size', count))

  def reverb_terms(self, inserted: int) -> list[Terms]:
    size = self.max_size or inserted
    return [{'batch_size': size, 'sampler': 'fifo', 'max_times_sampled': 1}]

  def insert(self, state: Ring, items: Items) -> Ring:
    return state.insert(items)

  def can_sample(self, state: Ring) -> jax.Array:
    return state.size == state.capacity

  def sample(self, state: Ring, key: Key) -> tuple[Ring, Sample]:
    max_size = state.capacity
    slots = (state.cursor + jnp.arange(max_size)) % max_size
    sample = Sample(
      take(state.items, slots), keys=slots, probabilities=jnp.ones(max_size)
    )
    return state._replace(size=jnp.int32(0)), sample
