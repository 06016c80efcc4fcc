"""Modular reinforcement learning on JAX, on one actor/learner loop."""

from typing import TYPE_CHECKING

from acmelike._lazy import lazy_getattr

if TYPE_CHECKING:
  from acmelike.components import component
  from acmelike.experiment.collection import collect
  from acmelike.experiment.saved_runs import evaluate, load_policy
  from acmelike.experiment.training import train
  from acmelike.exporting.exports import export
  from acmelike.reporting.reports import report
  from acmelike.sweeping.sweeps import sweep

__version__ = '0.1.0'
__all__ = [
  'collect',
  'component',
  'evaluate',
  'export',
  'load_policy',
  'report',
  'sweep',
  'train',
]

_HOMES = {
  'collect': 'experiment.collection',
  'component': 'components',
  'evaluate': 'experiment.saved_runs',
  'export': 'exporting.exports',
  'load_policy': 'experiment.saved_runs',
  'report': 'reporting.reports',
  'sweep': 'sweeping.sweeps',
  'train': 'experiment.training',
}

# Late, so that `acmelike --help` and simulator workers never import JAX.
__getattr__ = lazy_getattr(__name__, _HOMES)
