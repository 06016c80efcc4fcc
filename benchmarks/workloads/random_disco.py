"""A stand-in for Disco103's published weights, where only their shapes matter."""

import pathlib

import numpy as np

from acmelike.runs.disco_weights import stored_shapes


def arrays() -> dict[str, np.ndarray]:
  """Large enough that every input moves the targets."""
  random = np.random.default_rng(0)
  return {
    name: random.normal(0, (min(shape[-2:]) + 9) ** -0.5, shape).astype('f4')
    for name, shape in stored_shapes().items()
  }


def binding(folder: pathlib.Path) -> str:
  """Writes them in the folder."""
  np.savez(path := folder / 'random_disco.npz', allow_pickle=False, **arrays())
  return f'WEIGHTS={str(path)!r}'
