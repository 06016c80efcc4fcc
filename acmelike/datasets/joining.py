"""Joins episodes that a file stores one by one, as Minari and d3rlpy do."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from acmelike.datasets.buffers import Buffer, narrow
from acmelike.datasets.episodes import Episodes
from acmelike.errors import UsageError


@dataclasses.dataclass(frozen=True)
class StoredEpisode:
  """T steps, with T + 1 observations if `has_final_observation`, or else T."""

  place: str  # The file and the episode, for messages.
  observations: Mapping[str, np.ndarray]  # The leaves, by their names in the file.
  actions: np.ndarray
  rewards: np.ndarray
  terminated: bool
  costs: Mapping[str, np.ndarray] | np.ndarray | None = None
  has_final_observation: bool = True
  discounts: np.ndarray | None = None


def join(
  stored: Iterable[StoredEpisode],
  origin: str,
  nest: Callable[[dict[str, np.ndarray]], Any],
  expected_steps: int = 0,
) -> Episodes:
  """`nest` arranges the observations' leaves. Actions are left as real numbers."""
  buffers: dict[str, Buffer] = {}
  places, ends, kind, empty = [], [], None, 0
  for episode in stored:
    arrays = _checked(episode)
    if not (length := len(arrays['rewards'])):
      empty += 1
      continue
    if kind is None:
      kind = _kind(arrays)
      buffers = {name: Buffer(origin, expected_steps) for name in arrays}
    elif (other := _kind(arrays)) != kind:
      raise UsageError(f'{episode.place} holds {other}, but {places[0]} holds {kind}.')
    for name, array in arrays.items():
      buffers[name].append(array)
    places.append(episode.place)
    ends.append((length, episode.terminated, episode.has_final_observation))
  if not places:
    raise UsageError(f'{origin} holds no steps.')
  arrays = {name: buffer.finish() for name, buffer in buffers.items()}
  lengths, terminated, has_final = np.array(ends, np.int64).T.copy()
  starts = np.cumsum(lengths) - lengths

  def locate(step: int) -> str:
    index = np.searchsorted(starts, step, side='right') - 1
    return f'{places[index]}, row {step - starts[index]}'

  named = [name for name in arrays if name.startswith('costs/')]
  costs = {name.removeprefix('costs/'): arrays.pop(name) for name in named}
  return Episodes(
    actions=arrays.pop('actions'),
    rewards=arrays.pop('rewards'),
    costs=arrays.pop('costs') if 'costs' in arrays else costs or None,
    discounts=arrays.pop('discounts', None),
    observations=nest(arrays),
    lengths=lengths,
    terminated=terminated.astype(bool),
    has_final_observation=has_final.astype(bool),
    origin=origin,
    guesses=(f'Episodes without steps are not counted: {empty:,}.',) if empty else (),
    locate=locate,
  )


def _kind(arrays: Mapping[str, np.ndarray]) -> str:
  return ', '.join(f'{name} {list(array.shape[1:])}' for name, array in arrays.items())


def _checked(episode: StoredEpisode) -> dict[str, np.ndarray]:
  arrays = {'rewards': episode.rewards, 'actions': episode.actions}
  if isinstance(episode.costs, Mapping):
    arrays |= {f'costs/{name}': x for name, x in episode.costs.items()}
  elif episode.costs is not None:
    arrays['costs'] = episode.costs
  if (discounts := episode.discounts) is not None:
    arrays['discounts'] = discounts
    if discounts.dtype.kind != 'f' or ((discounts < 0) | (discounts > 1)).any():
      raise UsageError(f'{episode.place} has discounts that are not from 0 to 1.')
  arrays.update(episode.observations)
  steps = len(np.atleast_1d(episode.rewards))
  for name, stored in arrays.items():
    where = f'{episode.place}, {name!r}'
    if stored.dtype.kind not in 'biuf' or not stored.ndim:
      raise UsageError(f'{where} is not an array of numbers.')
    is_observation = name in episode.observations
    rows = steps + (is_observation and episode.has_final_observation)
    if len(stored) != rows:
      raise UsageError(
        f'{where} has {len(stored):,} rows, but {steps:,} rewards call for {rows:,}.'
      )
    if is_observation:
      array = narrow(stored)
    elif name == 'actions':
      array = narrow(stored[:, None] if stored.ndim == 1 else stored).astype(np.float32)
    elif stored.size == steps:
      array = stored.reshape(steps).astype(np.float64)
    else:
      raise UsageError(f'{where} has shape {stored.shape}, not one number a step.')
    if not (finite := np.isfinite(narrow(array))).all():
      index = int(np.argmin(finite))
      raise UsageError(
        f'{where}, row {index // array[0].size}: {stored.flat[index]} is not a '
        'finite 32-bit number.'
      )
    if is_observation and not episode.has_final_observation:
      array = np.concatenate([array, array[-1:]])
    arrays[name] = array
  return arrays
