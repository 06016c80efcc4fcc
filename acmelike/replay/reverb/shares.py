"""The server's tables that stand for an embedded one, and the pace that they allow."""

import math
import sys
from typing import Any, NamedTuple

import jax

from acmelike.core import Table, Tree
from acmelike.errors import UsageError
from acmelike.replay.generations import GenerationTable
from acmelike.replay.mixed import MixedTable
from acmelike.replay.prioritized import PrioritizedTable
from acmelike.replay.queue import Queue
from acmelike.replay.reverb.layout import UNBOUNDED, Column, Layout, Limits
from acmelike.replay.uniform import DatasetTable, UniformTable

# A full table blocks even an item that it holds already, which is what a worker's
# successor may send. So a table that workers fill needs room for one more.
SPARE = 1

_RANDOM = ('uniform', 'prioritized')


class Share(NamedTuple):
  """A server's table, and the items that each batch takes from it."""

  layout: Layout
  batch_size: int
  dataset: Tree = None  # If that fills it, and not a source.

  @property
  def is_queue(self) -> bool:
    return self.layout.max_times_sampled == 1

  @property
  def stays_ready(self) -> bool:
    limits = self.layout.limits
    return limits.min_diff == -UNBOUNDED and not self.layout.max_times_sampled

  @property
  def least_size(self) -> int:
    """For a whole batch, each item of which may leave the table."""
    leaving = self.batch_size - 1 if self.layout.max_times_sampled else 0
    return self.layout.limits.min_size + leaving

  def is_ready(self, info: Any) -> bool:
    limits, calls = self.layout.limits, info.limiter
    surplus = (
      calls.inserts.completed * limits.samples_per_insert - calls.samples.completed
    )
    return info.size >= self.least_size and surplus - self.batch_size >= limits.min_diff

  def most_batches(self, items: int) -> int:
    if self.dataset is not None:
      return sys.maxsize
    if items < self.least_size:
      return 0
    limits = self.layout.limits
    samples = items * limits.samples_per_insert - limits.min_diff
    return max(0, int(min(samples / self.batch_size, sys.maxsize)))

  def check_pace(self, inserted: int, batches: int, ahead: int) -> None:
    """One thread inserts and then samples, while `ahead` more items may come."""
    limits, name = self.layout.limits, self.layout.name
    if self.least_size > self.layout.max_size:
      raise UsageError(
        f'The Reverb table {name!r} would never give a batch: that needs '
        f'{self.least_size:,} items, and its max_size is {self.layout.max_size:,}.'
      )
    times = self.layout.max_times_sampled
    if self.batch_size > 1 and not times and self.layout.sampler not in _RANDOM:
      raise UsageError(
        f'ReverbTable.sampler = {self.layout.sampler!r} would fill a batch with one '
        'item, since none ever leaves. Set ReverbTable.max_times_sampled.'
      )
    if self.dataset is not None or limits.max_diff == UNBOUNDED:
      return
    refusal = f'The rate limiter of the Reverb table {name!r} would deadlock:'
    if 0 < times < limits.samples_per_insert:
      raise UsageError(
        f'{refusal} it wants {limits.samples_per_insert:g} samples of each item, and '
        f'ReverbTable.max_times_sampled is {times}.'
      )
    owed, taken = inserted * limits.samples_per_insert, batches * self.batch_size
    if taken < owed:
      raise UsageError(
        f'{refusal} each iteration inserts {inserted:,} items, which call for '
        f'{owed:,.0f} samples, but takes at most {taken:,}. Lower samples_per_insert, '
        'or raise Phase.updates_per_step or Phase.updates_per_iteration.'
      )
    # What a batch may leave behind, and then what arrives before the next.
    left = self.batch_size - self.is_queue * math.gcd(self.batch_size, inserted)
    first = (limits.min_size - 1) * limits.samples_per_insert
    coming = (inserted + ahead) * limits.samples_per_insert
    short = max(limits.min_diff + left, first) + coming - limits.max_diff
    if short > 0:
      setting = (
        'ReverbTable.max_size' if self.is_queue else 'SampleToInsertRatio.error_buffer'
      )
      raise UsageError(
        f'{refusal} it has no room for the {inserted + ahead:,} items that come '
        f'between batches of {self.batch_size:,}. Raise {setting} by '
        f'{math.ceil(short):,}.'
      )


def make_shares(
  table: Table,
  inserted: int | None,
  columns: tuple[Column, ...],
  chosen: dict[str, Any],
) -> list[Share]:
  """The `chosen` settings win in those tables that a source fills."""
  if isinstance(table, MixedTable):
    return [
      share
      for each in table.tables
      for share in make_shares(each, inserted, columns, chosen)
    ]
  settings: dict[str, Any] = {
    'name': 'replay',
    'sampler': 'uniform',
    'remover': 'fifo',
    'priority_exponent': getattr(table, 'priority_exponent', 0.6),
    'max_times_sampled': 0,
  }
  dataset = None
  if isinstance(table, DatasetTable):
    dataset, size = table.dataset, len(jax.tree.leaves(table.dataset)[0])
    settings |= {'name': 'dataset', 'max_size': size, 'limits': Limits(1)}
    settings['batch_size'] = table.batch_size
  elif inserted is None:
    raise UsageError(f'A {type(table).__name__} needs a source to fill it.')
  elif isinstance(table, Queue):
    settings |= {'name': 'queue', 'sampler': 'fifo', 'max_times_sampled': 1}
    batch_size = chosen.get('batch_size', table.max_size or inserted)
    settings |= {'batch_size': batch_size, 'max_size': batch_size + SPARE, **chosen}
    settings.setdefault('limits', Limits(1, 1.0, 0.0, float(settings['max_size'])))
  elif isinstance(table, UniformTable | PrioritizedTable):
    if isinstance(table, PrioritizedTable):
      settings['sampler'] = 'prioritized'
    settings |= {'batch_size': table.batch_size, 'max_size': table.max_size}
    settings |= {'limits': Limits(table.min_size), **chosen}
  elif isinstance(table, GenerationTable):  # Nearly: the oldest items go one by one.
    size = table.generations * inserted
    settings |= {'batch_size': table.batch_size, 'max_size': size}
    settings |= {'limits': Limits(1), **chosen}
  else:
    raise UsageError(
      f'Reverb has no table like a {type(table).__name__}. In place of the overlay, '
      "bind Phase.table = @ReverbTable, and describe it in Reverb's terms."
    )
  if 'prioritized' not in (settings['sampler'], settings['remover']):
    settings['priority_exponent'] = None
  batch_size = settings.pop('batch_size')
  return [Share(Layout(columns=columns, **settings), batch_size, dataset)]
