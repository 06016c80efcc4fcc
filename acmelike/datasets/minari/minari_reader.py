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

from acmelike.datasets import buffers, environment_names
from acmelike.datasets.actions import infer_action_type
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.joining import StoredEpisode, join
from acmelike.datasets.minari.minari_storage import STORAGES, Path, Stored
from acmelike.errors import UsageError
from acmelike.utils import limits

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
    if storage not in STORAGES:
      raise UsageError(f'{name}: the data_format {storage!r} is not known.')
    every = dict(_leaves(observation_space, ('observations',), name))
    leaves = {path: space for path, space in every.items() if not _is_text(space)}
    if not leaves:
      raise UsageError(f'{name}: the observations hold no numbers, only text.')
    steps = int(metadata.get('total_steps', 0))
    count = int(metadata.get('total_episodes', 0))
    row_bytes = 8 + sum(map(_bytes, [action_space, *leaves.values()]))
    buffers.require_room((steps + count) * row_bytes, origin)
    environment, notes = environment_names.from_minari(metadata)
    if texts := [_name(path) for path in every if path not in leaves]:
      notes.append(f'Text is left out, so no policy sees it: {limits.some(texts)}.')
    if discrete is None:
      discrete = action_space['type'] in _WHOLE
    bounds = _bounds(action_space, discrete)

  with contextlib.closing(STORAGES[storage](data)) as stored:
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
    infer_action_type(episodes, discrete),
    environment=environment,
    action_repeat=environment_names.action_repeat(metadata),
    action_bounds=bounds,
    format=f'Minari ({"HDF5" if storage == "hdf5" else storage.title()})',
    guesses=(*episodes.guesses, *notes),
  )


def _space(metadata: Mapping[str, Any], key: str, name: str) -> Space:
  if key not in metadata:
    raise UsageError(f"{name} has no {key!r}, which Minari's metadata has.")
  return json.loads(metadata[key]) if isinstance(metadata[key], str) else metadata[key]


def _leaves(space: Space, path: Path, name: str) -> Iterator[tuple[Path, Space]]:
  if len(path) > limits.MAX_DEPTH:
    raise UsageError(f'{name}: observations nest over {limits.MAX_DEPTH} deep.')
  if space['type'] in ('Dict', 'Tuple'):
    children = space['subspaces']
    items = children.items() if space['type'] == 'Dict' else enumerate(children)
    for key, child in items:
      yield from _leaves(child, (*path, key), name)
  elif space['type'] in ('Box', 'Text', *_WHOLE):
    yield path, space
  else:
    raise UsageError(f'{name}: {_name(path)!r} is {space["type"]}, not numbers.')


def _nest(space: Space, name: str, arrays: Mapping[str, np.ndarray]) -> Any:
  """As an environment's: text leaves its dictionary, and is () in a tuple."""
  children = space.get('subspaces', ())
  if space['type'] == 'Dict':
    keys = [key for key in children if not _is_text(children[key])]
    return {key: _nest(children[key], f'{name}/{key}', arrays) for key in keys}
  if space['type'] == 'Tuple':
    return tuple(_nest(x, f'{name}/{i}', arrays) for i, x in enumerate(children))
  return () if _is_text(space) else arrays[name]


def _is_text(space: Space) -> bool:
  return space['type'] == 'Text'


def _name(path: Path) -> str:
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
    low, high = (np.array(bound, np.int32).reshape(shape) for bound in (low, high))
    return low, high
  return np.array(low, np.float32, ndmin=1), np.array(high, np.float32, ndmin=1)


def _episode(
  stored: Stored, leaves: Mapping[Path, Space], action_space: Space
) -> StoredEpisode:
  with limits.blaming(stored.place):
    rewards = _read(stored, ('rewards',))

    def read_cost(*name: str) -> Any:
      found = stored.read(('infos', 'cost', *name))
      has_reset = found is not None and len(found) == len(rewards) + 1
      return found[1:] if found is not None and has_reset else found

    costs = {
      x: read_cost(x) for x in sorted(stored.keys(('infos', 'cost')))
    } or read_cost()
    discounts = stored.read(('infos', 'acmelike_discount'))
    return StoredEpisode(
      place=stored.place,
      observations={_name(p): _read(stored, p, space) for p, space in leaves.items()},
      actions=_read(stored, ('actions',), action_space),
      rewards=rewards,
      costs=costs,
      discounts=None if discounts is None else np.ravel(discounts)[1:],
      terminated=_terminated(stored, len(rewards)),
    )


def _terminated(stored: Stored, steps: int) -> bool:
  flags = _read(stored, ('terminations',))
  if flags.size != steps:
    raise UsageError(
      f"{stored.place}, 'terminations' has {flags.size:,} rows, but 'rewards' has "
      f'{steps:,}.'
    )
  return bool(steps and flags.flat[-1])


def _read(stored: Stored, path: Path, space: Space | None = None) -> np.ndarray:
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
