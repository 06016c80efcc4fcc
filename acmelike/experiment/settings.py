"""The root of a gin configuration."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gin

from acmelike.components import Count, Index, NonNegative, component
from acmelike.errors import UsageError
from acmelike.experiment.evaluation import Evaluator
from acmelike.experiment.loggers import Logger, TensorBoardLogger
from acmelike.experiment.phase import Phase
from acmelike.experiment.safe_policy import SafePolicySelector
from acmelike.experiment.video import VideoRecorder


@component
class Experiment:
  """A phase of training, and what is recorded of it.

  Attributes:
    phase: the parts and the budget.
    seed: of training, and of evaluation unless the evaluator has its own.
    init_from: another run's directory, whose policy this run starts from.
    cost_limit: to report against, for a learner that has none of its own.
    report_every: steps between rows of metrics. By default, a hundredth of the run.
    evaluator: plays episodes apart from training.
    safe_policy: under a cost limit, keeps the best policy shown to hold it.
    video: records an episode at each evaluation.
    loggers: where rows go, besides metrics.jsonl.
    checkpoint_seconds: the time between checkpoints.
    checkpoints_kept: how many of the newest stay.
  """

  phase: Phase = dataclasses.field(default_factory=Phase)  # type: ignore[arg-type]
  seed: Index = 0
  init_from: str | None = None
  cost_limit: NonNegative | None = None
  report_every: Count | None = None
  evaluator: Evaluator = dataclasses.field(default_factory=Evaluator)
  safe_policy: SafePolicySelector | None = dataclasses.field(
    default_factory=SafePolicySelector
  )
  video: VideoRecorder | None = None
  loggers: Sequence[Logger] = dataclasses.field(
    default_factory=lambda: (TensorBoardLogger(),)
  )
  checkpoint_seconds: NonNegative = 60.0
  checkpoints_kept: Count = 3

  def __post_init__(self) -> None:
    if self.seed >= 2**32:
      raise UsageError(f'The seed must be less than 2 ** 32, but is {self.seed}.')

  def cost_limit_for(self, learner: Any) -> float | None:
    own = getattr(learner, 'cost_limit', None)
    return self.cost_limit if own is None else own


def configured_experiment() -> Experiment:
  """The experiment that gin's present bindings describe."""
  if not any(selector.endswith('.Phase') for _, selector in gin.config._CONFIG):
    raise UsageError(
      'These gin files name no agent. Start from a recipe, such as '
      '--gin_files=gin/cpo.gin, and give overlays and your own files after it.'
    )
  return Experiment()
