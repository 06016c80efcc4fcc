"""From rows to episodes, for flat arrays and tables alike."""

import math
from collections.abc import Callable

import numpy as np

from acmelike.datasets import boundaries, buffers
from acmelike.datasets.boundaries import after
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.rows import DROP_HINT, Places, Rows
from acmelike.datasets.steps import FLAGS
from acmelike.errors import UsageError

Arrays = dict[str, np.ndarray]


def assemble(rows: Rows, time_limit: int | None = None) -> Episodes:
  """Cuts the rows, in their own memory. Actions are left as real numbers."""
  arrays = rows.finish()
  _regroup(arrays, rows)
  flagged = boundaries.flagged(arrays)
  apart = boundaries.separations(arrays, rows, flagged)
  closing = _closing_rows(arrays, rows, flagged, apart)
  cuts = flagged | apart | closing
  # Before bad rows go, which must not shift the count.
  if length := rows.layout.episode_length or time_limit:
    cuts |= boundaries.every(length, cuts)
  kept = ~(closing | arrays['bad'])
  if not kept.any():
    raise UsageError(
      f'Every row of {rows.origin} is bad. The first: {rows.first_fault}'
    )
  cuts |= after(~kept[1:])
  if count := np.count_nonzero((jumps := boundaries.jumps(arrays)) & ~cuts & kept):
    rows.notes.append(
      f"Cuts where the next observation is not the following row's: {count:,}."
    )
  ends = np.flatnonzero((cuts | jumps) & kept)
  lengths = np.diff(ends - np.searchsorted(np.flatnonzero(~kept), ends), prepend=-1)
  if len(ends) == 1 and not (arrays.keys() & {'episode', 'jumps', *FLAGS}):
    rows.notes.append(
      'All rows are taken for one unbroken episode. Layout.episode, max_time_gap and '
      'episode_length cut them.'
    )
  closed = after(closing[1:])[ends]
  terminated = _terminated(arrays, rows, ends, closed, lengths)
  has_final = closed | ('jumps' in arrays)
  finals = (
    _successors(arrays, ends)
    if 'jumps' in arrays
    else arrays['observation'][ends + closed]
  )
  if rows.dropped:
    rows.notes.append(
      f'Episodes are cut at dropped rows. The first: {rows.first_fault}'
    )

  if not kept.all():
    for role in arrays.keys() & {'observation', 'action', 'reward', 'cost'}:
      buffers.keep_rows(arrays[role], kept)
  return Episodes(
    observations=_with_finals(arrays['observation'], finals, lengths),
    actions=arrays['action'],
    rewards=arrays['reward'],
    costs=arrays.get('cost'),
    lengths=lengths,
    terminated=terminated,
    has_final_observation=has_final,
    origin=rows.origin,
    guesses=tuple(rows.notes),
    dropped=dict(rows.dropped),
    observation_columns=tuple(rows.roles['observation']),
    action_columns=_action_columns(rows),
    locate=_locator(rows.places, np.flatnonzero(~kept)),
  )


def _regroup(arrays: Arrays, rows: Rows) -> None:
  """Brings together the rows of episodes that take turns within a file."""
  if 'episode' not in arrays:
    return
  labels = arrays['episode']
  turns = np.flatnonzero(labels[1:] != labels[:-1])
  # Long runs under an old label are new episodes: logs that were appended.
  if len(turns) <= labels.max() or 3 * len(turns) < len(labels):
    return
  files = np.searchsorted(rows.file_ends, np.arange(rows.size))
  order = np.lexsort((labels, files))
  if 'jumps' in arrays:
    moved = np.union1d(arrays['jump_rows'], turns)
    following, new_rows = _successors(arrays, moved), np.argsort(order)[moved]
    arrays['jumps'] = following[np.argsort(new_rows)]
    arrays['jump_rows'] = np.sort(new_rows)
  for role in arrays.keys() - {'jumps', 'jump_rows'}:
    arrays[role] = np.take(arrays[role], order, axis=0, out=np.empty_like(arrays[role]))
  places = rows.places
  rows.places = Places([0], [lambda row: places(order[row])])
  rows.notes.append(
    f'Rows of different {rows.roles["episode"][0]!r} take turns, and are regrouped.'
  )


def _closing_rows(
  arrays: Arrays, rows: Rows, flagged: np.ndarray, apart: np.ndarray
) -> np.ndarray:
  """The rows that hold just an episode's final observation. Other blanks are bad."""
  blank = arrays['closing']
  follows_step = np.append(False, ~(apart | blank)[:-1])
  closing = blank & follows_step & (apart | flagged | np.append(False, flagged[:-1]))
  if (stray := blank & ~closing).any():
    column = rows.roles['action'][0]
    fault = f'{rows.places(int(np.argmax(stray)))}, column {column!r}: it is empty.'
    if not rows.layout.drop_bad_rows:
      raise UsageError(fault + DROP_HINT)
    rows.first_fault = rows.first_fault or fault
    rows.dropped[f'{column!r} is not a finite number'] += int(stray.sum())
    arrays['bad'] |= stray
  if closing.any():
    rows.notes.append(
      f'Rows with no action that end an episode give its final observation, and are '
      f'not steps: {closing.sum():,}.'
    )
  return closing


def _terminated(
  arrays: Arrays, rows: Rows, ends: np.ndarray, closed: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
  def flag(role: str) -> np.ndarray:
    return arrays[role][ends] | arrays[role][ends + closed]

  if 'terminated' in arrays:  # Even where the time limit fell on the same step.
    return flag('terminated')
  if 'done' not in arrays:
    if rows.layout.terminated is None:
      rows.notes.append(
        'Nothing marks termination, so every episode counts as truncated. '
        'Layout.terminated names such a column.'
      )
    return np.zeros(len(ends), bool)
  if 'truncated' in arrays:
    return flag('done') & ~flag('truncated')
  name = rows.roles['done'][0]
  terminated, note = boundaries.without_time_limits(flag('done'), lengths, name)
  if flag('done').any():
    rows.notes.append(f'{note} Layout.terminated or Layout.truncated can name it.')
  return terminated


def _successors(arrays: Arrays, rows: np.ndarray) -> np.ndarray:
  seen, jump_rows = arrays['observation'], arrays['jump_rows']
  index = np.searchsorted(jump_rows, rows)  # The last row is always among them.
  successors = arrays['jumps'][index]
  repeated = jump_rows[index] != rows
  successors[repeated] = seen[rows[repeated] + 1]
  return successors


def _with_finals(
  seen: np.ndarray, finals: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
  if seen.dtype != finals.dtype:
    seen = seen.astype(np.float32)
  lasts = np.cumsum(lengths) - 1
  is_last = np.zeros(len(seen), bool)
  is_last[lasts] = True
  buffers.repeat_rows(seen, is_last)
  seen[lasts + 1 + np.arange(len(lasts))] = finals
  return seen


def _action_columns(rows: Rows) -> tuple[str, ...]:
  names = rows.roles['action']
  if len(names) == 1:
    return tuple(names)
  return tuple(name for name in names for _ in range(math.prod(rows.shapes[name])))


def _locator(places: Places, removed: np.ndarray) -> Callable[[int], str]:
  steps_before = removed - np.arange(len(removed))
  return lambda step: places(step + int(np.searchsorted(steps_before, step, 'right')))
