"""Puts the parts that gin names together into a loop."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from acmelike import actors, adders, learners, networks, replay, sources
from acmelike.components import Count, check, component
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
from acmelike.loop import Loop

del learners  # Imported so that gin knows their names.

_PROTOCOLS: dict[str, Any] = {
  'environment': Environment | HostEnvironment,
  'actor': Actor,
  'adder': Adder,
  'source': Source,
  'table': Table,
  'learner': Learner,
}


class Parts(NamedTuple):
  """A phase, built."""

  environment: Any
  spec: EnvironmentSpec
  actor: Actor
  loop: Loop
  iterations: int
  steps_per_iteration: int
  num_updates: int  # The schedules' horizon.

  @property
  def steps(self) -> int:
    return self.iterations * self.steps_per_iteration

  def iterations_in(self, steps: int) -> int:
    """The nearest whole number of iterations, and at least one."""
    return max(1, round(steps / self.steps_per_iteration))


@component
class Phase:
  """The parts of a loop, and its budget.

  Each part is given as a constructor: in gin, a reference without parentheses. They
  are called in the order of the list below, each with those of the earlier results
  that its parameters name:

      environment, spec, policy, actor, adder, source, num_updates, table, learner

  Attributes:
    steps: the budget, in environment steps. It is rounded down to whole iterations.
    schedule_steps: the horizon of schedules, if it is not `steps`.
    updates_per_iteration: the most learner steps after each batch of items.
  """

  steps: Count
  learner: Callable[..., Learner]
  environment: Callable[..., Any] = make_environment
  policy: Callable[..., Any] = networks.PolicyNetwork
  actor: Callable[..., Actor] = actors.FeedForwardActor
  adder: Callable[..., Adder] = adders.SequenceAdder
  source: Callable[..., Source] = sources.EnvironmentSource
  table: Callable[..., Table] = replay.Queue
  updates_per_iteration: Count = 1
  schedule_steps: Count | None = None

  @property
  def horizon(self) -> int:
    return self.schedule_steps or self.steps

  def build(self) -> Parts:
    made: dict[str, Any] = {}
    spec = made['spec'] = make_environment_spec(self._make('environment', made))
    for role in ('policy', 'actor', 'adder', 'source'):
      self._make(role, made)
    per_iteration = made['source'].steps_per_call
    if self.steps < per_iteration:
      raise UsageError(
        f'STEPS = {self.steps:,} is less than one iteration, which takes '
        f'{per_iteration:,} steps. Raise STEPS, or lower NUM_ENVS or the length of '
        "the adder's sequences."
      )
    iterations, horizon = self.steps // per_iteration, self.horizon // per_iteration
    made['num_updates'] = max(1, horizon * self.updates_per_iteration)
    loop = self._make_loop(made)
    if not loop.most_updates(iterations):
      raise UsageError(
        f'STEPS = {self.steps:,} ends before the table has its first batch. Raise '
        'STEPS, or make the table smaller.'
      )
    # Only a whole loop can tell whether its table holds the learner back.
    if (num_updates := max(1, loop.most_updates(horizon))) != made['num_updates']:
      made['num_updates'] = num_updates
      loop = self._make_loop(made)
    return Parts(
      environment=made['environment'],
      spec=spec,
      actor=made['actor'],
      loop=loop,
      iterations=iterations,
      steps_per_iteration=per_iteration,
      num_updates=num_updates,
    )

  def build_agent(
    self, spec: EnvironmentSpec, num_updates: int
  ) -> tuple[Actor, Learner]:
    """The actor and the learner alone, for which no environment is needed."""
    made = {'spec': spec, 'num_updates': num_updates}
    self._make('policy', made)
    return self._make('actor', made), self._make('learner', made)

  def _make_loop(self, made: dict[str, Any]) -> Loop:
    table, learner = self._make('table', made), self._make('learner', made)
    return Loop(made['source'], table, learner, self.updates_per_iteration)

  def _make(self, role: str, made: dict[str, Any]) -> Any:
    constructor = getattr(self, role)
    names = _parameter_names(constructor)
    try:
      part = constructor(**{name: made[name] for name in names if name in made})
    except TypeError as error:
      if unbound := re.search(r'No values supplied by Gin .*: (.+)', str(error)):
        raise UsageError(f'Phase.{role} needs bindings for {unbound[1]}.') from None
      raise
    what = f'What Phase.{role} constructs'
    made[role] = check(what, part, _PROTOCOLS.get(role, Any))
    return part


def _parameter_names(constructor: Any) -> list[str]:
  # For a class, gin's scoped references hide the signature behind a metaclass.
  function = constructor.__init__ if inspect.isclass(constructor) else constructor
  return list(inspect.signature(function).parameters)
