"""Reads Minari datasets, whichever storage they use, without Minari."""

import contextlib
import dataclasses
import io
import json
import math
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from acmelike.datasets import environment_names, minari_storage
from acmelike.datasets.actions import settle_actions
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.joining import StoredEpisode, join
from acmelike.errors import UsageError
from acmelike.storage import limits

Space = Mapping[str, Any]  # As Minari writes a Gymnasium space in JSON.
_WHOLE = ('Discrete', 'MultiDiscrete', 'MultiBinary')


def read_minari(data: pathlib.Path, origin: str, discrete: bool | None) -> Episodes:
  """Reads the folder `data`, which holds metadata.json."""
  name = str(data / 'metadata.json')
  with limits.blaming(name):
    metadata = json.loads(pathlib.Path(name).read_bytes())
    observation_space = _space(metadata, 'observation_space', name)
    action_space = _space(metadata, 'action_space', name)
    if action_space['type'] not in ('Box', *_WHOLE):
      raise UsageError(f'{name}: {action_space["type"]} actions cannot be read.')
    storage = metadata.get('data_format', 'hdf5')
    if storage not in minari_storage.STORAGES:
      raise UsageError(f'{name}: the data_format {storage!r} is not known.')
    leaves = dict(_leaves(observation_space, ('observations',), name))
    steps = int(metadata.get('total_steps', 0))
    count = int(metadata.get('total_episodes', 0))
    row_bytes = 8 + sum(map(_bytes, [action_space, *leaves.values()]))
    limits.require_memory((steps + count) * row_bytes, origin)
    environment, notes = environment_names.from_minari(metadata)
    if discrete is None:
      discrete = action_space['type'] in _WHOLE
    bounds = _bounds(action_space, discrete)

  with contextlib.closing(minari_storage.STORAGES[storage](data)) as stored:
    episodes = join(
      (_episode(each, leaves, action_space) for each in stored),
      origin,
      lambda arrays: _nest(observation_space, 'observations', arrays),
      expected_steps=steps + count,
    )
  if steps and steps != len(episodes.rewards):
    raise UsageError(
      f'{name} counts {steps:,} steps in {count:,} episodes, but the data holds '
      f'{len(episodes.rewards):,} in {len(episodes.lengths):,}. It is incomplete.'
    )
  return dataclasses.replace(
    settle_actions(episodes, discrete),
    environment=environment,
    action_bounds=bounds,
    format=f'Minari ({"HDF5" if storage == "hdf5" else storage.title()})',
    guesses=(*episodes.guesses, *notes),
  )


def _space(metadata: Mapping[str, Any], key: str, name: str) -> Space:
  if key not in metadata:
    raise UsageError(f"{name} has no {key!r}, which Minari's metadata has.")
  return json.loads(metadata[key]) if isinstance(metadata[key], str) else metadata[key]


def _leaves(
  space: Space, path: minari_storage.Path, name: str
) -> Iterator[tuple[minari_storage.Path, Space]]:
  if len(path) > limits.MAX_DEPTH:
    raise UsageError(f'{name}: observations nest over {limits.MAX_DEPTH} deep.')
  if space['type'] in ('Dict', 'Tuple'):
    parts = space['subspaces']
    for key, part in parts.items() if space['type'] == 'Dict' else enumerate(parts):
      yield from _leaves(part, (*path, key), name)
  elif space['type'] in ('Box', *_WHOLE):
    yield path, space
  else:
    raise UsageError(f'{name}: {_name(path)!r} is {space["type"]}, not numbers.')


def _nest(space: Space, name: str, arrays: Mapping[str, np.ndarray]) -> Any:
  parts = space.get('subspaces', ())
  if space['type'] == 'Dict':
    return {key: _nest(parts[key], f'{name}/{key}', arrays) for key in parts}
  if space['type'] == 'Tuple':
    return tuple(_nest(part, f'{name}/{i}', arrays) for i, part in enumerate(parts))
  return arrays[name]


