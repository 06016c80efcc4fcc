"""Leaves only steps among the rows, each followed by the next of its own log."""

import numpy as np

from acmelike.datasets import buffers
from acmelike.datasets.tabular import boundaries, clocks
from acmelike.datasets.tabular.rows import Arrays, Places, Rows, filled
from acmelike.datasets.tabular.summaries import find_summaries
from acmelike.datasets.tabular.units import find_units, observed_labels, suspects
from acmelike.errors import UsageError

SUMMARY = 'a summary of other rows'


def arrange(arrays: Arrays, rows: Rows) -> None:
  """Changes the arrays in place, and adds 'bad', and maybe 'unit' and 'section'."""
  spare, faults = rows.clues.finish(), arrays.pop('fault')
  arrays['bad'] = faults > 0
  if rows.layout.unit is None and not rows.is_standard:
    spare |= observed_labels(arrays, rows)
  summaries = filled(arrays, False)
  if 'mark' in arrays:
    summaries = find_summaries(arrays, rows, suspects(arrays, spare))
  rows.count_faults(faults * ~summaries)
  if summaries.any():
    _drop(arrays, spare, rows, summaries)
  if 'episode' in arrays and _take_turns(arrays['episode']):
    _group_by(arrays, spare, rows, 'episode')
    rows.notes.append(
      f'Rows of different {rows.roles["episode"][0]!r} take turns, and are regrouped.'
    )
  clocks.choose_reading(arrays, rows)
  is_mixed = 'unit' in arrays
  if rows.layout.unit is None:
    ended = boundaries.flagged(arrays) | boundaries.label_changes(arrays)
    ended[rows.file_ends] = True
    if unit := find_units(arrays, spare, rows, ended):
      arrays['unit'], is_mixed = unit.codes, unit.takes_turns or unit.orders_time
      rows.notes.append(f'Each {unit.name!r} is a log of its own (see Layout.unit).')
  if is_mixed:
    _group_by(arrays, {}, rows, 'unit')


def successors(arrays: Arrays, rows: np.ndarray) -> np.ndarray:
  """The next observations of some rows, in a file that has them."""
  seen, jump_rows = arrays['observation'], arrays['jump_rows']
  index = np.searchsorted(jump_rows, rows)  # The last row is always among them.
  found = arrays['jumps'][index]
  repeated = jump_rows[index] != rows
  found[repeated] = seen[rows[repeated] + 1]
  return found


def _drop(arrays: Arrays, spare: Arrays, rows: Rows, summaries: np.ndarray) -> None:
  if summaries.all():
    raise UsageError(f'{rows.origin} holds summaries, but no steps.')
  rows.dropped[SUMMARY] = int(summaries.sum())
  rows.notes.append(
    f'Totals, means and the like are not steps. The first: '
    f'{rows.places(int(np.argmax(summaries)))}. Layout.drop_summary_rows = False '
    'keeps them.'
  )
  if 'episode' not in arrays or rows.layout.drop_bad_rows:
    arrays['section'] = np.cumsum(summaries)  # A subtotal closes something.
  kept = np.flatnonzero(~summaries)
  _track_order(arrays, rows, kept)
  for role in arrays.keys() - {'jumps', 'jump_rows'}:
    arrays[role] = buffers.keep_rows(arrays[role], ~summaries)
  spare.update({name: codes[kept] for name, codes in spare.items()})
  if 'episode' in arrays:
    arrays['episode'] = np.unique(arrays['episode'], return_inverse=True)[1]
  ends = np.searchsorted(kept, rows.file_ends, 'right') - 1
  rows.size, rows.file_ends = len(kept), np.unique(ends[ends >= 0]).tolist()


def _take_turns(labels: np.ndarray) -> bool:
  turns = np.count_nonzero(labels[1:] != labels[:-1])
  # Long runs under an old label are new episodes: logs that were appended.
  return bool(turns > labels.max() and 3 * turns >= len(labels))


def _group_by(arrays: Arrays, spare: Arrays, rows: Rows, role: str) -> None:
  """Brings together the rows of each label within a file."""
  files = np.searchsorted(rows.file_ends, np.arange(0, rows.size, like=arrays[role]))
  order = np.argsort(arrays[role], kind='stable')
  order = order[np.argsort(files[order], kind='stable')]
  arrays.pop('section', None)  # Each holds rows of every label.
  _track_order(arrays, rows, order)
  for name in arrays.keys() - {'jumps', 'jump_rows'}:
    arrays[name] = arrays[name][order]
  spare.update({name: codes[order] for name, codes in spare.items()})


def _track_order(arrays: Arrays, rows: Rows, order: np.ndarray) -> None:
  """Keeps next observations and places true for rows that will be in this order."""
  if 'jumps' in arrays:
    is_jump = filled(arrays, False)
    is_jump[arrays['jump_rows']] = True
    parted = np.append(np.diff(order) != 1, True) | is_jump[order]
    arrays['jumps'] = successors(arrays, order[parted])
    arrays['jump_rows'] = np.flatnonzero(parted)
  places = rows.places
  rows.places = Places([0], [lambda row: places(order[row])])
