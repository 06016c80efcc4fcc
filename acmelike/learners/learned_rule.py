"""A learner that follows a frozen update rule."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from acmelike.components import Count, component
from acmelike.core import Key, Metrics, Sample, Tree
from acmelike.learners import on_policy
from acmelike.learners.rule_agent import RuleAgent, RuleAgentState
from acmelike.networks import PolicyNetwork, PolicyParams, UpdateRule


class LearnedRule(NamedTuple):
  network: UpdateRule
  weights: Tree


class LearnedRuleState(NamedTuple):
  agent: RuleAgentState
  rule: Tree  # Here, so that a run resumes with the rule that it began with.


@component
class LearnedRuleLearner:
  """One update of a `RuleAgent` on each fresh batch. It has no critic.

  Attributes:
    policy: the network to train.
    num_updates: the lifetime that a time-aware rule is told, and the horizon of the
      schedules. The agent stops learning there.
    rule: returns the rule. It is called only to train, so a run's policy still loads
      when the rule's own run is gone.
    agent: constructs the agent, given `policy` and `rule`.
  """

  policy: PolicyNetwork
  num_updates: Count
  rule: Callable[[], LearnedRule]
  agent: Callable[..., RuleAgent] = RuleAgent

  @functools.cached_property
  def _rule(self) -> LearnedRule:
    return self.rule()

  @functools.cached_property
  def _agent(self) -> RuleAgent:
    return self.agent(policy=self.policy, rule=self._rule.network)

  def init(self, key: Key) -> LearnedRuleState:
    return LearnedRuleState(self._agent.init(key, self.num_updates), self._rule.weights)

  def params(self, state: LearnedRuleState) -> PolicyParams:
    return state.agent.policy

  def params_spec(self) -> PolicyParams:
    return jax.eval_shape(self.policy.init, jax.random.key(0))

  def learning_rate_at(self, updates: int) -> float:
    progress = updates / self.num_updates
    return self._agent.policy_optimizer.rate_at(progress) * (progress < 1)

  def step(
    self, state: LearnedRuleState, sample: Sample, key: Key
  ) -> tuple[LearnedRuleState, Metrics, None]:
    del key
    batch = on_policy.make_batch(self.policy, state.agent.policy, sample.data)
    agent, targets = self._agent.update(state.rule, state.agent, batch)
    return (
      state._replace(agent=agent),
      self._agent.measures(agent, batch, targets),
      None,
    )
