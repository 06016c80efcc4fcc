"""What a column of times or of step numbers says about the order of rows."""

import numpy as np

from acmelike.datasets.tabular import columns, gaps, timestamps
from acmelike.datasets.tabular.rows import Arrays, Rows
from acmelike.errors import UsageError


def choose_reading(arrays: Arrays, rows: Rows) -> None:
  """Keeps the reading of a recognised clock that has the fewest breaks, if any."""
  if 'clock' not in arrays:
    return
  name, times = rows.roles['clock'][0], arrays.pop('clock')
  known = np.isfinite(times[:, 0])
  if known.sum() < 2:
    if rows.size > 1:
      rows.notes.append(f'{name!r} holds no times, so gaps in time cannot be seen.')
    return

  def filled(values: np.ndarray) -> np.ndarray:
    if known.all():
      return gaps.over_midnight(values)
    every = np.arange(len(values))
    return np.interp(every, every[known], gaps.over_midnight(values[known]))

  def breaks(values: np.ndarray) -> int:
    advance = np.diff(values)
    return int(np.sum((advance < 0) | gaps.find_gaps(advance)))

  arrays['clock'] = min(map(filled, timestamps.readings(times)), key=breaks)
  if not columns.is_usual(name):  # It may be a duration, or the date of a service.
    advance = np.diff(arrays['clock'])
    forward, back = np.count_nonzero(advance > 0), np.count_nonzero(advance < 0)
    is_mixed = min(forward, back) > max(1, 0.4 * (forward + back))
    if is_mixed or forward + back < min(5, len(advance) / 5):
      del arrays['clock']


class Clock:
  """One such column. A mask marks rows by how it advances to the following row.

  Args:
    role: 'time' if the layout asks for it; or else 'step' or 'clock', by its name.
    cuts: the rows that are known to end an episode, and so say nothing.
  """

  def __init__(self, role: str, arrays: Arrays, rows: Rows, cuts: np.ndarray):
    self._rows, self._name, self._values = rows, rows.roles[role][0], arrays[role]
    self._order_matters = 'jumps' not in arrays  # Or each row is a whole transition.
    with np.errstate(invalid='ignore'):
      advance = np.append(np.diff(self._values), np.nan)
    self._known = ~cuts & np.isfinite(advance)
    self._advance = np.where(self._known, advance, np.nan)  # NaN fails each comparison.
    self._back = self._advance < 0
    self._usual = np.median(advance[self._known][:1000]) if self._known.any() else 0

  @property
  def counts(self) -> bool:
    """Whether it mostly goes on by one."""
    return bool(2 * np.count_nonzero(self._advance == 1) > self._known.sum())

  def cuts_by_time(self, leeway: float = 1) -> np.ndarray:
    self._require_order()
    if gap := self._rows.layout.max_time_gap:
      self._check_unit(gap)
      # Differences of large times are not exact.
      largest = np.abs(self._values[np.isfinite(self._values)]).max(initial=0)
      leaps = self._advance > gap + (1e-9 * gap + 2 * np.spacing(largest))
      return self._noted(self._back | leaps, f'goes back, or on by more than {gap:g}')
    cuts = self._noted(self._back, 'goes back')
    if self._order_matters:
      leaps = gaps.find_gaps(self._advance, leeway)
      cuts = cuts | self._noted(leaps, 'has a gap (see Layout.max_time_gap)')
    return cuts

  def cuts_by_count(self) -> np.ndarray:
    """A column that does not count is taken for a time."""
    if self.counts:
      skips = self._known & (self._advance != 1)
      return self._noted(skips, 'does not count on by one')
    if not self._order_matters or may_be_temperature(self._name, self._advance):
      return np.zeros_like(self._known)
    return self.cuts_by_time()

  def _require_order(self) -> None:
    if self._order_matters and self._back.sum() > max(1, 0.4 * self._known.sum()):
      raise UsageError(
        f'{self._after_first(self._back)}, column {self._name!r}: it goes back here '
        f'and at {self._back.sum() - 1:,} more rows. Sort the rows, oldest first; or '
        'bind Layout.unit, if several logs are mixed; or Layout.time = [] to ignore it.'
      )

  def _check_unit(self, gap: float) -> None:
    name, usual = self._name, self._usual
    if usual > 1.001 * gap:
      raise UsageError(
        f'{self._rows.origin}, column {name!r}: it usually advances by {usual:g}, so '
        f'Layout.max_time_gap = {gap:g} would cut at most rows.'
      )
    if 0 < 1000 * usual < gap:
      days = " If it is a spreadsheet's count of days, so is the gap."
      self._rows.notes.append(
        f'Layout.max_time_gap is over 1,000 times the usual advance of {name!r}, '
        f'{usual:.3g}.' + (days if 25_000 < self._values[0] < 75_000 else '')
      )

  def _after_first(self, mask: np.ndarray) -> str:
    return self._rows.places(int(np.argmax(mask)) + 1)

  def _noted(self, cuts: np.ndarray, reason: str) -> np.ndarray:
    if cuts.any():
      self._rows.notes.append(
        f'Cuts where {self._name!r} {reason}: {cuts.sum():,}, the first before '
        f'{self._after_first(cuts)}.'
      )
    return cuts


def may_be_temperature(name: str, advance: np.ndarray) -> bool:
  """T may be, and so may a t that does not run forward."""
  wavers = np.count_nonzero(advance < 0) > np.count_nonzero(advance > 0) / 4
  return name.strip() == 'T' or (name.strip() == 't' and bool(wavers))
