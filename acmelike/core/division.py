"""Sources and tables in parts, for several devices or workers.

`Source` and `Table` say what one must have to be divided.
"""

import dataclasses
from typing import Any

from acmelike.core.protocols import Source, Table
from acmelike.core.types import Key, Tree
from acmelike.errors import UsageError


def equal_share(owner: Any, field: str, count: int) -> int:
  """A `count`th of one of a component's fields."""
  size = getattr(owner, field)
  if size % count:
    raise UsageError(
      f'{type(owner).__name__}.{field} = {size:,} cannot be split evenly among {count} '
      f'devices. The next number that can is {size + -size % count:,}.'
    )
  return size // count


def part_of_table(table: Table, count: int) -> Table:
  if not hasattr(table, 'part'):
    raise UsageError(
      f'A {type(table).__name__} cannot be split among devices: it has no part(count).'
    )
  return table.part(count)


class Division:
  """A source whose rows, such as environments or agents, are played in parts."""

  def __init__(self, source: Source):
    if not hasattr(source, 'row_count_field'):
      raise UsageError(
        f'A {type(source).__name__} cannot be split among devices or workers: it has '
        'no row_count_field. See docs/scaling.md.'
      )
    self.source: Any = source
    self.field: str = source.row_count_field
    self.num_rows: int = getattr(source, self.field)
    self.shared_fields: tuple[str, ...] = getattr(source, 'shared_fields', ())

  def part(self, num_rows: int) -> Source:
    return dataclasses.replace(self.source, **{self.field: num_rows})

  def rows(self, state: Tree) -> Tree:
    """The state without what all rows share. Leaves: [rows, ...]."""
    blanks = dict.fromkeys(self.shared_fields, ())
    return state._replace(**blanks) if blanks else state

  def with_rows(self, state: Tree, rows: Tree) -> Tree:
    shared = {name: getattr(state, name) for name in self.shared_fields}
    return rows._replace(**shared) if shared else rows

  def regroup(self, state: Tree, outcomes: Tree, key: Key) -> Any:
    """The state and more metrics, once all rows have been played."""
    if not self.shared_fields:
      return state, {}
    return self.source.regroup(state, outcomes, key)


def play(part: Any, rows: Tree, params: Tree, key: Key) -> Any:
  """The new rows, items, metrics, and the outcomes [rows, ...] for `regroup`."""
  if getattr(part, 'shared_fields', ()):
    return part.play(rows, params, key)
  return *part.produce(rows, params, key), ()
