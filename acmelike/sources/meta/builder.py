"""The components of a phase that meta-learns an update rule."""

from collections.abc import Callable
from typing import Any, NoReturn

from acmelike.components import component
from acmelike.core.assembly import Assembly
from acmelike.errors import UsageError
from acmelike.learners import RuleAgent


@component
class RuleBuilder:
  """Later components may name the `agent` that the rule trains, and its `network`."""

  trains_model = False
  no_policy = (
    'This run learned an update rule, not a policy. To train a policy by that rule, '
    'run gin/learned_rule.gin with RULE set to this run.'
  )

  agent: Callable[..., Any] = RuleAgent

  def build(self, assembly: Assembly) -> None:
    assembly.make('policy')
    assembly['network'] = assembly.make('agent', self.agent).rule
    assembly.make('actor')

  def dataset_adder(self, assembly: Assembly, data: Any) -> NoReturn:
    raise UsageError(
      'A run that learns a rule takes no dataset. See gin/learned_rule.gin.'
    )
