"""Finds the rows that sum up others, by their labels and by their numbers."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from acmelike.datasets.lazy_imports import pa
from acmelike.datasets.tabular import clues
from acmelike.datasets.tabular.clues import Mark
from acmelike.datasets.tabular.rows import Arrays, Rows, filled

_COLUMNS = 6  # Of the observation, and of the action, that are compared.
_FOOTER = 8  # Rows at a file's end, or start.
_PATIENCE = 50  # Odd rows in between that turn out to be steps.
# A row with each mark is a summary if a step is less likely than this to fit as well.
_P_VALUE = {Mark.NONE: 1e-3, Mark.ODD: 3e-3, Mark.WORDED: 0.05, Mark.FOREIGN: 0.1}
_P_VALUE_IN_SERIES = 0.02  # For each of several that have no mark.
_P_VALUE_OF_EXTREMES = 2e-5  # For all of a footer's minima, maxima and the like.
_FAR = 2.5  # Times the largest step: a sum that no step comes near.


def find_summaries(arrays: Arrays, rows: Rows, units: list[np.ndarray]) -> np.ndarray:
  """A mask. A row that is neither surely a step nor a summary is bad.

  `units` are the columns, as numbers, whose labels may each have their own summaries.
  """
  marks = np.maximum(arrays.pop('mark'), _marks_of_labels(arrays, rows))
  found = marks == Mark.SURE
  unusable = arrays['bad'] & (not rows.layout.drop_bad_rows)
  marks[unusable & (marks == Mark.NONE)] = Mark.ODD
  ends = np.add(rows.file_ends, 1)
  for file in map(slice, [0, *ends[:-1]], ends):
    values = _numbers(arrays, rows, file)
    every = np.arange(file.start, file.stop, like=values)
    # Units come first, since a grand total leaves out their totals.
    groups: list[Any] = [x for codes in units for x in _groups(codes[file])]
    for own in (*groups, slice(None)):
      some = every[own]
      labels = arrays['episode'][some] if 'episode' in arrays else None
      with warnings.catch_warnings(action='ignore'):  # Of columns that are all NaN.
        found[some] = _search(values[own], marks[some], labels, found[some])
      marks[some[found[some]]] = Mark.SURE
  if (doubtful := (marks == Mark.FOREIGN) & ~found & ~arrays['bad']).any():
    reason = 'it is labelled unlike the steps, and may be a summary'
    hint = ' Layout.drop_summary_rows = False takes them for steps.'
    rows.reject(doubtful, f': {reason}', reason, hint)
    arrays['bad'] |= doubtful
  return found


def _groups(codes: np.ndarray) -> list[np.ndarray]:
  order = np.argsort(codes, kind='stable')
  groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
  return [rows for rows in groups if 2 < len(rows) < len(codes)]


def _marks_of_labels(arrays: Arrays, rows: Rows) -> np.ndarray:
  """A summary's label in the episode column makes an episode of one row."""
  marks = filled(arrays, 0, np.int8)
  if 'episode' not in arrays or not rows.labels:
    return marks
  codes = arrays['episode']
  changes = np.diff(codes, prepend=-1, append=-1) != 0
  alone, counts = changes[:-1] & changes[1:], np.bincount(codes)
  names = [' '.join(map(str, label)) for label in rows.labels]
  texts = pa.array(names)
  worded = (clues.is_total(texts) | clues.is_statistic(texts))[codes]
  numbered = np.array([any(map(str.isdigit, name)) for name in names])
  marks[worded & alone] = Mark.WORDED
  if 3 * alone.sum() > 2 * rows.size:  # Episodes take turns, or are that short.
    alone &= counts[codes] == 1
  if 2 * alone.sum() <= rows.size:
    marks[alone & ~worded] = Mark.ODD
  if 2 * numbered[codes].sum() > rows.size and numbered[codes[~alone]].all():
    marks[alone & ~numbered[codes]] = Mark.FOREIGN
  marks[alone & worded] = Mark.SURE
  return marks


def _numbers(arrays: Arrays, rows: Rows, file: slice) -> np.ndarray:
  """[rows, columns], as the file has them: a reward that is computed is not."""
  roles = ['action', 'observation']
  roles = roles if rows.reward_is_computed else ['reward', *roles]
  parts = [arrays[role][file] for role in roles]
  parts = [x.reshape(len(x), -1)[:, :_COLUMNS] for x in parts]
  return np.concatenate(parts, axis=1, dtype=np.float32)