def _name(path: minari_storage.Path) -> str:
  return '/'.join(map(str, path))


def _shape(space: Space) -> tuple[int, ...]:
  if space['type'] == 'MultiBinary':
    return tuple(np.atleast_1d(space['n']).tolist())
  return tuple(space.get('shape', np.shape(space.get('nvec', 0))))


def _bytes(space: Space) -> int:
  return math.prod(_shape(space)) * (1 if space.get('dtype') == 'uint8' else 4)


def _bounds(space: Space, discrete: bool) -> tuple[np.ndarray, np.ndarray]:
  if space['type'] == 'Box':
    low, high = np.array(space['low']), np.array(space['high'])
  else:
    count = space.get('nvec', space.get('n'))
    count = np.full(_shape(space), 2) if space['type'] == 'MultiBinary' else count
    low = np.zeros_like(count) + space.get('start', 0)
    high = low + count - 1
  if discrete:
    shape = () if low.size == 1 else low.shape
    return np.array(low, np.int32).reshape(shape), np.array(high, np.int32).reshape(
      shape
    )
  return np.array(low, np.float32, ndmin=1), np.array(high, np.float32, ndmin=1)


def _episode(
  stored: minari_storage.Stored,
  leaves: Mapping[minari_storage.Path, Space],
  action_space: Space,
) -> StoredEpisode:
  with limits.blaming(stored.place):
    rewards = _read(stored, ('rewards',))
    costs = stored.read(('infos', 'cost'))
    if costs is not None and len(costs) == len(rewards) + 1:
      costs = costs[1:]  # The first is from the reset.
    return StoredEpisode(
      place=stored.place,
      observations={_name(p): _read(stored, p, space) for p, space in leaves.items()},
      actions=_read(stored, ('actions',), action_space),
      rewards=rewards,
      costs=costs,
      terminated=_terminated(stored, len(rewards)),
    )


def _terminated(stored: minari_storage.Stored, steps: int) -> bool:
  flags = _read(stored, ('terminations',))
  if flags.size != steps:
    raise UsageError(
      f"{stored.place}, 'terminations' has {flags.size:,} rows, but 'rewards' has "
      f'{steps:,}.'
    )
  return bool(steps and flags.flat[-1])


def _read(
  stored: minari_storage.Stored, path: minari_storage.Path, space: Space | None = None
) -> np.ndarray:
  array = stored.read(path)
  if array is None:
    raise UsageError(f'{stored.place} has no {_name(path)!r}.')
  if space is None:
    return array
  shape, where = _shape(space), f'{stored.place}, {_name(path)!r}'
  if len(shape) > 1 and len(array) and _is_jpeg(array, shape):
    stored.allowance.spend(len(array) * math.prod(shape))
    return np.stack([_decode_jpeg(frame, shape, where) for frame in array])
  if array.size != len(array) * math.prod(shape):
    raise UsageError(
      f'{where} has rows of shape {array.shape[1:]}, but its space has shape {shape}.'
    )
  return array.reshape(len(array), *shape)


def _is_jpeg(array: np.ndarray, shape: tuple[int, ...]) -> bool:
  """Minari stores images so unless it is told otherwise."""
  if array.dtype == object:
    return True
  return array.ndim == 2 and array.shape[1] != math.prod(shape) and array.dtype == 'u1'


def _decode_jpeg(frame: Any, shape: tuple[int, ...], where: str) -> np.ndarray:
  try:
    from PIL import Image
  except ImportError:
    raise UsageError(f'{where} holds JPEG images. Run: pip install pillow') from None
  with Image.open(io.BytesIO(bytes(frame)), formats=['JPEG']) as image:
    if image.size != (shape[1], shape[0]):
      raise UsageError(f'{where} holds an image of {image.size} pixels, not {shape}.')
    return np.asarray(image).reshape(shape)
