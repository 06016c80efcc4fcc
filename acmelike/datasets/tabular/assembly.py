"""From rows to episodes, for flat arrays and tables alike."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acmelike.datasets import buffers, spilling
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.tabular import boundaries, ordering
from acmelike.datasets.tabular.boundaries import after
from acmelike.datasets.tabular.named_costs import role_of
from acmelike.datasets.tabular.rows import Arrays, Places, Rows
from acmelike.datasets.tabular.steps import FLAGS
from acmelike.errors import UsageError
from acmelike.utils import limits

# For each row: to cut episodes, and to look at times, units and summaries.
_MASK_BYTES, _CLUE_BYTES = 16, 200


def assemble(rows: Rows, time_limit: int | None = None) -> Episodes:
  """Cuts the rows, in their own memory. Actions are left as real numbers."""
  arrays = rows.finish()
  if not buffers.spill_folder():  # For a few numbers a row, this is more than the data.
    work = _MASK_BYTES + _CLUE_BYTES * bool(arrays.keys() & {'mark', 'time', 'clock'})
    limits.require_memory(rows.size * work / 2, rows.origin)
  ordering.arrange(arrays, rows)
  flagged = boundaries.flagged(arrays)
  apart = boundaries.separations(arrays, rows, flagged)
  closing = _closing_rows(arrays, rows, flagged, apart)
  cuts = flagged | apart | closing
  # Before bad rows go, which must not shift the count.
  if length := rows.layout.episode_length or time_limit:
    cuts |= boundaries.every(length, cuts)
  kept = ~(closing | arrays['bad'])
  first_fault = f'The first: {rows.first_fault}'
  if not kept.any():
    raise UsageError(f'Every row of {rows.origin} is bad. {first_fault}')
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
  if 'jumps' in arrays:
    finals = ordering.successors(arrays, ends)
  else:
    finals = arrays['observation'][ends + closed]
  if rows.first_fault:
    rows.notes.append(f'Episodes are cut at dropped rows. {first_fault}')

  if not kept.all():
    costs = [role for role in arrays if role.startswith('cost')]
    for role in ('observation', 'action', 'reward', *costs):
      arrays[role] = buffers.keep_rows(arrays[role], kept)
  locate = _locator(rows.places, np.flatnonzero(~kept))
  return Episodes(
    observations=_with_finals(arrays.pop('observation'), finals, lengths),
    actions=arrays['action'],
    rewards=arrays['reward'],
    costs=_costs(arrays, rows, lengths, locate),
    lengths=lengths,
    terminated=terminated,
    has_final_observation=has_final,
    origin=rows.origin,
    guesses=(*rows.notes, *(rows.named_costs.notes if rows.named_costs else ())),
    dropped=dict(rows.dropped),
    observation_columns=tuple(rows.roles['observation']),
    action_columns=_action_columns(rows),
    locate=locate,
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
    reason = f'{column!r} is not a finite number'
    rows.reject(stray, f', column {column!r}: it is empty', reason)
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


def _costs(
  arrays: Arrays, rows: Rows, lengths: np.ndarray, locate: Callable[[int], str]
) -> Any:
  if isinstance(rows.layout.cost, Mapping):
    return {name: arrays[role_of(name)] for name in sorted(rows.layout.cost)}
  if (named := rows.named_costs) and named.columns:
    found = {name: arrays[role_of(name)] for name in named.columns}
    return named.usable(found, lengths, locate) or None
  return arrays.get('cost')


def _with_finals(
  seen: np.ndarray, finals: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
  if seen.dtype != finals.dtype:
    seen = seen.astype(np.float32)
  lasts = np.cumsum(lengths) - 1
  is_last = np.zeros(len(seen), bool, like=seen)
  is_last[lasts] = True
  seen = buffers.repeat_rows(seen, is_last)
  places = lasts + 1 + np.arange(len(lasts))
  for some in spilling.blocks(len(places), spilling.stride(seen, places)):
    seen[places[some]] = finals[some]
  return seen


def _action_columns(rows: Rows) -> tuple[str, ...]:
  names = rows.roles['action']
  if len(names) == 1:
    return tuple(names)
  return tuple(name for name in names for _ in range(math.prod(rows.shapes[name])))


def _locator(places: Places, removed: np.ndarray) -> Callable[[int], str]:
  steps_before = removed - np.arange(len(removed))
  return lambda step: places(step + int(np.searchsorted(steps_before, step, 'right')))