def _search(
  values: np.ndarray, marks: np.ndarray, labels: np.ndarray | None, found: np.ndarray
) -> np.ndarray:
  """`found`, with the other summaries of one file, or of one unit in it."""
  fitting = _marked(values, marks, labels, found)
  worded = marks == Mark.WORDED
  if 4 * fitting[worded].sum() < 3 * worded.sum():  # The word means something else.
    fitting = _marked(values, marks * ~worded, labels, found)
  found = found | fitting
  for order in (slice(None), slice(None, None, -1)):  # Below the steps, and above.
    rest = np.flatnonzero(~found)[order]
    found[rest[_unmarked(values[rest])]] = True
  return found


def _marked(
  values: np.ndarray, marks: np.ndarray, labels: np.ndarray | None, sure: np.ndarray
) -> np.ndarray:
  """The marked rows whose numbers sum up the file, or the steps beside them."""
  found, misses = np.zeros(len(values), bool, like=values), 0
  plain, marked = np.flatnonzero(marks == Mark.NONE), np.flatnonzero(marks)
  if len(plain) < 2 or sure[marked].all():
    return found
  whole = _Span(values[plain])
  for row in marked[~sure[marked]]:
    if misses < _PATIENCE or not _FOOTER <= row < len(values) - _FOOTER:
      spans = (_Span(values[x]) for x in _beside(row, plain, marked, labels))
      fits = functools.partial(_fits, values[row], Mark(marks[row]))
      found[row] = fits(whole) or any(map(fits, spans))
      misses += not found[row]
  return found


def _beside(
  row: int, plain: np.ndarray, marked: np.ndarray, labels: np.ndarray | None
) -> Iterator[np.ndarray]:
  """The steps above and below a row, up to the next marked row or episode."""
  at = np.searchsorted(plain, row)
  for side, step in ((plain[:at][::-1], -1), (plain[at:], 1)):
    if len(side):
      beyond = np.searchsorted(marked, side[0]) - (step < 0)
      if 0 <= beyond < len(marked):
        side = side[: abs(marked[beyond] - side[0])]
      yield side
      if labels is not None and (others := labels[side] != labels[side[0]]).any():
        yield side[: np.argmax(others)]


def _unmarked(values: np.ndarray) -> list[int]:
  """Summaries that only their numbers show. One must follow every stretch of steps."""
  found: list[int] = []
  start, stretches, size = 0, 0, len(values)
  while (row := _next_summary(values[start:])) is not None:
    span, start = _Span(values[start : start + row]), start + row
    stretches += 1
    while start < size and _fits(values[start], None, span):
      found.append(start)
      start += 1
  if size - start > _FOOTER or stretches < 2:
    found, start = [], size - _FOOTER
  body = values[: max(start, 3)]
  low, high = (f.reduce(body, initial=np.nan) for f in (np.fmin, np.fmax))
  for first in range(len(body), size):  # Totals of everything.
    last = values[first]
    is_far = (np.abs(last) > _FAR * np.maximum(high, -low)).any()
    is_extreme = np.array_equal(last, low) or np.array_equal(last, high)
    if found or is_far or is_extreme or _rough(values[: first + 1], first).size:
      is_step = np.full(first, True, like=values)
      is_step[found] = False
      span = _Span(values[:first][is_step])
      if _is_footer(values[first:], span):
        return [*found, *range(first, size)]
    low, high = np.fmin(low, last), np.fmax(high, last)
  return found if start == size else []


def _is_footer(rows: np.ndarray, span: '_Span') -> bool:
  """Whether the first row, and at least half of all, sum up the span."""
  totals = np.array([_fits(row, Mark.NONE, span) for row in rows])
  p_values = np.array([_p_value_as_statistic(row, span) for row in rows])
  fits = totals | (p_values < 1)
  is_clear = totals.any() or p_values.prod() < _P_VALUE_OF_EXTREMES
  return bool(fits[0] and 2 * fits.sum() >= len(fits) and is_clear)


def _p_value_as_statistic(row: np.ndarray, span: '_Span') -> float:
  """How often a step would be the minimum, say, of every column. 1 if it is not."""
  last_digit = np.minimum(_resolution(row), span.resolution)
  slack = 1e-5 * np.abs(row) + np.where(last_digit < 1, 0.51 * last_digit, 0)
  alike = np.abs(span.values - row) <= slack
  is_step = alike.all(axis=1).any()  # A plant may well be idle, or flat out, again.
  matches = ((np.abs(row - x) <= slack).all() for x in (span.size, *span.others))
  if is_step or not any(matches):
    return 1
  return float(((alike.sum(axis=0) + 1) / (span.size + 1)).prod())


