"""Modular reinforcement learning on JAX, on one actor/learner loop."""

from typing import TYPE_CHECKING

from acmelike.utils import machine
from acmelike.utils.lazy import lazy_getattr

if TYPE_CHECKING:
  from acmelike.components import component as component
  from acmelike.experiment.collection import collect as collect
  from acmelike.experiment.saved_runs import evaluate as evaluate
  from acmelike.experiment.saved_runs import load_policy as load_policy
  from acmelike.experiment.training import open_loop as open_loop
  from acmelike.experiment.training import train as train
  from acmelike.exporting.exports import export as export
  from acmelike.reporting.reports import report as report
  from acmelike.sweeping.sweeps import sweep as sweep
  from acmelike.tuning.tuner import tune as tune

__version__ = '0.2.0'
_HOMES = {
  'collect': 'experiment.collection',
  'component': 'components',
  'evaluate': 'experiment.saved_runs',
  'export': 'exporting.exports',
  'load_policy': 'experiment.saved_runs',
  'open_loop': 'experiment.training',
  'report': 'reporting.reports',
  'sweep': 'sweeping.sweeps',
  'train': 'experiment.training',
  'tune': 'tuning.tuner',
}
__all__ = list(_HOMES)

# Here, since every way to a policy passes here first, and a learner may hold the GPU.
machine.share_the_gpu()

# Late, so that `acmelike --help` and simulator workers never import JAX.
__getattr__ = lazy_getattr(__name__, _HOMES)
