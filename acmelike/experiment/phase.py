"""Puts the components that gin names together into a loop."""

import bisect
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import gin

from acmelike import actors, adders, learners, networks, replay, sources
from acmelike.components import Count, Positive, component, name_of, parameter_names
from acmelike.core import (
  Actor,
  Adder,
  EnvironmentSpec,
  Learner,
  Source,
  Table,
  find,
  make_environment_spec,
  stored_specs,
)
from acmelike.core.abilities import ReadsAhead
from acmelike.core.assembly import Assembly, Builder
from acmelike.core.traits import EnvironmentTraits, SourceTraits
from acmelike.environments import trials
from acmelike.environments.registry import make_environment
from acmelike.errors import UsageError
from acmelike.experiment import auto, ideas
from acmelike.experiment.builders import PolicyBuilder
from acmelike.experiment.overlays import Overlays
from acmelike.loop import Counts, Loop, LoopState
from acmelike.sources.offline import OfflineData

del ideas, learners, trials  # Imported so that gin knows their names.


class BuiltPhase(NamedTuple):
  """A phase, built. Its budget is in its `unit`."""

  environment: Any  # None if the run has only a dataset.
  spec: EnvironmentSpec
  actor: Any  # None if it trains no policy.
  adder: Adder
  loop: Loop
  unit: str  # 'step' or 'update'.
  iterations: int
  per_iteration: int  # Of the budget.
  horizon: int  # Of schedules, in the budget's unit.
  num_updates: int  # The same, in updates since the start of the run.
  steps_before: int  # The environment steps of earlier phases.
  budget_before: int  # Their budgets, whatever their units.
  model: Any  # The one that it trains or generates from, if any.
  trains_model: bool
  pretrains: bool
  setup_steps: int  # That its environment took while it was built.

  @property
  def is_preparatory(self) -> bool:
    """It is not evaluated, and the next phase gets only its parameters."""
    return self.trains_model or self.pretrains

  @property
  def steps_at_end(self) -> int:
    calls = self.loop.source_calls(self.iterations)
    return self.steps_before + calls * self.loop.steps_per_call

  def iterations_in(self, amount: int) -> int:
    """The nearest whole number of iterations, and at least one."""
    return max(1, round(amount / self.per_iteration))

  def counts(self, state: LoopState) -> Counts:
    """This phase's iterations, and the whole run's steps and updates."""
    counts = self.loop.counts(state)
    return counts._replace(steps=self.steps_before + counts.steps)

  def position(self, iterations: int) -> int:
    """How much of all phases' budgets is spent: a number that only grows."""
    return self.budget_before + iterations * self.per_iteration

  def in_words(self, counts: Counts) -> str:
    return f'{self.unit} {counts.steps if self.unit == "step" else counts.updates:,}'


