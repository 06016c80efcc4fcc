"""The weights of the behaviour policy that a D4RL file holds beside its data."""

import contextlib
import os
from typing import Any, NamedTuple

import numpy as np

from acmelike.datasets.formats.hdf5 import Hdf5
from acmelike.errors import UsageError
from acmelike.utils import limits

_GROUP = 'metadata/policy'
_LOGGED_LOG_STD = 'infos/action_log_std'
_MOST_BYTES = 2**24  # Of one array. D4RL's largest takes a quarter of a megabyte.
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
  name = os.fspath(path)
  with limits.blaming(name):
    allowance = limits.Allowance(name, os.path.getsize(name))
    with contextlib.closing(Hdf5(name, name, allowance)) as file:
      return _Reader(file).policy()


class _Reader:
  def __init__(self, file: Hdf5):
    self._file = file

  def policy(self) -> StoredPolicy:
    hidden = [f'fc{i}' for i in range(_MOST_LAYERS + 1)]
    hidden = [name for name in hidden if self._find(f'{name}/weight') is not None]
    if 'fc0' not in hidden:
      raise UsageError(
        f'{self._file.name} holds no behaviour policy: it has no {_GROUP}/fc0/weight. '
        "Of D4RL's files, the medium, expert and cloned ones have one."
      )
    nonlinearity = self._word('nonlinearity', _NONLINEARITIES)
    distribution = self._word('output_distribution', _DISTRIBUTIONS)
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
    # In the Adroit experts' files, the log_std layer is a copy of the mean's.
    if 'log_std' in params and np.array_equal(params['mean'][0], params['log_std'][0]):
      weights, biases = params['mean']
      params['log_std'] = np.zeros_like(weights), self._logged_log_std(len(biases))
    return StoredPolicy(nonlinearity, distribution, params)

  def _logged_log_std(self, size: int) -> np.ndarray:
    """That of the first step. Those policies have the same one in every state."""
    logged = self._file.get(_LOGGED_LOG_STD)
    if logged is not None and logged.shape[1:] == (size,) and len(logged):
      log_std = logged[0].astype(np.float32)
      if np.isfinite(log_std).all():
        return log_std
    problem = f'repeats last_fc, and {_LOGGED_LOG_STD} cannot stand in for it'
    raise self._error('last_fc_log_std', problem)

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
    stored = self._find(name)
    if stored is None or not stored.size:
      raise self._error(name, 'is missing or empty')
    if stored.nbytes > _MOST_BYTES:
      size = limits.in_words(stored.nbytes)
      raise self._error(name, f'takes {size}, which is too much')
    return stored

  def _find(self, name: str) -> Any:
    return self._file.get(f'{_GROUP}/{name}')

  def _error(self, name: str, problem: str) -> UsageError:
    return UsageError(f'In {self._file.name}, {_GROUP}/{name} {problem}.')
