"""Everything around the loop: configuration, run directory, evaluation, reports."""

from acmelike.experiment.acme_actor import AcmeActor
from acmelike.experiment.evaluation import Evaluator
from acmelike.experiment.lifetime_evaluation import LifetimeEvaluator
from acmelike.experiment.loggers import Logger, TensorBoardLogger
from acmelike.experiment.phase import Phase
from acmelike.experiment.policy import Policy
from acmelike.experiment.safe_policy import SafePolicySelector
from acmelike.experiment.saved_rules import load_rule
from acmelike.experiment.settings import Experiment
from acmelike.experiment.task_evaluation import TaskEvaluator
from acmelike.experiment.validation import Validator
from acmelike.experiment.value_estimation import FittedQEvaluator
from acmelike.experiment.video import VideoRecorder
from acmelike.experiment.wandb_logger import WandbLogger

__all__ = [
  'AcmeActor',
  'Evaluator',
  'Experiment',
  'FittedQEvaluator',
  'LifetimeEvaluator',
  'Logger',
  'Phase',
  'Policy',
  'SafePolicySelector',
  'TaskEvaluator',
  'TensorBoardLogger',
  'Validator',
  'VideoRecorder',
  'WandbLogger',
  'load_rule',
]
