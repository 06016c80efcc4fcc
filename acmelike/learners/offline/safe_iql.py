"""IQL for a policy that is given a budget of cost."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, NonNegative, Positive, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree, across, costs
from acmelike.core.cost_tally import CostTally
from acmelike.core.spending import Outlook
from acmelike.errors import UsageError
from acmelike.learners.common import constraints
from acmelike.learners.common.transitions import TransitionBatch, make_batch
from acmelike.learners.common.twin_critic import TwinCritic
from acmelike.learners.offline.implicit_critics import CriticsState, ImplicitCritics
from acmelike.learners.offline.iql import advantage_weights
from acmelike.maths import ExpectileLoss, Optimizer
from acmelike.networks import PolicyParams, ValueNetwork
from acmelike.networks.budget_policy import BudgetParams, BudgetPolicy, LogFigures

_SMOOTHING = 0.01  # The weight of the latest batch.
_SPENDING_RATE = 0.3  # Of the spendable fraction, for a round of episodes' excess.
_FEWEST_STEPS = 1000  # In a round, unless an episode has more.
_SLACK_SHARE = 0.5  # Of items, whose budgets are more than they spent.


class _State(NamedTuple):
  policy: PolicyParams
  optimizer: Tree
  critics: tuple[CriticsState, ...]  # Of the rewards, then of each negated cost.
  variances: jax.Array  # [1 + costs], smoothed: of the advantages.
  logs: LogFigures
  spendable: jax.Array
  tally: CostTally
  updates: jax.Array


@component
class SafeIQLLearner:
  """Imitates each logged action under budgets that the rest of its episode held, as in
  CDT (Liu et al. 2023), and weights it by

      exp(beta ((1 + 3 min(x)) / 4 A - sum of (1 - x) A_cost)).

  A and A_cost are IQL's advantages, of the rewards and of the least cost, as in CAPS
  (Chemingui et al. 2025), and standardised. x is a budget's level, so the tighter that
  is, the more the cost counts. The reward always breaks ties.

  Nothing that it learns from logs depends on the limits. If it also acts, episodes that
  cost over the aim lower the fraction of the limits that the actor plans to spend.

  Attributes:
    logs: from the `BudgetBuilder`, whose `OutlookAdder` makes the items.
    headroom: plan to spend this fraction less than the limit. Once it measures its
      costs, it aims at half of that below.
    expectile: tau, of every V.
    max_weight: the cap on a weight.
    critic: the twin Q-networks of each signal.
  """

  max_lag = math.inf
  serves_any_limit = True

  policy: BudgetPolicy
  num_updates: Count
  cost_limit: costs.CostLimit
  logs: LogFigures | None = None
  headroom: Fraction = 0.35
  expectile: Fraction = 0.7
  beta: NonNegative = 1.5
  max_weight: Positive = 20.0
  critic: TwinCritic = dataclasses.field(default_factory=TwinCritic)
  value_network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  value_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)

  def __post_init__(self) -> None:
    if self.expectile in (0, 1):
      raise UsageError('SafeIQLLearner.expectile must be above 0 and below 1.')

  @functools.cached_property
  def _limits(self) -> costs.Limits:
    return costs.Limits(self.cost_limit)

  @functools.cached_property
  def _critics(self) -> ImplicitCritics:
    loss = ExpectileLoss(self.expectile)
    return ImplicitCritics(
      self.policy.timed, self.value_network, loss, self.value_optimizer, self.critic
    )

  def init(self, key: Key) -> _State:
    ones, network = (
      jnp.ones(len(self._limits.array()), jnp.float32),
      self.policy.budgeted,
    )
    policy_key, *keys = jax.random.split(key, 2 + len(ones))
    weights = network.init(policy_key).weights
    return _State(
      policy=PolicyParams(weights, self.policy.plain.initial_statistics()),
      optimizer=self.policy_optimizer.init(weights),
      critics=tuple(self._critics.init(*jax.random.split(x)) for x in keys),
      variances=jnp.zeros(len(keys), jnp.float32),
      logs=self.logs or LogFigures(jnp.float32(1), ones, ones),
      spendable=(1 - self.headroom) * ones,
      tally=CostTally.empty(self._limits),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> BudgetParams:
    return BudgetParams(state.policy, state.logs, state.spendable)

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def observe(self, state: _State, metrics: Metrics) -> _State:
    tally, limit = state.tally.add(metrics, self._limits), self._limits.array()
    length = tally.lengths / jnp.maximum(tally.episodes, 1)
    used = length * tally.paid / tally.steps / jnp.maximum(limit, 1e-30)
    change = _SPENDING_RATE * jnp.minimum(used - (1 - self.headroom / 2), 1)
    steps = jnp.maximum(state.logs.episode_steps, _FEWEST_STEPS)
    is_due = (tally.episodes > 0) & (tally.steps >= steps)
    return state._replace(
      spendable=jnp.clip(state.spendable - is_due * change, 0, 1),
      tally=jax.tree.map(lambda x: x * ~is_due, tally),
    )

  def step(
    self, state: _State, sample: Sample[Transition], key: Key
  ) -> tuple[_State, Metrics, None]:
    (batch, outlook), logs = self._batch(state, sample.data), state.logs
    progress = state.updates / self.num_updates
    signals = batch.rewards, *(-costs.stack(sample.data.cost) / logs.usual_cost).T
    critics, advantages, found = zip(
      *(
        self._critics.step(own, batch._replace(rewards=signal), progress)
        for own, signal in zip(state.critics, signals, strict=True)
      ),
      strict=True,
    )
    levels = _with_slack(logs.levels(outlook.cost, outlook.steps), key)
    batch = batch._replace(features=self.policy.with_levels(batch.features, levels))
    each = jnp.stack(advantages, axis=1)
    rate = jnp.maximum(_SMOOTHING, 1 / (state.updates + 1))
    variances = state.variances + rate * (across.variance(each) - state.variances)
    w = self.weights(each / jnp.sqrt(variances + 1e-12), levels)

    def loss(weights: Tree) -> tuple[jax.Array, dict[str, Any]]:
      pi = self.policy.budgeted.apply(weights, batch.features)
      value = -jnp.mean(w * pi.log_prob(batch.raw_actions))
      return value, {'policy_loss': value, 'imitation_loss': batch.imitation_loss(pi)}

    gradient, metrics = jax.grad(loss, has_aux=True)(state.policy.weights)
    weights, optimizer = self.policy_optimizer.step(
      state.policy.weights, state.optimizer, gradient, progress
    )
    of_costs = {
      'cost_value': -logs.usual_cost * jnp.stack([x['value'] for x in found[1:]]),
      'cost_critic_loss': jnp.stack([x['critic_loss'] for x in found[1:]]),
      'spendable': state.spendable,
    }
    metrics |= {
      **found[0],
      'weight': w.mean(),
      **constraints.named(of_costs, self._limits),
      **constraints.warnings(sample.data),
    }
    state = state._replace(
      policy=state.policy._replace(weights=weights),
      optimizer=optimizer,
      critics=critics,
      variances=variances,
      updates=state.updates + 1,
    )
    return state, metrics, None

  def weights(self, scores: jax.Array, levels: jax.Array) -> jax.Array:
    """From A and each negated A_cost, [B, 1 + costs], and the levels [B, costs]."""
    shares = jnp.column_stack([(1 + 3 * levels.min(axis=1)) / 4, 1 - levels])
    return advantage_weights(jnp.sum(shares * scores, 1), self.beta, self.max_weight)

  def _batch(self, state: _State, items: Transition) -> tuple[TransitionBatch, Outlook]:
    if not (isinstance(items, Transition) and isinstance(items.observation, tuple)):
      raise UsageError(
        'SafeIQLLearner needs transitions with their outlooks. Bind Phase.builder = '
        '@BudgetBuilder() and Phase.adder = @NStepAdder.'
      )
    (seen, outlook), (next_seen, later) = items.observation, items.next_observation
    plain = items._replace(observation=seen, next_observation=next_seen)
    batch, timed = (
      make_batch(self.policy.plain, state.policy, plain),
      self.policy.with_time,
    )
    return batch._replace(
      features=timed(batch.features, outlook.steps, state.logs),
      next_features=timed(batch.next_features, later.steps, state.logs),
    ), outlook


def _with_slack(levels: jax.Array, key: Key) -> jax.Array:
  """An episode also held every larger budget, and may be the best that did."""
  draws = across.noise(
    lambda n: jax.random.uniform(key, (*n, levels.shape[1])), len(levels)
  )
  return levels + (1 - levels) * jnp.maximum(1 - draws / _SLACK_SHARE, 0)
