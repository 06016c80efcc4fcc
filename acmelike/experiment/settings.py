"""The root of a gin configuration."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gin

from acmelike.components import Count, Index, NonNegative, component, parameter_names
from acmelike.core import Actor, Tree
from acmelike.datasets.dataset import FROM_FILE, Dataset
from acmelike.datasets.scores import Reference, reference_returns
from acmelike.environments.levels import Family
from acmelike.errors import UsageError
from acmelike.experiment.evaluation import Evaluator
from acmelike.experiment.lifetime_evaluation import LifetimeEvaluator
from acmelike.experiment.loggers import Logger, TensorBoardLogger
from acmelike.experiment.offline import OfflineData
from acmelike.experiment.phase import Phase
from acmelike.experiment.progress import say
from acmelike.experiment.safe_policy import SafePolicySelector
from acmelike.experiment.validation import Validator
from acmelike.experiment.value_estimation import FittedQEvaluator
from acmelike.experiment.video import VideoRecorder
from acmelike.scaling.placement import Placement


@component
class Experiment:
  """Phases of training, and what is recorded of them.

  Attributes:
    phase: the parts and the budget.
    earlier_phases: run first, in order. Each hands its learner's state to the next.
    dataset: logged episodes, for every phase. It also chooses their environment.
    seed: of training, and of evaluation unless the evaluator has its own.
    init_from: another run's directory, whose policy this run starts from.
    model_from: another run's directory, whose model replaces the first phase, which
      would train one.
    cost_limit: to report against, for a learner that has none of its own.
    report_every: steps between rows of metrics; updates, offline. By default, a
      hundredth of a phase.
    evaluator: plays episodes apart from training; or for a rule, trains agents.
    validator: scores held-out episodes in a phase with no source.
    value_estimator: estimates the last policy's value in a phase with no environment.
    safe_policy: under a cost limit, keeps the best policy shown to hold it.
    video: records an episode at each evaluation.
    loggers: where rows go, besides metrics.jsonl.
    placement: spreads each phase's loop over devices or workers.
    checkpoint_seconds: the time between checkpoints.
    checkpoints_kept: how many of the newest stay.
  """

  phase: Phase = dataclasses.field(default_factory=Phase)  # type: ignore[arg-type]
  earlier_phases: Sequence[Phase] = ()
  dataset: Dataset | None = None
  seed: Index = 0
  init_from: str | None = None
  model_from: str | None = None
  cost_limit: NonNegative | None = None
  report_every: Count | None = None
  evaluator: Evaluator | LifetimeEvaluator = dataclasses.field(
    default_factory=Evaluator
  )
  validator: Validator | None = dataclasses.field(default_factory=Validator)
  value_estimator: FittedQEvaluator | None = dataclasses.field(
    default_factory=FittedQEvaluator
  )
  safe_policy: SafePolicySelector | None = dataclasses.field(
    default_factory=SafePolicySelector
  )
  video: VideoRecorder | None = None
  loggers: Sequence[Logger] = dataclasses.field(
    default_factory=lambda: (TensorBoardLogger(),)
  )
  checkpoint_seconds: NonNegative = 60.0
  checkpoints_kept: Count = 3
  placement: Placement = dataclasses.field(default_factory=Placement)

  def __post_init__(self) -> None:
    if self.seed >= 2**32:
      raise UsageError(f'The seed must be less than 2 ** 32, but is {self.seed}.')
    if isinstance(self.evaluator, LifetimeEvaluator) != bool(self.phase.agent):
      raise UsageError(
        'A run that learns a rule needs both Phase.agent and Experiment.evaluator = '
        '@LifetimeEvaluator(), and any other run needs neither.'
      )
    if self.phase.agent and (self.video or self.dataset):
      raise UsageError(
        'A run that learns a rule has no policy of its own, so it takes no '
        f'{"video" if self.video else "dataset"}. See gin/learned_rule.gin.'
      )
    if any(phase.model for phase in self.phases[1:]):
      raise UsageError('Only the first phase of a run can train a model.')
    is_guided = self.dataset and self.earlier_phases and self.phases[0].model
    if self.model_from and not is_guided:
      raise UsageError('Experiment.model_from needs a recipe such as gin/pgd.gin.')
    if self.phase.model and (self.video or self.init_from):
      raise UsageError(
        'A run that only trains a model has no policy, so it takes no '
        f'{"video" if self.video else "Experiment.init_from"}.'
      )

  @property
  def phases(self) -> tuple[Phase, ...]:
    return *self.earlier_phases, self.phase

  @property
  def policy_evaluator(self) -> Evaluator:
    """The evaluator, in a run that is known to train a policy."""
    assert isinstance(self.evaluator, Evaluator)
    return self.evaluator

  def load_data(self, named_before: str | None = None) -> OfflineData | None:
    if self.dataset is None:
      return None
    return OfflineData(self.dataset, self.build_environment, self.seed, named_before)

  def environment_name(self, named_by_dataset: str | None) -> Any:
    """ENV in a run with a dataset. None means that it has no environment."""
    name = self.dataset and self.dataset.environment
    return named_by_dataset if name == FROM_FILE else name

  def build_environment(self, named_by_dataset: str | None) -> Any:
    """The last phase's environment, or None."""
    if not (self.dataset and 'name' in parameter_names(self.phase.environment)):
      return self.phase.build_environment()
    name = self.environment_name(named_by_dataset)
    return None if name is None else self.phase.build_environment(name=name)

  def reference_returns(
    self, environment: Any, named_by_dataset: str | None
  ) -> Reference | None:
    """What a policy's score is relative to, if anything."""
    if isinstance(environment, Family) and (
      ends := environment.uniform_and_best_return()
    ):
      return Reference(*ends, scale=1)
    name = self.environment_name(named_by_dataset)
    return reference_returns(name) if isinstance(name, str) else None

  def estimate_value(
    self, data: OfflineData, actor: Actor, params: Tree
  ) -> dict[str, float]:
    """What stands for an evaluation where there is no environment."""
    if self.value_estimator is None:
      return {}
    say("Estimating the policy's value from the data, by fitted Q evaluation.")
    evaluator = self.policy_evaluator
    key, sample_actions = evaluator.key(self.seed), evaluator.sample_actions
    return self.value_estimator.estimate(data, actor, params, key, sample_actions)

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
