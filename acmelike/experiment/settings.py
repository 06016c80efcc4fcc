"""The root of a gin configuration."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from acmelike.components import Count, Index, NonNegative, component, parameter_names
from acmelike.config import recipe_files, state
from acmelike.core import Actor, EnvironmentSpec, Learner, Source
from acmelike.core.costs import CostLimit, Limits
from acmelike.core.traits import EnvironmentTraits, LearnerTraits
from acmelike.datasets import Episodes, read_episodes
from acmelike.datasets.dataset import FROM_FILE, Dataset
from acmelike.datasets.scores import Reference, human_reference, reference_returns
from acmelike.errors import UsageError
from acmelike.evaluation.episodes import Evaluator
from acmelike.evaluation.fitted_q.value_estimation import FittedQEvaluator
from acmelike.evaluation.protocols import AnyEvaluator, Subject
from acmelike.evaluation.safe_policy import SafePolicySelector
from acmelike.evaluation.validation import Validator
from acmelike.evaluation.video import VideoRecorder
from acmelike.experiment.callbacks import Callback, check_callbacks
from acmelike.experiment.phase import Phase
from acmelike.runs.configuration import configured
from acmelike.runs.loggers import Logger, TensorBoardLogger
from acmelike.scaling.placement import Placement
from acmelike.sources.offline import OfflineData


@runtime_checkable
class _Scored(Protocol):
  """No ability, since any wrapper may change the returns."""

  def reference_returns(self) -> tuple[float, float] | None: ...


@component
class Experiment:
  """Phases of training, and what is recorded of them.

  Attributes:
    phase: the components and the budget.
    earlier_phases: run first, in order. Each hands its learner's state to the next.
    dataset: logged episodes, for every phase. It also chooses their environment.
    seed: of training, and of evaluation unless the evaluator has its own.
    init_from: another run's directory, whose policy this run starts from.
    model_from: another run's directory, whose model replaces the first phase, which
      would train one.
    cost_limit: to report against, for a learner that has none of its own.
    report_every: steps between rows of metrics; updates, offline. By default, a
      hundredth of a phase.
    evaluator: runs episodes apart from training; or for a rule, trains agents.
    validator: measures losses on held-out episodes, in a phase with no source.
    value_estimator: estimates the last policy's value in a phase with no environment.
    safe_policy: under a cost limit, keeps the best policy shown to hold it.
    video: records an episode at each evaluation.
    loggers: where rows go, besides metrics.jsonl.
    placement: spreads each phase's loop over devices or workers.
    checkpoint_seconds: the time between checkpoints.
    checkpoints_kept: how many of the newest stay.
    evaluations: in a phase, unless the evaluator says how often.
    callbacks: called at each row of metrics. They may add to it, or end the run.
  """

  phase: Phase = dataclasses.field(default_factory=Phase)  # type: ignore[arg-type]
  earlier_phases: Sequence[Phase] = ()
  dataset: Dataset | None = None
  seed: Index = 0
  init_from: str | None = None
  model_from: str | None = None
  cost_limit: CostLimit | None = None
  report_every: Count | None = None
  evaluator: AnyEvaluator = dataclasses.field(default_factory=Evaluator)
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
  evaluations: Count = 10
  callbacks: Sequence[Callback] = ()

  def __post_init__(self) -> None:
    if self.seed >= 2**32:
      raise UsageError(f'The seed must be less than 2 ** 32, but is {self.seed}.')
    check_callbacks(self.callbacks)
    builder, (first, *later) = self.phase.builder, self.phases
    if any(phase.builder.trains_model for phase in later):
      raise UsageError('Only the first phase of a run can train a model.')
    if self.phase.pretrains:
      raise UsageError('Phase.pretrains is for one of Experiment.earlier_phases.')
    if self.model_from and not (self.dataset and later and first.builder.trains_model):
      raise UsageError('Experiment.model_from needs a first phase that trains a model.')
    if (builder.no_policy and self.video) or (builder.trains_model and self.init_from):
      setting = 'video' if self.video else 'Experiment.init_from'
      raise UsageError(f'This run trains no policy, so it takes no {setting}.')

  @property
  def phases(self) -> tuple[Phase, ...]:
    return *self.earlier_phases, self.phase

  def load_data(
    self, named_before: str | None = None, stored_spec: EnvironmentSpec | None = None
  ) -> OfflineData | None:
    if self.dataset is None:
      return None
    obstacle = next(filter(None, (x.obstacle_to_streaming for x in self.phases)), None)
    given = named_before, stored_spec, obstacle
    return OfflineData(self.dataset, self.build_environment, self.seed, *given)

  def environment_name(self, named_by_dataset: str | None) -> Any:
    """ENV in a run with a dataset. None means that it has no environment."""
    name = self.dataset and self.dataset.environment
    return named_by_dataset if name == FROM_FILE else name

  def build_environment(self, named_by_dataset: str | None) -> Any:
    """The last phase's environment, or None."""
    if not (self.dataset and 'name' in parameter_names(self.phase.environment)):
      return self.phase.assemble().make('environment')
    name = self.environment_name(named_by_dataset)
    return None if name is None else self.phase.assemble(name=name).make('environment')

  def subject(
    self,
    environment: Any,
    actor: Actor | None,
    learner: Learner,
    named_by_dataset: str | None = None,
    data: OfflineData | None = None,
    source: Source | None = None,
  ) -> Subject:
    """What the evaluator is given, in training and afterwards."""
    name = self.environment_name(named_by_dataset)
    reference = reference_returns(name) if isinstance(name, str) else None
    if task := EnvironmentTraits.of(environment).task_name:
      reference = reference or human_reference(task)
    is_scored = actor and isinstance(environment, _Scored)
    if is_scored and (ends := environment.reference_returns()):
      reference = Reference(ends[0], ends[1], scale=1)
    limits = self.limits_for(
      learner, None if environment is None else environment.cost_spec()
    )
    estimator = self.value_estimator
    estimate = data and estimator and functools.partial(estimator.estimate, data)
    return Subject(environment, actor, self.seed, source, reference, limits, estimate)

  def limits_for(self, learner: Learner, cost_spec: Any) -> Limits | None:
    """The learner's own, or else those to report against; None without costs."""
    traits = LearnerTraits.of(learner)
    values = self.cost_limit if traits.cost_limit is None else traits.cost_limit
    if values is None or cost_spec is None:
      return None
    limits = traits.risk or Limits(values)
    limits.check_fit(cost_spec)
    return limits


def is_constrained(learner: Learner) -> bool:
  """Whether it trains under a cost limit of its own."""
  return LearnerTraits.of(learner).cost_limit is not None


def configured_experiment() -> Experiment:
  if not state.is_bound('Phase'):
    raise UsageError(
      'These gin files name no agent. Start from a recipe, such as '
      f'--gin_files={recipe_files.EXAMPLE}, and give overlays and your files after it.'
    )
  try:
    return Experiment()
  except TypeError as error:
    if called := re.match(
      r"(\w+)\(\) missing 1 required positional .*'report'", str(error)
    ):
      raise UsageError(
        f'This callback is a function. Write @{called[1]}, without parentheses.'
      ) from None
    raise


def read_as_configured(
  path: str, gin_files: Sequence[str], gin_bindings: Sequence[str]
) -> Episodes:
  """Only reading counts, so the files may be a whole run's or hold nothing else."""
  with configured(gin_files, gin_bindings):
    dataset = Dataset(path)
    return read_episodes(path, dataset.layout, dataset.stream, dataset.shard_dir)
