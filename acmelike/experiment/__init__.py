"""Phases of training, from a gin configuration to a run directory."""

from acmelike.experiment.callbacks import Report
from acmelike.experiment.phase import Phase, PolicyBuilder
from acmelike.experiment.settings import Experiment
from acmelike.experiment.stopping import StopAfter, StopAtTarget, StopOnPlateau
from acmelike.runs.acme_actor import AcmeActor
from acmelike.runs.disco_weights import load_disco
from acmelike.runs.policy import Policy
from acmelike.runs.saved_rules import load_rule

__all__ = [
  'AcmeActor',
  'Experiment',
  'Phase',
  'Policy',
  'PolicyBuilder',
  'Report',
  'StopAfter',
  'StopAtTarget',
  'StopOnPlateau',
  'load_disco',
  'load_rule',
]
