"""Where episodes end among rows. A mask marks the rows that are followed by a cut."""

from collections.abc import Mapping

import numpy as np

from acmelike.datasets.rows import Rows, differ
from acmelike.errors import UsageError
from acmelike.storage import limits

Arrays = Mapping[str, np.ndarray]


def after(between: np.ndarray) -> np.ndarray:
  """From a mask of the N - 1 pairs of neighbours to one of the N rows."""
  return np.append(between, False)


def flagged(arrays: Arrays) -> np.ndarray:
  # d3rlpy's CartPole sets `terminals` a row early too, so its own ends decide.
  roles = ('last',) if 'last' in arrays else ('terminated', 'done')
  ends = np.zeros(len(arrays['reward']), bool)
  for role in (*roles, 'truncated'):
    ends |= arrays.get(role, False)
  return ends


def jumps(arrays: Arrays) -> np.ndarray:
  """The rows whose next observation is not the following row's observation."""
  seen = arrays['observation']
  cuts = np.zeros(len(seen), bool)
  rows, step = arrays.get('jump_rows', ()), max(1, limits.BLOCK_BYTES // seen[0].nbytes)
  for start in range(0, len(rows), step):
    part = slice(start, start + step)
    following = seen[np.minimum(rows[part], len(seen) - 2) + 1]
    cuts[rows[part]] = differ(arrays['jumps'][part], following)
  return cuts


def separations(arrays: Arrays, rows: Rows, ended: np.ndarray) -> np.ndarray:
  """Where the following row belongs elsewhere: by its label, file or time."""
  cuts = np.zeros(rows.size, bool)
  cuts[-1] = True
  if 'episode' in arrays:
    cuts |= after(arrays['episode'][1:] != arrays['episode'][:-1])
  if 'first' in arrays:
    cuts |= after(arrays['first'][1:])
  _cut_files(cuts, arrays, rows, ended)
  for role in ('time', 'step'):
    if role in arrays:
      cuts |= _clock_cuts(role, arrays, rows, ~(cuts | ended))
  if 'clock' in arrays and 'jumps' not in arrays:
    _check_clock(arrays['clock'], rows, ~(cuts | ended))
  return cuts


def every(length: int, cuts: np.ndarray) -> np.ndarray:
  """More cuts, so that no piece is longer than `length`."""
  more = np.zeros_like(cuts)
  ends = np.flatnonzero(cuts)
  starts = np.append(0, ends[:-1] + 1)
  is_long = ends - starts >= length
  for start, end in zip(starts[is_long], ends[is_long], strict=True):
    more[start + length - 1 : end : length] = True
  return more


def without_time_limits(
  done: np.ndarray, lengths: np.ndarray, column: str
) -> tuple[np.ndarray, str]:
  """Terminations, from a flag that is set at time limits too; and a note."""
  longest = lengths.max()
  at_limit = done & (lengths == longest)
  if at_limit.sum() < 2 or longest == 1:
    return done, f'{column!r} is taken for termination, as no time limit shows.'
  return done & ~at_limit, (
    f'{column!r} is taken for a time limit in the {at_limit.sum():,} episodes of '
    f'{longest:,} steps, the longest, and elsewhere for termination.'
  )


def _cut_files(cuts: np.ndarray, arrays: Arrays, rows: Rows, ended: np.ndarray) -> None:
  ends = np.array(rows.file_ends)
  ends = ends[~cuts[ends]]
  wanted = rows.layout.cut_at_file_ends
  if wanted is None and len(ends):
    if 'jumps' in arrays:  # They show whether the next file goes on.
      return
    # Labels that come back are each file's own numbering, and prove nothing.
    labels = arrays.get('episode', np.zeros(1))
    runs = 1 + np.count_nonzero(labels[1:] != labels[:-1])
    wanted = not 1 < runs == labels.max() + 1
    if count := np.count_nonzero(~ended[ends]):
      rows.notes.append(
        f'Episodes are {"cut at" if wanted else "continued across"} {count:,} file '
        f'ends. Layout.cut_at_file_ends = {not wanted} changes that.'
      )
  cuts[ends] = bool(wanted)


def _check_clock(times: np.ndarray, rows: Rows, open_: np.ndarray) -> None:
  """Refuses rows that are out of order, and points out what may need a cut."""
  name, is_time = rows.roles['clock'][0], np.isfinite(times)
  with np.errstate(invalid='ignore'):
    advance = np.append(np.diff(times), np.nan)
  known = open_ & np.isfinite(advance)
  if not known.any():
    return
  _require_order(name, known & (advance < 0), known, rows)
  usual = np.median(advance[known][:1000])
  breaks = known & ((advance < 0) | ((advance > 10 * usual) & (usual > 0)))
  if breaks.any():
    rows.notes.append(
      f'{name!r} goes back or leaps ahead at {rows.places(int(np.argmax(breaks)) + 1)} '
      f'({breaks.sum():,} in all), where no episode is cut. Layout.max_time_gap cuts.'
    )
  if not is_time.all():
    rows.notes.append(
      f'{name!r} holds no time at {rows.places(int(np.argmin(is_time)))} '
      f'({np.sum(~is_time):,} in all). If such rows are no steps, bind Layout.time and '
      'Layout.drop_bad_rows.'
    )


def _require_order(name: str, back: np.ndarray, known: np.ndarray, rows: Rows) -> None:
  if back.sum() > max(1, 0.4 * known.sum()):
    raise UsageError(
      f'{rows.places(int(np.argmax(back)) + 1)}, column {name!r}: it goes back here '
      f'and at {back.sum() - 1:,} more rows. Sort the rows, oldest first; or bind '
      'Layout.episode, if several logs are mixed; or Layout.time = [] to ignore it.'
    )


def _check_unit(name: str, times: np.ndarray, advances: np.ndarray, rows: Rows) -> None:
  usual, gap = np.median(advances) if len(advances) else 0, rows.layout.max_time_gap
  assert gap is not None
  if usual > 1.001 * gap:
    raise UsageError(
      f'{rows.origin}, column {name!r}: it usually advances by {usual:g}, so '
      f'Layout.max_time_gap = {gap:g} would cut at most rows.'
    )
  if 0 < 1000 * usual < gap:
    days = " If it is a spreadsheet's count of days, so is the gap."
    rows.notes.append(
      f'Layout.max_time_gap is over 1,000 times the usual advance of {name!r}, '
      f'{usual:.3g}.' + (days if 25_000 < times[0] < 75_000 else '')
    )


def _clock_cuts(role: str, arrays: Arrays, rows: Rows, open_: np.ndarray) -> np.ndarray:
  name, times = rows.roles[role][0], arrays[role]
  with np.errstate(invalid='ignore'):
    advance = np.diff(times)
  known = open_ & after(np.isfinite(advance))
  cuts = known & after(advance < 0)
  is_count = role == 'step' and 2 * (known & after(advance == 1)).sum() > known.sum()
  if not is_count and role == 'step' and (len(name.strip()) == 1 or 'jumps' in arrays):
    return np.zeros_like(cuts)  # T may be a temperature.
  if not is_count and 'jumps' not in arrays:
    _require_order(name, cuts, known, rows)
  reason = 'goes back'
  if is_count:
    cuts, reason = known & after(advance != 1), 'does not count on by one'
  elif gap := rows.layout.max_time_gap:
    # Differences of large times are not exact.
    slack = 1e-9 * gap + 2 * np.spacing(
      np.abs(times[np.isfinite(times)]).max(initial=0)
    )
    cuts |= known & after(advance > gap + slack)
    reason = f'goes back, or on by more than {gap:g}'
    _check_unit(name, times, advance[known[:-1]][:1000], rows)
  if cuts.any():
    rows.notes.append(f'Cuts where {name!r} {reason}: {cuts.sum():,}.')
  return cuts
