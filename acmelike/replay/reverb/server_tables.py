"""The server's tables that stand for an embedded one, and the pace that they allow."""

import math
import sys
from typing import Any, NamedTuple

import jax

from acmelike.core import Table, Tree
from acmelike.errors import UsageError
from acmelike.replay.reverb.table_spec import UNBOUNDED, Column, Limits, TableSpec
from acmelike.replay.terms import terms_of

# A full table blocks even an item that it holds already, which is what a worker's
# successor may send. So a table that workers fill needs room for one more.
SPARE = 1

_DEFAULTS: dict[str, Any] = {
  'name': 'replay',
  'sampler': 'uniform',
  'remover': 'fifo',
  'priority_exponent': 0.6,
  'max_times_sampled': 0,
}
_RANDOM = ('uniform', 'prioritized')


class ServerTable(NamedTuple):
  """A server's table, and the items that each batch takes from it."""

  spec: TableSpec
  batch_size: int
  dataset: Tree = None  # If that fills it, and not a source.

  @property
  def is_queue(self) -> bool:
    return self.spec.max_times_sampled == 1

  @property
  def stays_ready(self) -> bool:
    limits = self.spec.limits
    return limits.min_diff == -UNBOUNDED and not self.spec.max_times_sampled

  @property
  def least_size(self) -> int:
    """For a whole batch, each item of which may leave the table."""
    leaving = self.batch_size - 1 if self.spec.max_times_sampled else 0
    return self.spec.limits.min_size + leaving

  def is_ready(self, info: Any) -> bool:
    limits, calls = self.spec.limits, info.limiter
    surplus = (
      calls.inserts.completed * limits.samples_per_insert - calls.samples.completed
    )
    return info.size >= self.least_size and surplus - self.batch_size >= limits.min_diff

  def most_batches(self, items: int) -> int:
    if self.dataset is not None:
      return sys.maxsize
    if items < self.least_size:
      return 0
    limits = self.spec.limits
    samples = items * limits.samples_per_insert - limits.min_diff
    return max(0, int(min(samples / self.batch_size, sys.maxsize)))

  def check_pace(self, inserted: int, batches: int, ahead: int) -> None:
    """One thread inserts and then samples, while `ahead` more items may come."""
    limits, name = self.spec.limits, self.spec.name
    if self.least_size > self.spec.max_size:
      raise UsageError(
        f'The Reverb table {name!r} would never give a batch: that needs '
        f'{self.least_size:,} items, and its max_size is {self.spec.max_size:,}.'
      )
    times = self.spec.max_times_sampled
    if self.batch_size > 1 and not times and self.spec.sampler not in _RANDOM:
      raise UsageError(
        f'ReverbTable.sampler = {self.spec.sampler!r} would fill a batch with one '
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


def server_tables(
  table: Table,
  inserted: int | None,
  columns: tuple[Column, ...],
  chosen: dict[str, Any],
) -> list[ServerTable]:
  """The `chosen` settings win in those tables that a source fills."""
  tables = []
  for terms in terms_of(table, inserted or 0):
    dataset = terms.pop('dataset', None)
    settings: dict[str, Any] = (
      _DEFAULTS | {'limits': Limits(terms.pop('min_size', 1))} | terms
    )
    if dataset is not None:
      settings |= {'name': 'dataset', 'max_size': len(jax.tree.leaves(dataset)[0])}
    elif inserted is None:
      raise UsageError(f'A {type(table).__name__} needs a source to fill it.')
    elif settings['max_times_sampled'] == 1:
      size = (settings | chosen)['batch_size'] + SPARE
      limits = Limits(1, 1.0, 0.0, float(chosen.get('max_size', size)))
      settings |= {'name': 'queue', 'max_size': size, 'limits': limits} | chosen
    else:
      settings |= chosen
    if 'prioritized' not in (settings['sampler'], settings['remover']):
      settings['priority_exponent'] = None
    batch_size = settings.pop('batch_size')
    spec = TableSpec(columns=columns, **settings)
    tables.append(ServerTable(spec, batch_size, dataset))
  return tables
