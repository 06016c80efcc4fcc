"""Puts the parts that gin names together into a loop."""

import dataclasses
import re
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import gin

from acmelike import actors, adders, learners, networks, replay, sources
from acmelike.components import (
  Count,
  Positive,
  check,
  component,
  construct,
  parameter_names,
)
from acmelike.core import (
  Actor,
  Adder,
  Environment,
  EnvironmentSpec,
  HostEnvironment,
  Learner,
  Source,
  Table,
  make_environment_spec,
)
from acmelike.environments.registry import make_environment
from acmelike.errors import UsageError
from acmelike.experiment.offline import OfflineData
from acmelike.loop import Counts, Loop, LoopState

del learners  # Imported so that gin knows their names.

_PROTOCOLS: dict[str, Any] = {
  'environment': Environment | HostEnvironment,
  'actor': Actor,
  'adder': Adder,
  'source': Source,
  'table': Table,
  'remote_table': Table,
  'learner': Learner,
}


class Parts(NamedTuple):
  """A phase, built. Its budget is in its `unit`."""

  environment: Any  # None if the run has only a dataset.
  spec: EnvironmentSpec
  actor: Any  # None if it trains a model.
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

  @property
  def budget(self) -> int:
    return self.iterations * self.per_iteration

  @property
  def steps_at_end(self) -> int:
    steps_per_call = getattr(self.loop.source, 'steps_per_call', 0)
    return self.steps_before + self.loop.source_calls(self.iterations) * steps_per_call

  @property
  def trains_model(self) -> bool:
    return self.actor is None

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
  """The parts of a loop, and its budget.

  Each part is given as a constructor: in gin, a reference without parentheses. They
  are called in the order of the list below, each with those of the earlier results
  that its parameters name:

      environment, spec, model, policy, agent, actor, adder, source, num_updates,
      table, learner

  In a run with a dataset they may also name `observation_statistics` and, after the
  adder, `dataset`: the items that the adder makes of the training episodes.

  Attributes:
    steps: the budget, which is rounded down to whole iterations.
    unit: whether the budget counts environment steps or learner updates. It is always
      updates, unless a source takes steps at every iteration.
    agent: where an update rule is learned, the agent that the rule trains. Later
      parts may also name `network`, which is that agent's rule.
    model: makes this a phase that trains a model of the data's raw steps, with no
      policy or actor. The next phase starts afresh, and its parts may name the `model`.
    remote_table: given the `table`, makes one elsewhere that takes its place.
    schedule_steps: the horizon of schedules, if it is not `steps`.
    updates_per_iteration: the most learner steps after each batch of items.
    updates_per_step: sets that from the environment steps in a batch instead.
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
  agent: Callable[..., Any] | None = None
  model: Callable[..., Any] | None = None
  remote_table: Callable[..., Table] | None = None
  # Parts are made later, but in the scope in which gin made the phase.
  scope: list[str] = dataclasses.field(init=False, default_factory=gin.current_scope)

  def __post_init__(self) -> None:
    if self.updates_per_step and self.source and self.updates_per_iteration > 1:
      raise UsageError(
        'Give Phase.updates_per_step or Phase.updates_per_iteration, not both.'
      )

  @property
  def horizon(self) -> int:
    return self.schedule_steps or self.steps

  def build(
    self, data: OfflineData | None = None, after: Parts | None = None, model: Any = None
  ) -> Parts:
    """`after` is the phase before this one; `model`, a trained one for its source."""
    made = self._make_parts_before_table(data, model)
    updates_before = after.num_updates if after and not after.trains_model else 0
    source, updates = made['source'], self.updates_per_iteration
    if source and self.updates_per_step:
      updates = max(1, round(self.updates_per_step * source.steps_per_call))
    plays = source and source.steps_per_call and getattr(source, 'every', 1) == 1
    unit = 'step' if plays and self.unit == 'steps' else 'update'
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
      table = self._make('table', made)
      if self.remote_table:
        table = self._make('remote_table', made)
      return Loop(source, table, self._make('learner', made), updates)

    loop = make_loop(horizon * updates)
    if not loop.most_updates(iterations):
      too_short = (
        f'STEPS = {self.steps:,} ends before the table has its first batch. Raise '
        'STEPS, or make the table smaller.'
      )
      if not after:
        raise UsageError(too_short)
      warnings.warn(f'{too_short} Only the earlier phases will learn.', stacklevel=1)
    # Only a whole loop can tell whether its table holds the learner back.
    if loop.most_updates(horizon) != horizon * updates:
      loop = make_loop(loop.most_updates(horizon))
    return Parts(
      environment=made['environment'],
      spec=made['spec'],
      actor=made.get('actor'),
      model=made.get('model'),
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
    if self.agent:
      raise UsageError(
        'This run learned an update rule, not a policy. To train a policy by that '
        'rule, run gin/learned_rule.gin with RULE set to this run.'
      )
    if self.model:
      raise UsageError(
        'This run trained a trajectory model, not a policy. To train a policy on its '
        'data, run gin/pgd.gin with MODEL set to this run.'
      )
    made = {'spec': spec, 'num_updates': num_updates}
    self._make('policy', made)
    return self._make('actor', made), self._make('learner', made)

  def build_model(self, spec: EnvironmentSpec) -> Any:
    return self._make('model', {'spec': spec})

  def build_environment(self, **arguments: Any) -> Any:
    """The environment alone. Its constructor gets those arguments that it names."""
    return self._make('environment', arguments)

  def _make_parts_before_table(
    self, data: OfflineData | None, model: Any
  ) -> dict[str, Any]:
    made: dict[str, Any] = {'source': None} | ({'model': model} if model else {})
    if data:
      made |= {'environment': data.environment, 'spec': data.spec}
      made['observation_statistics'] = data.observation_statistics
    elif self.source:
      made['spec'] = make_environment_spec(self._make('environment', made))
    else:
      raise UsageError('A phase with no source needs Experiment.dataset = @Dataset().')
    roles = ('model',) if self.model else ('policy', 'agent', 'actor')
    for role in (*roles, 'adder'):
      if getattr(self, role):
        self._make(role, made)
    if self.agent:
      made['network'] = made['agent'].rule
    if data:
      if self.model:  # It sees raw rewards, and so serves every treatment.
        data.check_window(made['model'].length)
      else:
        made['adder'] = data.treating_rewards(made['adder'])
      made['dataset'] = data.training_items(made['adder'])
    plays = self.source and 'environment' in parameter_names(self.source)
    if plays and made['environment'] is None:
      raise UsageError(
        'A phase of this run acts, but its dataset names no environment. Bind ENV.'
      )
    if self.source:
      self._make('source', made)
    return made

  def _make(self, role: str, made: dict[str, Any]) -> Any:
    try:
      with gin.config_scope(self.scope):
        part = construct(getattr(self, role), made)
    except TypeError as error:
      if unbound := re.search(r'No values supplied by Gin .*: (.+)', str(error)):
        raise UsageError(f'Phase.{role} needs bindings for {unbound[1]}.') from None
      raise
    what = f'What Phase.{role} constructs'
    made[role] = check(what, part, _PROTOCOLS.get(role, Any))
    return part