@component
class Phase:
  """The components of a loop, and its budget.

  Each is given as a constructor: in gin, a reference without parentheses. They are
  called in this order, each with the earlier results that its parameters name:

      environment, spec, policy, actor, adder, source, num_updates, table, learner

  In a run with a dataset they may also name `observation_statistics` and, after the
  adder, `dataset`: the items that the adder makes of the training episodes.

  Attributes:
    steps: the budget, which is rounded down to whole iterations.
    unit: whether the budget counts environment steps or learner updates. It is always
      updates, unless a source takes steps at every iteration.
    builder: makes what comes between the spec and the adder, and so says what the
      phase trains.
    remote_table: given the `table`, makes one elsewhere that takes its place.
    schedule_steps: the horizon of schedules, if it is not `steps`.
    updates_per_iteration: the most learner steps after each batch of items.
    updates_per_step: sets that from the environment steps in a batch instead.
    overlays: wrap the components.
    pretrains: for an earlier phase: it is not evaluated, and the next one takes only
      its parameters, with a fresh optimiser and count of updates.
  """

  steps: Count
  learner: Callable[..., Learner]
  environment: Callable[..., Any] = make_environment
  policy: Callable[..., Any] = networks.PolicyNetwork
  actor: Callable[..., Actor] = actors.FeedForwardActor
  adder: Callable[..., Adder] = adders.SequenceAdder
  source: Callable[..., Source] | None = sources.EnvironmentSource
  table: Callable[..., Table] = replay.Queue
  updates_per_iteration: Count = 1
  updates_per_step: Positive | None = None
  schedule_steps: Count | None = None
  unit: Literal['steps', 'updates'] = 'steps'
  builder: Builder = dataclasses.field(default_factory=PolicyBuilder)
  remote_table: Callable[..., Table] | None = None
  overlays: Overlays = dataclasses.field(default_factory=Overlays)
  pretrains: bool = False
  # Components are made later, but in the scope in which gin made the phase.
  scope: list[str] = dataclasses.field(init=False, default_factory=gin.current_scope)

  def __post_init__(self) -> None:
    if self.updates_per_step and self.source and self.updates_per_iteration > 1:
      raise UsageError(
        'Give Phase.updates_per_step or Phase.updates_per_iteration, not both.'
      )

  @property
  def horizon(self) -> int:
    return self.schedule_steps or self.steps

  @property
  def obstacle_to_streaming(self) -> str | None:
    """Why it needs its dataset in memory, if it does."""
    if self.remote_table:
      return (
        f'{name_of(self.remote_table)} (Phase.remote_table, as in gin/with/reverb.gin '
        'and gin/with/ray.gin) takes a whole dataset into memory'
      )
    for role in ('source', 'learner'):
      if (each := vars(self)[role]) and 'dataset' in parameter_names(each):
        return f'{name_of(each)} (Phase.{role}) takes a whole dataset into memory'
    return None

  def build(
    self,
    data: OfflineData | None = None,
    after: BuiltPhase | None = None,
    model: Any = None,
    stored_spec: EnvironmentSpec | None = None,
    shards: int = 1,
  ) -> BuiltPhase:
    """`after` is the phase before this one; `model`, a trained one for its source."""
    made = self._assemble_up_to_table(data, model, stored_spec, shards)
    updates_before = after.num_updates if after and not after.is_preparatory else 0
    source, updates = made['source'], self.updates_per_iteration
    if source and self.updates_per_step:
      updates = max(1, round(self.updates_per_step * source.steps_per_call))
    acts = source and source.steps_per_call and SourceTraits.of(source).every == 1
    unit = 'step' if acts and self.unit == 'steps' else 'update'
    per_iteration = source.steps_per_call if unit == 'step' else updates
    if self.steps < per_iteration:
      raise UsageError(
        f'STEPS = {self.steps:,} is less than one iteration, which takes '
        f'{per_iteration:,} steps. Raise STEPS, or lower NUM_ENVS or the length of '
        "the adder's sequences."
      )
    iterations, horizon = self.steps // per_iteration, self.horizon // per_iteration

    def make_loop(most_updates: int) -> Loop:
      made['num_updates'] = max(1, most_updates) + updates_before
      made.pop('table', None)
      table = self._make_table(made, bool(data and data.is_streamed))
      if self.remote_table:
        table = made.make('remote_table')
      return Loop(source, table, made.make('learner'), updates)

    loop = make_loop(horizon * updates)
    if not loop.most_updates(iterations):
      enough = bisect.bisect_left(range(2**31), 1, key=loop.most_updates)
      late = ', which beside a simulator is learned an iteration later' * loop.overlaps
      too_short = (
        f'STEPS = {self.steps:,} ends before the table has its first batch{late}. '
        f'Raise STEPS to {enough * per_iteration:,} or more, or make the table smaller.'
      )
      if not after:
        raise UsageError(too_short)
      warnings.warn(f'{too_short} Only the earlier phases will learn.', stacklevel=1)
    # Only a whole loop can tell whether its table holds the learner back.
    if loop.most_updates(horizon) != horizon * updates:
      loop = make_loop(loop.most_updates(horizon))
    return BuiltPhase(
      environment=made['environment'],
      spec=made['spec'],
      actor=None if self.builder.no_policy else made['actor'],
      trains_model=self.builder.trains_model,
      pretrains=self.pretrains,
      model=made.get('model'),
      setup_steps=made['setup_steps'],
      adder=made['adder'],
      loop=loop,
      unit=unit,
      iterations=iterations,
      per_iteration=per_iteration,
      horizon=self.horizon,
      num_updates=made['num_updates'],
      steps_before=after.steps_at_end if after else 0,
      budget_before=after.position(after.iterations) if after else 0,
    )

  def build_agent(
    self, spec: EnvironmentSpec, num_updates: int
  ) -> tuple[Actor, Learner]:
    """The actor and the learner alone, for which no environment is needed."""
    if self.builder.no_policy:
      raise UsageError(self.builder.no_policy)
    made = self.assemble(spec=spec, num_updates=num_updates)
    self.overlays.build(made, self.builder)
    return made['actor'], made.make('learner')

  def build_model(self, spec: EnvironmentSpec) -> Any:
    self.builder.build(made := self.assemble(spec=spec))
    return made['model']

  def assemble(self, **given: Any) -> Assembly:
    return Assembly(vars(self), self.scope, **given)

  def _make_table(self, made: Assembly, is_streamed: bool) -> Table:
    if not (is_streamed and 'dataset' in parameter_names(self.table)):
      return made.make('table')
    refusal = UsageError(
      f'The dataset is streamed from disk, but {name_of(self.table)} (Phase.table) '
      'needs it in memory. DatasetTable does not, alone or within a MixedTable.'
    )
    try:
      table = made.make('table')
    except (AttributeError, IndexError, TypeError) as error:  # It looked for arrays.
      raise refusal from error
    if not find(ReadsAhead, table):
      raise refusal
    return table

  def _assemble_up_to_table(
    self,
    data: OfflineData | None,
    model: Any,
    stored_spec: EnvironmentSpec | None,
    shards: int,
  ) -> Assembly:
    made = self.assemble(source=None, **({'model': model} if model else {}))
    if data:
      made |= {'environment': data.environment, 'spec': data.spec}
      made['observation_statistics'] = data.observation_statistics
    elif self.source:
      environment = stored_specs.adapted(made.make('environment'), stored_spec)
      spec = stored_specs.continued(make_environment_spec(environment), stored_spec)
      made |= {'environment': environment, 'spec': spec}
    else:
      raise UsageError('A phase with no source needs Experiment.dataset = @Dataset().')
    made['setup_steps'] = EnvironmentTraits.of(made['environment']).probe_steps
    if made['environment'] is not None:
      made['setup_steps'] += auto.choose(made['environment'], self.steps, shards)
    self.overlays.build(made, self.builder)
    made.make('adder')
    if data:
      made['adder'] = self.builder.dataset_adder(made, data)
      made['dataset'] = data.training_items(made['adder'])
    if self.source:
      if 'environment' in parameter_names(self.source) and made['environment'] is None:
        raise UsageError(
          'A phase of this run acts, but its dataset names no environment. Bind ENV.'
        )
      made.make('source')
    return made
