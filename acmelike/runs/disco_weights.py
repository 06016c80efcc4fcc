"""Reads the published weights of the Disco103 rule."""

import contextlib
import os
import zipfile
from typing import Any

import gin
import numpy as np

from acmelike.components import check
from acmelike.datasets.formats.files import File
from acmelike.datasets.formats.npz import Npz
from acmelike.errors import UsageError
from acmelike.networks.disco_rule import LAYERS, DiscoWeights
from acmelike.utils import limits

_ADVICE = "WEIGHTS must be the path of DeepMind's disco_103.npz: see docs/disco.md."
_MAX_BYTES = 2**24  # The published file has 2.8 MB.
_FOLDERS = {'sequence': 'lstm', 'lifetime': 'lstm/~/meta_lstm/~unroll'}
_OF_EACH_LSTM = {
  'y/0': 'mlp/~/linear_0',
  'y/1': 'mlp/~/linear_1',
  'z/0': 'mlp_1/~/linear_0',
  'z/1': 'mlp_1/~/linear_1',
  'actions/0': 'sequential/conv1_d',
  'actions/1': 'sequential/conv1_d_1',
  'lstm': 'lstm/linear',
}
# What the file calls each layer.
_NAMES = {
  **{
    f'{reader}/{ours}': f'{folder}/{theirs}'
    for reader, folder in _FOLDERS.items()
    for ours, theirs in _OF_EACH_LSTM.items()
  },
  'gate': 'lstm/linear',
  'target/y': 'lstm/linear_2',
  'target/z': 'lstm/linear_3',
  'target/policy/0': 'lstm/sequential_1/conv1_d',
  'target/policy/1': 'lstm/linear_4',
  'lifetime/output': 'lstm/linear_1',
  'lifetime/step': f'{_FOLDERS["lifetime"]}/mlp_2/~/linear_0',
}


def stored_shapes() -> dict[str, tuple[int, ...]]:
  """Of the file's arrays. It has some layers as convolutions that are 1 wide."""
  shapes: dict[str, tuple[int, ...]] = {}
  for layer, name in _NAMES.items():
    shapes[f'{name}/w'] = (1,) * ('conv' in name) + LAYERS[layer]
    shapes[f'{name}/b'] = LAYERS[layer][1:]
  return shapes


@gin.configurable
def load_disco(path: str | os.PathLike[str] | None = None) -> DiscoWeights:
  """Reads disco_103.npz, or other weights of its shapes. It unpickles nothing."""
  if check('WEIGHTS', path, str | os.PathLike | None) is None:
    raise UsageError(f'Disco103 needs its published weights. {_ADVICE}')
  name = os.path.expanduser(path or '')
  try:
    with limits.blaming(name):
      stored = _read(name)
  except UsageError as error:
    raise UsageError(f'{str(error).rstrip(".")}. {_ADVICE}') from None
  return {
    layer: {'w': stored[f'{x}/w'].reshape(LAYERS[layer]), 'b': stored[f'{x}/b']}
    for layer, x in _NAMES.items()
  }


def _read(path: str) -> dict[str, Any]:
  if not os.path.isfile(path):
    raise UsageError(f'There is no file {path!r}')
  if (size := os.path.getsize(path)) > _MAX_BYTES:
    raise UsageError(f'{path} is too large, at {limits.in_words(size)}')
  shapes = stored_shapes()
  with open(path, 'rb') as stream:
    if not zipfile.is_zipfile(stream):
      raise UsageError(f'{path} is cut off, or is no .npz file')
    file = File(path, 'npz', stream, size, limits.Allowance(path, 0))
    with contextlib.closing(Npz(file)) as archive:
      if absent := sorted(shapes.keys() - set(archive.arrays())):
        raise UsageError(f'{path} lacks the arrays {limits.some(absent, 2)}')
      if others := sorted(archive.arrays() - shapes.keys()):
        raise UsageError(f'{path} has unknown arrays: {limits.some(others, 2)}')
      return {name: _array(archive, name, shape) for name, shape in shapes.items()}


def _array(archive: Npz, name: str, shape: tuple[int, ...]) -> np.ndarray:
  stored, where = archive.get(name), f'{archive.name}, {name!r}'
  if stored.shape != shape or stored.dtype.kind != 'f':
    raise UsageError(
      f'{where} is {stored.dtype}{list(stored.shape)}, and not float32{list(shape)}'
    )
  with np.errstate(over='ignore'):
    array = stored[:].astype(np.float32)
  if not np.isfinite(array).all():
    raise UsageError(f'{where} has numbers that are not finite')
  return array