def _next_summary(values: np.ndarray) -> int | None:
  """The first row that sums up all before it."""
  start = 2
  while start < len(values):
    for row in _rough(values[: 8 * start], start)[:_PATIENCE]:
      if _fits(values[row], None, _Span(values[:row])):
        return int(row)
    start *= 8
  return None


def _rough(values: np.ndarray, start: int) -> np.ndarray:
  """The rows from `start` that are about the sum or mean of those before them."""
  rows = np.arange(start, len(values), like=values)
  # After two of these, the other columns may hold anything.
  sums = np.zeros(len(rows), np.int8, like=rows)
  for column in values.T:
    if len(rows):
      total = np.nancumsum(column[: rows[-1]], dtype=np.float64)[rows - 1]
      own, slack = column[rows], 0.05 * np.nanstd(column[:1000]) + 0.006
      off = np.abs(own - total) - 1e-3 * np.abs(own)
      sums += (off <= slack) & (np.abs(own) > 20 * slack)
      kept = ~(np.minimum(off, np.abs(own - total / rows)) > slack) | (sums >= 2)
      rows, sums = rows[kept], sums[kept]
  return rows


class _Span:
  """The statistics of some steps, for each column."""

  def __init__(self, values: np.ndarray):
    self.size = len(values)
    self.values = values
    # NumPy's `nansum` and its like would copy them all into memory.
    self.low, self.high = np.fmin.reduce(values), np.fmax.reduce(values)
    known = ~np.isnan(values)
    self.total = values.sum(axis=0, dtype=np.float64, where=known)
    self.mean = self.total / known.sum(axis=0)
    self.resolution = _resolution(values[:100]).min(axis=0)

  @functools.cached_property
  def others(self) -> list[np.ndarray]:
    columns = (x[~np.isnan(x)] for x in self.values.T)
    found = [(np.median(x), x.std(), x.std(ddof=1)) for x in columns]
    return [self.low, self.high, *np.transpose(found)]


def _resolution(values: np.ndarray) -> np.ndarray:
  """The place value of each number's last digit."""
  places = 10.0 ** -np.arange(7).reshape(-1, *[1] * values.ndim)
  off = np.abs(np.round(values / places) * places - values)
  return np.where(off > 2e-7 * np.abs(values), 1e-7, places).max(axis=0)


def _fits(row: np.ndarray, mark: Mark | None, span: _Span) -> bool:
  """Whether a row matches the statistics better than a step would by chance.

  `mark` is None for an unmarked row that others must bear out.
  """
  if span.size < 2:
    return False
  last_digit, width = _resolution(row), span.high - span.low
  is_whole = last_digit == 1
  last_digit = np.where(is_whole, span.resolution, last_digit)
  slack = 1e-5 * np.abs(row) + np.where(last_digit < 1, 0.51 * last_digit, 0)
  # A spreadsheet adds up digits that it does not show.
  hidden = np.where(span.resolution < 1, span.resolution * span.size**0.5 / 2, 0)
  is_sum = np.abs(row - span.total) <= slack + hidden
  largest = np.maximum(np.maximum(span.high, -span.low), 1e-30)
  far_sums = np.count_nonzero(is_sum & (np.abs(span.total) > _FAR * largest))
  # A total of one column may have zeros for blanks. Whole numbers may agree by chance,
  # and so may a round number with a sum of equal ones.
  is_telling = (span.resolution[is_sum] < 1) & (width[is_sum] > 0)
  if far_sums and not row[~is_sum].any() and is_telling.all():
    return True
  statistics = [span.mean, *(span.others if mark and mark >= Mark.WORDED else ())]
  if far_sums:  # A level has no sum, so totals often give its last value.
    statistics += [span.values[0], span.values[-1]]
  matches = is_sum | (np.abs(row - np.array(statistics)) <= slack).any(axis=0)
  window = np.maximum(last_digit, 2 * (slack + is_sum * hidden))
  p_value = np.minimum(1, window / np.maximum(width, 1e-30))
  size = np.abs(row) / largest
  p_value *= np.select([is_sum & (size > _FAR), is_sum & (size > 1.5)], [2e-3, 0.05], 1)
  misses = np.count_nonzero(~matches & np.isfinite(row))
  telling = np.count_nonzero(matches & (p_value < 0.5))
  if not mark and ((misses and far_sums < 2) or telling < 2):
    return False
  limit = _P_VALUE_IN_SERIES if mark is None else _P_VALUE[mark]
  return bool(p_value[matches].prod() * 10.0**misses < limit)
