"""Everything around the loop: configuration, run directory, evaluation, reports."""

from acmelike.experiment.collection import collect
from acmelike.experiment.evaluation import Evaluator
from acmelike.experiment.lifetime_evaluation import LifetimeEvaluator
from acmelike.experiment.loggers import Logger, TensorBoardLogger
from acmelike.experiment.phase import Phase
from acmelike.experiment.safe_policy import SafePolicySelector
from acmelike.experiment.saved_models import load_model
from acmelike.experiment.saved_rules import load_rule
from acmelike.experiment.saved_runs import Policy, evaluate, load_policy
from acmelike.experiment.settings import Experiment
from acmelike.experiment.task_evaluation import TaskEvaluator
from acmelike.experiment.training import train
from acmelike.experiment.validation import Validator
from acmelike.experiment.value_estimation import FittedQEvaluator
from acmelike.experiment.video import VideoRecorder

__all__ = [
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
  'collect',
  'evaluate',
  'load_model',
  'load_policy',
  'load_rule',
  'train',
]
