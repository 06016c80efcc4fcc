"""Modular reinforcement learning on JAX, on one actor/learner loop."""

from typing import TYPE_CHECKING

from acmelike._lazy import lazy_getattr

if TYPE_CHECKING:
  from acmelike.components import component
  from acmelike.experiment import collect, evaluate, load_policy, train

__version__ = '0.1.0'
__all__ = ['collect', 'component', 'evaluate', 'load_policy', 'train']

_HOMES = {
  'collect': 'experiment',
  'component': 'components',
  'evaluate': 'experiment',
  'load_policy': 'experiment',
  'train': 'experiment',
}

# Late, so that `acmelike --help` and simulator workers never import JAX.
__getattr__ = lazy_getattr(__name__, _HOMES)
