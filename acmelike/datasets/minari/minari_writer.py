"""Writes episodes as a dataset that Minari opens, without needing Minari."""

import json
import os
import pathlib
import re
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from dm_env import specs

from acmelike.core.costs import by_suffix
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.lazy_imports import h5py
from acmelike.datasets.minari import minari_storage
from acmelike.errors import UsageError
from acmelike.utils import interrupts

FORMAT_VERSION = 1  # Of what acmelike adds: `infos/cost` and its keys in the metadata.
_MINARI_VERSION = '0.5.0'  # Minari opens only the versions that it knows.


def check_destination(path: str | os.PathLike[str]) -> None:
  """Raises a UsageError unless a new dataset can be written at `path`."""
  path = pathlib.Path(path).absolute()
  if os.path.lexists(path):
    raise UsageError(
      f'{path} exists already, and a dataset is never written over anything. Choose '
      'another name, or remove it.'
    )
  folder = next(parent for parent in path.parents if os.path.lexists(parent))
  try:
    os.rmdir(tempfile.mkdtemp(prefix=f'.{path.name}.', suffix='.partial', dir=folder))
  except OSError as error:
    raise UsageError(f'Cannot write {path} in {folder}: {error.strerror}.') from None


def check_spec(spec: Any) -> None:
  """Raises a UsageError unless Minari can store values of this nest of specs."""
  _space(spec)


def write_minari(
  episodes: Episodes,
  path: str | os.PathLike[str],
  observation_spec: Any,
  action_spec: specs.Array,
  metadata: Mapping[str, Any] | None = None,
) -> str:
  """Writes a new dataset folder, atomically, and returns its Minari id.

  Costs go in `infos/cost`, and the environment's name in the metadata. `metadata` holds
  more of Minari's keys, such as 'env_spec' and 'description'.
  """
  path = pathlib.Path(path).absolute()
  check_destination(path)
  spaces = _space(observation_spec), _space(action_spec)
  content = {
    **(metadata or {}),
    'dataset_id': _dataset_id(path),
    'total_episodes': len(episodes.lengths),
    'total_steps': len(episodes.rewards),
    'observation_space': json.dumps(spaces[0]),
    'action_space': json.dumps(spaces[1]),
    'data_format': 'hdf5',
    'jpeg_encoding': False,
    'minari_version': _MINARI_VERSION,
    'acmelike_format_version': FORMAT_VERSION,
  }
  if episodes.environment is not None:
    content['acmelike_environment'] = episodes.environment
  partial = path.with_name(f'.{path.name}.{os.urandom(4).hex()}.partial')
  main, described = partial / 'data/main_data.hdf5', partial / 'data/metadata.json'
  try:
    main.parent.mkdir(parents=True)
    _write_episodes(main, episodes, *spaces)
    content['dataset_size'] = round(main.stat().st_size / 1e6, 1)
    described.write_text(json.dumps(content, indent=2) + '\n', encoding='utf-8')
    for written in (main, described):
      with open(written, 'r+b') as file:
        os.fsync(file.fileno())
    os.rename(partial, path)  # Fails if another has filled the place meanwhile.
  except OSError as error:
    raise UsageError(f'Cannot write {path}: {error}.') from None
  finally:
    shutil.rmtree(partial, ignore_errors=True)
  return content['dataset_id']


def _dataset_id(path: pathlib.Path) -> str:
  """The path from Minari's root, or else the name; in the format Minari insists on."""
  path, root = path.resolve(), os.path.realpath(minari_storage.root())
  name = path.relative_to(root).as_posix() if path.parent.is_relative_to(root) else ''
  name = re.sub(r'[^-\w/]', '_', name or path.name)
  return name if re.search(r'[^/]-v\d+$', name) else f'{name}-v0'


def _space(spec: Any) -> dict[str, Any]:
  """The Gymnasium space of a spec, as Minari describes it."""
  if isinstance(spec, Mapping):
    for key in spec:
      if not isinstance(key, str) or key in ('', '.') or '/' in key:
        raise UsageError(f'Minari cannot store an observation with the key {key!r}.')
    return {'type': 'Dict', 'subspaces': {key: _space(spec[key]) for key in spec}}
  if isinstance(spec, tuple | list):
    return {'type': 'Tuple', 'subspaces': [_space(child) for child in spec]}
  dtype = np.dtype(np.float32 if spec.dtype.kind == 'f' else spec.dtype)
  if dtype.kind in 'iu':
    widest: Any = np.iinfo(dtype).min, np.iinfo(dtype).max
  else:
    widest = (0, 1) if dtype.kind == 'b' else (-np.inf, np.inf)
  low = np.broadcast_to(getattr(spec, 'minimum', widest[0]), spec.shape)
  high = np.broadcast_to(getattr(spec, 'maximum', widest[1]), spec.shape)
  is_image = dtype == np.uint8 and len(spec.shape) > 1
  if dtype.kind in 'iu' and isinstance(spec, specs.BoundedArray) and not is_image:
    sizes = (high.astype(np.int64) - low + 1).tolist()
    kind, size_key = ('MultiDiscrete', 'nvec') if spec.shape else ('Discrete', 'n')
    return {'type': kind, 'dtype': 'int64', 'start': low.tolist(), size_key: sizes}
  return {
    'type': 'Box',
    'dtype': dtype.name,
    'shape': list(spec.shape),
    'low': low.tolist(),
    'high': high.tolist(),
  }


def _columns(name: str, values: Any, space: Mapping[str, Any]) -> dict[str, Any]:
  """Each array of a nest, under its path in an episode's group."""
  if 'subspaces' not in space:
    shape = space['shape'] if space['type'] == 'Box' else np.shape(space['start'])
    return {name: np.asarray(values, space['dtype']).reshape(len(values), *shape)}
  children, is_tuple = space['subspaces'], space['type'] == 'Tuple'
  columns: dict[str, Any] = {}
  for key in range(len(children)) if is_tuple else children:
    child = f'{name}/_index_{key}' if is_tuple else f'{name}/{key}'
    columns |= _columns(child, values[key], children[key])
  return columns


def _write_episodes(
  path: pathlib.Path, episodes: Episodes, observation_space: Any, action_space: Any
) -> None:
  observations = _columns('observations', episodes.observations, observation_space)
  actions = _columns('actions', episodes.actions, action_space)['actions']
  with h5py.File(path, 'w', track_order=True) as file:
    for e, length in enumerate(episodes.lengths):
      interrupts.raise_if_stop_requested()
      start = episodes.starts[e]
      steps, is_last = slice(start, start + length), np.arange(length) == length - 1
      group = file.create_group(f'episode_{e}')
      group.attrs.update(id=e, total_steps=length)
      for name, column in observations.items():
        group[name] = column[start + e : start + e + length + 1]
      group['actions'] = actions[steps]
      group['rewards'] = episodes.rewards[steps]
      group['terminations'] = is_last & episodes.terminated[e]
      group['truncations'] = is_last & ~episodes.terminated[e]
      infos = group.create_group('infos')
      for suffix, costs in by_suffix(episodes.costs).items():
        if costs is not None:  # Minari's infos begin with that of the reset.
          infos[f'cost{suffix}'] = np.append(0.0, costs[steps])
      if episodes.discounts is not None:
        infos['acmelike_discount'] = np.append(1.0, episodes.discounts[steps])
