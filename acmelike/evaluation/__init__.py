"""Evaluators, safe-policy selection, validation, fitted Q evaluation and video."""

from acmelike.evaluation.episodes import Evaluator
from acmelike.evaluation.fitted_q.value_estimation import FittedQEvaluator
from acmelike.evaluation.lifetimes import LifetimeEvaluator
from acmelike.evaluation.safe_policy import SafePolicySelector
from acmelike.evaluation.tasks import TaskEvaluator
from acmelike.evaluation.validation import Validator
from acmelike.evaluation.video import VideoRecorder

__all__ = [
  'Evaluator',
  'FittedQEvaluator',
  'LifetimeEvaluator',
  'SafePolicySelector',
  'TaskEvaluator',
  'Validator',
  'VideoRecorder',
]
