"""Where episodes end among rows. A mask marks the rows that are followed by a cut."""

import numpy as np

from acmelike.datasets.tabular.clocks import Clock
from acmelike.datasets.tabular.rows import Arrays, Rows, differ, filled
from acmelike.utils import limits


def after(between: np.ndarray) -> np.ndarray:
  """From a mask of the N - 1 pairs of neighbours to one of the N rows."""
  return np.append(between, False)


def flagged(arrays: Arrays) -> np.ndarray:
  # d3rlpy's CartPole sets `terminals` a row early too, so its own ends decide.
  roles = ('last',) if 'last' in arrays else ('terminated', 'done')
  ends = filled(arrays, False)
  for role in (*roles, 'truncated'):
    ends |= arrays.get(role, False)
  return ends


def jumps(arrays: Arrays) -> np.ndarray:
  """The rows whose next observation is not the following row's observation."""
  seen = arrays['observation']
  cuts = filled(arrays, False)
  rows, step = arrays.get('jump_rows', ()), max(1, limits.BLOCK_BYTES // seen[0].nbytes)
  for start in range(0, len(rows), step):
    part = slice(start, start + step)
    following = seen[np.minimum(rows[part], len(seen) - 2) + 1]
    cuts[rows[part]] = differ(arrays['jumps'][part], following)
  return cuts


def label_changes(arrays: Arrays) -> np.ndarray:
  """Where the following row is marked as another episode's, and the last row."""
  cuts = filled(arrays, False)
  cuts[-1] = True
  for role in arrays.keys() & {'episode', 'unit', 'section'}:
    cuts |= after(arrays[role][1:] != arrays[role][:-1])
  if 'first' in arrays:
    cuts |= after(arrays['first'][1:])
  return cuts


def separations(arrays: Arrays, rows: Rows, ended: np.ndarray) -> np.ndarray:
  """Where the following row belongs elsewhere: by its label, file or time."""
  cuts = label_changes(arrays)
  _cut_files(cuts, arrays, rows, ended)
  # Beside a simulator's own episodes and steps, a time may be just the computer's.
  leeway = 20 if 'episode' in arrays or ended.any() else 1
  if 'time' in arrays:
    cuts |= Clock('time', arrays, rows, cuts | ended).cuts_by_time(leeway)
  if 'step' in arrays:
    counter = Clock('step', arrays, rows, cuts | ended)
    cuts |= counter.cuts_by_count()
    leeway = 1000 if counter.counts else leeway
  if 'clock' in arrays and 'jumps' not in arrays:
    cuts |= Clock('clock', arrays, rows, cuts | ended).cuts_by_time(leeway)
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
