"""The weights of the behaviour policy that a D4RL file holds beside its data."""

import itertools
import os
from typing import Any, NamedTuple

import numpy as np

from acmelike.errors import UsageError

_GROUP = 'metadata/policy'
_MOST_BYTES = 64 * 2**20  # Of all the weights. D4RL's own take under 1 MB.
_MOST_LAYERS = 16
_NONLINEARITIES = ('relu', 'tanh')
_DISTRIBUTIONS = ('tanh_gaussian', 'gaussian', 'deterministic')

Layer = tuple[np.ndarray, np.ndarray]


class StoredPolicy(NamedTuple):
  """The settings and parameters of a `D4RLActor`."""

  nonlinearity: Any
  distribution: Any
  params: dict[str, Any]

  @property
  def observation_size(self) -> int:
    return len(self.params['hidden'][0][0])

  @property
  def action_size(self) -> int:
    return len(self.params['mean'][1])


def read_d4rl_policy(path: str | os.PathLike[str]) -> StoredPolicy:
  """Reads `metadata/policy`. It follows no links, and reads a bounded amount."""
  import h5py

  try:
    with h5py.File(path, 'r') as file:
      return _Reader(file, str(path)).policy()
  except (OSError, KeyError, RuntimeError) as error:
    raise UsageError(f'{path} cannot be read as a D4RL HDF5 file: {error}') from None


class _Reader:
  def __init__(self, file: Any, origin: str):
    self._file, self._origin, self._bytes_left = file, origin, _MOST_BYTES

  def policy(self) -> StoredPolicy:
    if self._find('fc0/weight') is None:
      raise UsageError(
        f'{self._origin} holds no behaviour policy: it has no {_GROUP}/fc0/weight. '
        "Of D4RL's files, the medium, expert and cloned ones have one."
      )
    nonlinearity = self._word('nonlinearity', _NONLINEARITIES)
    distribution = self._word('output_distribution', _DISTRIBUTIONS)
    numbered = (f'fc{i}' for i in range(_MOST_LAYERS + 1))
    hidden = list(itertools.takewhile(lambda x: self._find(x) is not None, numbered))
    if len(hidden) > _MOST_LAYERS:
      raise self._error('fc*', f'are more than {_MOST_LAYERS} layers')
    heads = {'mean': 'last_fc'}
    if distribution != 'deterministic':
      heads['log_std'] = 'last_fc_log_std'
    layers = {name: self._layer(name) for name in (*hidden, *heads.values())}
    # Most files store weights as [out, in], but the cloned ones as [in, out].
    if all(len(weights) == len(biases) for weights, biases in layers.values()):
      layers = {name: (w.T.copy(), b) for name, (w, b) in layers.items()}
    width = len(layers['fc0'][0])
    for name, (weights, biases) in layers.items():
      size = len(biases if name in hidden else layers['last_fc'][1])
      if weights.shape != (width, size) or len(biases) != size:
        raise self._error(name, 'has a shape that does not fit the other layers')
      width = size if name in hidden else width
    params: dict[str, Any] = {key: layers[name] for key, name in heads.items()}
    params['hidden'] = tuple(layers[name] for name in hidden)
    return StoredPolicy(nonlinearity, distribution, params)

  def _layer(self, name: str) -> Layer:
    return self._numbers(f'{name}/weight', 2), self._numbers(f'{name}/bias', 1)

  def _numbers(self, name: str, rank: int) -> np.ndarray:
    stored = self._dataset(name)
    if stored.dtype.kind != 'f' or stored.ndim != rank:
      raise self._error(name, f'must be a {rank}-dimensional array of real numbers')
    values = stored[()]
    if not (np.abs(values) <= np.finfo(np.float32).max).all():
      raise self._error(name, 'holds NaN or infinity')
    return values.astype(np.float32)

  def _word(self, name: str, known: tuple[str, ...]) -> str:
    stored = self._dataset(name)
    value = stored[()] if stored.shape == () else None
    word = value.decode(errors='replace') if isinstance(value, bytes) else None
    if word is None or word not in known:
      raise self._error(name, f'must be one of {", ".join(known)}, but is {word!r:.40}')
    return word

  def _dataset(self, name: str) -> Any:
    import h5py

    stored = self._find(name)
    if not isinstance(stored, h5py.Dataset) or not stored.size:
      raise self._error(name, 'is missing or empty')
    if stored.is_virtual or stored.external:
      raise self._error(name, 'is kept in another file, which is not opened')
    # A whole chunk is unpacked at once, however little of it the array uses.
    chunk = np.prod(stored.chunks or 0, dtype=float)
    self._bytes_left -= max(stored.size, chunk) * stored.dtype.itemsize
    if self._bytes_left < 0:
      raise self._error(name, f'takes the policy over {_MOST_BYTES // 2**20} MB')
    return stored

  def _find(self, name: str) -> Any:
    import h5py

    node = self._file
    for part in f'{_GROUP}/{name}'.split('/'):
      link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
      if link is None:
        return None
      if not isinstance(link, h5py.HardLink):
        raise self._error(name, 'is reached by a link, which is not followed')
      node = node[part]
    return node

  def _error(self, name: str, problem: str) -> UsageError:
    return UsageError(f'In {self._origin}, {_GROUP}/{name} {problem}.')
