"""Tells gaps in a log's time from its own jitter and rhythm."""

import numpy as np

from acmelike.datasets.tabular.timestamps import DAY

_GAP = 2.5  # Times the usual advance: one late or lost sample is not a gap.
_SURE_GAP = 300  # Times the median, however irregular the log.
_NEIGHBOURS = 5


def over_midnight(times: np.ndarray) -> np.ndarray:
  """Times of day, running on where they begin again."""
  if not (times.min() >= 0 and times.max() < DAY):
    return times
  advance = np.diff(times)
  wraps = advance + DAY <= _GAP * np.median(np.abs(advance))
  return times + DAY * np.append(0, np.cumsum(wraps & (advance < -DAY / 2)))


def find_gaps(advance: np.ndarray, leeway: float = 1) -> np.ndarray:
  """Which advances stand apart from the rest. Those that are not known are NaN.

  None up to `leeway` times the median is a gap, unless the clock keeps an exact beat.
  """
  gaps = np.zeros(len(advance), bool, like=advance)
  rows = np.flatnonzero(advance > 0)
  if len(rows) < 2:
    return gaps
  forward = advance[rows]
  ranked = np.sort(forward)
  low, median, high = ranked[(len(rows) - 1) * np.arange(1, 4) // 4]
  spread = high / low
  limit = min(_GAP * high * spread**1.5, _SURE_GAP * median)
  if len(rows) < 4:  # Too few to show a rhythm.
    limit = _SURE_GAP * median
  if spread > 1.01 or (advance == 0).sum() > len(rows):
    limit = max(limit, leeway * median)
  # Short pauses that keep coming, as a market's weekends do, are part of the rhythm.
  pauses = ranked[(ranked > limit) & (ranked < 10 * median)]
  if len(pauses) >= max(3, len(rows) / 10):
    limit = pauses[-1]
  # So is a tail that the ordinary advances run into without a break.
  tail = ranked[np.searchsorted(ranked, limit, 'right') - 1 :]
  breaks = tail[1:] >= np.clip(spread, 1.45, 3) * tail[:-1]
  limit = min(tail[np.argmax(np.append(breaks, True))], 10 * limit)
  long = np.flatnonzero(forward > limit)
  # Where the logger's rate changes, the advances on one side are as long.
  margin = np.full(_NEIGHBOURS, median)
  padded = np.concatenate([margin, forward, margin])
  sides = np.lib.stride_tricks.sliding_window_view(padded, _NEIGHBOURS)
  near = np.median([sides[long], sides[long + _NEIGHBOURS + 1]], axis=2).max(axis=0)
  gaps[rows[long]] = forward[long] > 2 * near
  return gaps
