"""What a column of times or of step numbers says about the order of rows."""

from collections.abc import Mapping

import numpy as np

from acmelike.datasets.rows import Rows
from acmelike.errors import UsageError


class Clock:
  """One such column. A mask marks rows by how it advances to the following row.

  Args:
    role: 'time' if the layout asks for it; or else 'step' or 'clock', by its name.
    cuts: the rows that are known to end an episode, and so say nothing.
  """

  def __init__(
    self, role: str, arrays: Mapping[str, np.ndarray], rows: Rows, cuts: np.ndarray
  ):
    self._rows, self._name, self._values = rows, rows.roles[role][0], arrays[role]
    self._order_matters = 'jumps' not in arrays  # Or each row is a whole transition.
    with np.errstate(invalid='ignore'):
      advance = np.append(np.diff(self._values), np.nan)
    self._known = ~cuts & np.isfinite(advance)
    self._advance = np.where(self._known, advance, np.nan)  # NaN fails each comparison.
    self._back = self._advance < 0
    self._usual = np.median(advance[self._known][:1000]) if self._known.any() else 0

  def cuts_by_time(self) -> np.ndarray:
    self._require_order()
    if not (gap := self._rows.layout.max_time_gap):
      return self._noted(self._back, 'goes back')
    self._check_unit(gap)
    # Differences of large times are not exact.
    largest = np.abs(self._values[np.isfinite(self._values)]).max(initial=0)
    leaps = self._advance > gap + (1e-9 * gap + 2 * np.spacing(largest))
    return self._noted(self._back | leaps, f'goes back, or on by more than {gap:g}')

  def cuts_by_count(self) -> np.ndarray:
    """A column that does not mostly count by ones is taken for a time."""
    by_one = self._advance == 1
    if 2 * by_one.sum() > self._known.sum():
      return self._noted(self._known & ~by_one, 'does not count on by one')
    if len(self._name.strip()) == 1 or not self._order_matters:
      return np.zeros_like(by_one)  # T may be a temperature.
    return self.cuts_by_time()

  def remark(self) -> None:
    """Refuses rows that are out of order, and points out what may need a cut."""
    if not (self._order_matters and self._known.any()):
      return
    self._require_order()
    name, rows = self._name, self._rows
    breaks = self._back | ((self._advance > 10 * self._usual) & (self._usual > 0))
    if breaks.any():
      rows.notes.append(
        f'{name!r} goes back or leaps ahead at {self._after_first(breaks)} '
        f'({breaks.sum():,} in all), where no episode is cut. Layout.max_time_gap cuts.'
      )
    if (lacking := ~np.isfinite(self._values)).any():
      rows.notes.append(
        f'{name!r} holds no time at {rows.places(int(np.argmax(lacking)))} '
        f'({lacking.sum():,} in all). If such rows are no steps, bind Layout.time and '
        'Layout.drop_bad_rows.'
      )

  def _require_order(self) -> None:
    if self._order_matters and self._back.sum() > max(1, 0.4 * self._known.sum()):
      raise UsageError(
        f'{self._after_first(self._back)}, column {self._name!r}: it goes back here '
        f'and at {self._back.sum() - 1:,} more rows. Sort the rows, oldest first; or '
        'bind Layout.episode, if several logs are mixed; or Layout.time = [] to ignore '
        'it.'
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
      self._rows.notes.append(f'Cuts where {self._name!r} {reason}: {cuts.sum():,}.')
    return cuts
