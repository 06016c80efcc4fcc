"""A dataset's items in memory-mapped shards, which a `DatasetTable` reads by slot."""

import dataclasses
import math
import mmap
import pathlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Tree
from acmelike.core.trees import take

_AT_ONCE = 2048  # Reads that the disk is given. Each holds a page or more in memory.


def as_records(items: Tree) -> np.ndarray:
  """Bytes [N, record]. An item's lie together, so that it takes one read."""
  flat = (x.reshape(len(x), math.prod(x.shape[1:])) for x in jax.tree.leaves(items))
  return np.hstack([np.ascontiguousarray(x).view(np.uint8) for x in flat])


class Shards:
  """Files of records, one after another.

  Args:
    paths: the files, in order.
    item: the shapes and dtypes of one item.
    hold: whatever keeps the files in place for as long as it lasts.
  """

  def __init__(self, paths: Sequence[pathlib.Path], item: Tree, hold: Any = None):
    self.item, self._hold, self._maps = item, hold, []
    self._widths = [x.size * x.dtype.itemsize for x in jax.tree.leaves(item)]
    self.item_bytes: int = sum(self._widths)
    for path in paths:
      with open(path, 'rb') as file:
        self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
      self._maps[-1].madvise(mmap.MADV_RANDOM)  # Or each read brings its neighbours.
    self._starts = np.cumsum([0, *(len(x) // self.item_bytes for x in self._maps)])
    self.size = int(self._starts[-1])

  def read(self, slots: Any) -> Tree:
    """The items in these slots [...], as NumPy arrays [..., *shape]."""
    wanted = np.asarray(slots, np.int64).reshape(-1)
    records = np.empty((len(wanted), self.item_bytes), np.uint8)
    for places in np.split(np.argsort(wanted), range(_AT_ONCE, len(wanted), _AT_ONCE)):
      records[places] = self._records(wanted[places])
    leaves, structure = jax.tree.flatten(self.item)
    columns = np.split(records, np.cumsum(self._widths)[:-1], axis=1)
    arrays = [
      column.copy().view(leaf.dtype).reshape(np.shape(slots) + leaf.shape)
      for leaf, column in zip(leaves, columns, strict=True)
    ]
    return jax.tree.unflatten(structure, arrays)

  def _records(self, slots: np.ndarray) -> np.ndarray:
    """For slots in rising order."""
    width, found = self.item_bytes, []
    groups = np.split(slots, np.searchsorted(slots, self._starts[1:-1]))
    each = zip(self._maps, groups, self._starts, strict=False)
    parts = [(memory, own - start) for memory, own, start in each if len(own)]
    for memory, rows in parts:  # All are asked for before any is awaited.
      for offset in (rows * width).tolist():
        lead = offset % mmap.PAGESIZE
        memory.madvise(mmap.MADV_WILLNEED, offset - lead, lead + width)
    for memory, rows in parts:
      found.append(np.frombuffer(memory, np.uint8).reshape(-1, width)[rows])
      memory.madvise(mmap.MADV_DONTNEED)  # The system's cache keeps what it can.
    return np.concatenate(found)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StreamedItems:
  """Stands for the arrays of a dataset. It may hold K batches that were read ahead.

  Attributes:
    shards: all the items.
    slots: those of each such batch, [K, B].
    batches: their items, [K, B, ...].
  """

  shards: Shards = dataclasses.field(metadata={'static': True})
  slots: Any = None
  batches: Tree = None

  def with_batches(self, slots: np.ndarray) -> 'StreamedItems':
    return StreamedItems(self.shards, slots, self.shards.read(slots))

  def at(self, slots: jax.Array) -> Tree:
    """In compiled code. A batch that was not foreseen is only slower."""

    def read() -> Tree:
      shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*slots.shape, *x.shape), x.dtype),
        self.shards.item,
      )
      return jax.pure_callback(
        self.shards.read, shapes, slots, vmap_method='expand_dims'
      )

    if self.slots is None:
      return read()
    is_it = (self.slots == slots).all(axis=1)
    return jax.lax.cond(is_it.any(), lambda: take(self.batches, is_it.argmax()), read)


def size_of(items: Tree) -> int:
  """How many there are, whether they are streamed or in arrays."""
  if isinstance(items, StreamedItems):
    return items.shards.size
  return len(jax.tree.leaves(items)[0])


def items_at(items: Tree, slots: Any) -> Tree:
  """Likewise, for slots of NumPy's or of JAX's."""
  on_host = isinstance(slots, np.ndarray)
  if isinstance(items, StreamedItems):
    return items.shards.read(slots) if on_host else items.at(slots)
  return jax.tree.map(lambda x: (np if on_host else jnp).asarray(x)[slots], items)
