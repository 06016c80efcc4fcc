"""Finds the column that tells apart units logged side by side: tanks, machines.

Three things speak for a column: its name; that times no longer repeat or go back once
rows are grouped by it; and that observations then move less from row to row. Two of
them settle it. One alone is a doubt, which the user must settle.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from acmelike.datasets.tabular import clocks, columns
from acmelike.datasets.tabular.rows import Arrays, Rows, filled
from acmelike.errors import UsageError

Pairs = tuple[np.ndarray, np.ndarray]  # Indices of rows.

_FEATURES = 64
_PAIRS = 20_000
_CALMER, _ROUGHER = 0.5, 1.2  # Ratios of movement.
_FAR_CALMER = 0.15


@dataclasses.dataclass(frozen=True)
class Candidate:
  """What speaks for one column, whose labels `codes` numbers."""

  name: str
  codes: np.ndarray
  takes_turns: bool
  is_named: bool
  orders_time: bool
  movement: float

  @property
  def signs(self) -> int:
    return self.is_named + self.orders_time + (self.movement < _CALMER)


def find_units(
  arrays: Arrays, spare: Arrays, rows: Rows, ended: np.ndarray
) -> Candidate | None:
  """The column, if there is one.

  Args:
    spare: a number for each label of the columns that may name units.
    ended: the rows after which an episode or file ends anyway.
  """
  role = _time_role(arrays, rows)
  times = arrays[role] if role else filled(arrays, np.nan)
  weighed = (_weigh(name, codes, arrays, times, ended) for name, codes in spare.items())
  cases = list(filter(None, weighed))
  cases.sort(key=lambda case: (-case.signs, not case.orders_time, case.movement))
  if cases and cases[0].signs >= 2:
    return cases[0]
  for case in cases:
    is_one_run_each = not case.takes_turns and _once_each(case.codes)
    if is_one_run_each and columns.names_unit(case.name):
      return case
  if 'jumps' in arrays:  # Each row is a whole transition, in any order.
    return None
  doubts = [case.name for case in cases if _is_doubtful(case)]
  if role and (row := _mixed_at(times, arrays, ended, bool(doubts))) is not None:
    unit = repr(doubts[0]) if doubts else "'the column that tells them apart'"
    raise UsageError(
      f'{rows.places(row + 1)}, column {rows.roles[role][0]!r}: the time is repeated, '
      f'here and in other rows, as if several units were logged together. Bind '
      f'Layout.unit = {unit}; or Layout.unit = [], if each row follows from the last.'
    )
  if doubts:
    raise UsageError(
      f'{rows.origin}, column {doubts[0]!r}: its values take turns, as if several '
      f'units were logged together. Bind Layout.unit = {doubts[0]!r}; or Layout.unit = '
      '[], if each row follows from the last.'
    )
  return None


def suspects(arrays: Arrays, spare: Arrays) -> list[np.ndarray]:
  """The columns that may turn out to name units, once summaries are gone."""
  if 'unit' in arrays:
    return [arrays['unit']]
  return [
    codes
    for name, codes in spare.items()
    if columns.names_unit(name)
    or columns.names_id(name)
    or (not columns.names_time_part(name) and _calm(codes, arrays) < _CALMER)
  ]


def observed_labels(arrays: Arrays, rows: Rows) -> dict[str, np.ndarray]:
  """The observation's columns that may name units, with a number for each label.

  Most whole numbers there are states, such as a tank's level, so more must speak for
  them than for a spare column.
  """
  names, seen = rows.roles['observation'], arrays['observation'].reshape(rows.size, -1)
  found = {}
  for name, values in zip(names, seen.T[:_FEATURES], strict=False):
    is_named = columns.names_unit(name) or columns.names_id(name)
    is_few = is_named or len(np.unique(values[:200])) <= 4
    if len(names) == seen.shape[1] and is_few and np.mean(values[:200] % 1 == 0) > 0.8:
      codes = np.unique(values, return_inverse=True)[1]
      first, then = _successive(codes)
      if len(first):
        units = np.count_nonzero(np.bincount(codes) > 1)
        usual, longest = np.quantile(then - first, [0.5, 0.9], method='lower')
        rotates = units > 1 and 0.75 * units <= usual <= longest <= 1.5 * units
        is_strict = rotates and usual == longest and len(first) >= 10
        limit = _CALMER if is_named and rotates else _FAR_CALMER
        if (is_named and is_strict) or (
          (is_named or rotates) and _calm(codes, arrays) < limit
        ):
          found[name] = codes
  return found


def _successive(codes: np.ndarray) -> Pairs:
  """Each row, and the next with its label."""
  order = np.argsort(codes, kind='stable')
  same = codes[order[:-1]] == codes[order[1:]]
  return order[:-1][same], order[1:][same]


def _calm(codes: np.ndarray, arrays: Arrays) -> float:
  """The movement within labels, against between them. Totals would swamp a mean."""
  (first, then), changes = _successive(codes), np.diff(codes, append=codes[-1]) != 0
  # Only near the changes: a plant that has settled is calm under any label.
  so_far = np.cumsum(np.concatenate([np.zeros(11, bool), changes, np.zeros(10, bool)]))
  near = (so_far[21:] > so_far[:-21])[first]
  if not near.any():
    return 1
  pairs, turns = (first[near], then[near]), np.flatnonzero(changes)
  across = turns, turns + 1
  return min(_movement(arrays, pairs, across, f) for f in (np.mean, np.median))


def _time_role(arrays: Arrays, rows: Rows) -> str | None:
  for role in ('time', 'clock', 'step'):
    if role in arrays:
      advance = np.diff(arrays[role])
      if not clocks.may_be_temperature(rows.roles[role][0], advance):
        return role
  return None


def _weigh(
  name: str, codes: np.ndarray, arrays: Arrays, times: np.ndarray, ended: np.ndarray
) -> Candidate | None:
  turns = (codes[1:] != codes[:-1]) & ~ended[:-1]
  is_few = 2 * len(np.unique(codes)) <= len(codes)
  is_filled = np.mean(codes < 0) < 0.1
  if not (turns.any() and is_few and is_filled) or columns.names_time_part(name):
    return None
  first, then = _successive(codes)
  same = ~arrays['bad'][first]
  if 'episode' in arrays:
    same &= arrays['episode'][first] == arrays['episode'][then]
  else:
    same &= ~ended[first]
  first, then = first[same], then[same]
  if not len(first):
    return None
  clashes = np.count_nonzero((np.diff(times) <= 0) & turns)
  left = np.count_nonzero(times[then] <= times[first])
  before = np.flatnonzero(turns)
  # Only rows that the grouping joins tell, unless there are none.
  joined = then > first + 1
  pairs = (first[joined], then[joined]) if joined.any() else (first, then)
  takes_turns = bool(3 * joined.sum() > len(first))
  return Candidate(
    name=name,
    codes=codes,
    takes_turns=takes_turns,
    is_named=columns.names_unit(name) or (takes_turns and columns.names_id(name)),
    orders_time=bool(5 * clashes > len(before) and 4 * left < clashes),
    movement=_movement(arrays, pairs, (before, before + 1)),
  )


def _is_doubtful(case: Candidate) -> bool:
  if not case.takes_turns:
    return False
  if case.orders_time or columns.names_unit(case.name):
    return case.movement < _ROUGHER
  return case.movement < _CALMER / 1.5


def _once_each(codes: np.ndarray) -> bool:
  return np.count_nonzero(np.diff(codes)) + 1 == len(np.unique(codes))


def _mixed_at(
  times: np.ndarray, arrays: Arrays, ended: np.ndarray, in_doubt: bool
) -> int | None:
  """The first row whose time repeats, unless the clock is merely coarse."""
  repeats = (np.diff(times) == 0) & ~ended[:-1]
  edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False))
  if len(edges) < 4:
    return None
  units = int(np.median(edges[1::2] - edges[::2])) + 1
  first = np.flatnonzero(repeats[: len(times) - units])
  episode = np.cumsum(ended) - ended
  first = first[episode[first] == episode[first + units]]
  if len(first) < 2:
    return None
  movement = _movement(arrays, (first, first + units), (first, first + 1))
  is_regular = 5 * repeats.sum() > 2 * (~ended).sum() and units <= 8
  is_clear = in_doubt or movement < _CALMER
  is_coarse = movement >= _ROUGHER and len(first) >= 10
  return int(edges[0]) if is_clear or (is_regular and not is_coarse) else None


def _movement(
  arrays: Arrays, pairs: Pairs, others: Pairs, average: Callable = np.mean
) -> float:
  """How far observations move within some pairs of rows, against within others."""
  seen = arrays['observation'].reshape(len(arrays['observation']), -1)[:, :_FEATURES]

  def distance(first: np.ndarray, then: np.ndarray) -> np.ndarray:
    some = slice(None, None, 1 + len(first) // _PAIRS)
    moves = np.abs(seen[then[some]].astype(np.float64) - seen[first[some]])
    return average(np.where(np.isfinite(moves), moves, 0), axis=0)

  ours, theirs = distance(*pairs), distance(*others)
  moving = (ours > 0) & (theirs > 0)  # A label may just spell out one feature.
  ratios = ours[moving] / theirs[moving]
  weight = len(pairs[0]) / (len(pairs[0]) + 8)  # A few may be close by chance.
  return float(np.exp(weight * np.log(ratios).mean())) if moving.any() else 1.0
