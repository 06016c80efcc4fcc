"""Shards of sources and tables, for several devices or workers."""

from typing import Any

from acmelike.core.abilities import Mergeable, Shardable
from acmelike.core.composition import find, look_up, with_setting
from acmelike.core.protocols import Source, Table
from acmelike.core.traits import SourceTraits
from acmelike.core.types import Key, Tree
from acmelike.errors import UsageError


def shard_size(owner: Any, field: str, count: int) -> int:
  """One of a component's fields, divided among `count` shards."""
  size = look_up(owner, field)
  if size % count:
    raise UsageError(
      f'{type(owner).__name__}.{field} = {size:,} cannot be split evenly among {count} '
      f'devices. The next number that can is {size + -size % count:,}.'
    )
  return size // count


def shard_of_table(table: Table, count: int) -> Any:
  if shardable := find(Shardable, table):
    return shardable.part(count)
  raise UsageError(
    f'A {type(table).__name__} cannot be split among devices: it has no part(count).'
  )


class Sharding:
  """Splits a source along its batch of environments or agents."""

  def __init__(self, source: Source):
    traits = SourceTraits.of(source)
    if traits.row_count_field is None:
      raise UsageError(
        f'A {type(source).__name__} cannot be split among devices or workers: it has '
        'no row_count_field. See docs/scaling.md.'
      )
    self._source, self._shared_fields = source, traits.shared_fields
    self.field: str = traits.row_count_field
    self.size: int = look_up(source, self.field)
    self.mergeable = find(Mergeable, source)
    # An inner source's `produce_shard` would skip a wrapper's own `produce`.
    if traits.shared_fields and not (self.mergeable and 'produce_shard' in dir(source)):
      raise UsageError(
        f'A {type(source).__name__} has shared_fields, so to be split it needs the '
        'methods produce_shard, of its own, and merge. See docs/scaling.md.'
      )

  def shard(self, size: int) -> Source:
    return with_setting(self._source, self.field, size)

  def batched(self, state: Tree) -> Tree:
    """The state without what all shards share. Leaves: [size, ...]."""
    blanks = dict.fromkeys(self._shared_fields, ())
    return state._replace(**blanks) if blanks else state

  def with_batched(self, state: Tree, batched: Tree) -> Tree:
    shared = {name: state._asdict()[name] for name in self._shared_fields}
    return batched._replace(**shared) if shared else batched


def produce_shard(shard: Source, state: Tree, params: Tree, key: Key) -> Any:
  """The new state, items, metrics, and the outcomes [size, ...] for `merge`."""
  if mergeable := find(Mergeable, shard):
    return mergeable.produce_shard(state, params, key)
  return *shard.produce(state, params, key), ()
