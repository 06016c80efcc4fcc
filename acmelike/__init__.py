"""Modular reinforcement learning on JAX, on one actor/learner loop."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
  from acmelike.components import component
  from acmelike.experiment import evaluate, load_policy, train

__version__ = '0.1.0'
__all__ = ['component', 'evaluate', 'load_policy', 'train']

_HOMES = {
  'component': 'components',
  'evaluate': 'experiment',
  'load_policy': 'experiment',
  'train': 'experiment',
}


def __getattr__(name: str) -> Any:
  # Late, so that `acmelike --help` and simulator workers never import JAX.
  if name not in _HOMES:
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
  return getattr(importlib.import_module(f'{__name__}.{_HOMES[name]}'), name)
