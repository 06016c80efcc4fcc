"""Constrained Policy Optimization (Achiam et al. 2017)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, NonNegative, component
from acmelike.core import Key, Metrics, Sample, Step
from acmelike.learners.common import trajectories
from acmelike.learners.common.critic import Critic, CriticState
from acmelike.learners.common.trajectories import when
from acmelike.learners.on_policy.trust_region import TrustRegion
from acmelike.networks import PolicyNetwork, PolicyParams


class CPOState(NamedTuple):
  policy: PolicyParams
  critic: CriticState
  cost_critic: CriticState
  margin: jax.Array
  episode_cost: jax.Array  # Predicted, of this policy.
  episode_length: jax.Array
  updates: jax.Array


def next_margin(
  margin: jax.Array, excess: jax.Array, aim: float, rate: float
) -> jax.Array:
  """Integrates an episode's excess cost, without windup.

  A cost cannot be more than `aim` below its aim, so the margin rises no faster than
  it can fall. It stays within [0, aim], so that CPO never aims at a negative cost.
  """
  return jnp.clip(margin + rate * jnp.minimum(excess, aim), 0, aim)


@component
class CPOLearner:
  """Maximises return while the mean undiscounted cost of an episode is under a limit.

  Each rollout gives one policy step, with the constraint

      c = (episode cost - (1 - headroom) * cost_limit + margin) / episode length,

  from the episodes that ended in the batch. The division puts c in the units of the
  cost surrogate, which is a mean over steps. If no episode ended, the cost is what the
  last step's surrogate predicted, or what the episodes under way have paid, if more.

  Attributes:
    num_updates: the horizon of the critics' learning-rate schedules.
    cost_limit: on the sum of an episode's costs, averaged over episodes.
    headroom: aim this fraction below the limit. The cost hovers about its aim, so
      without headroom about half of a run's policies are over the limit.
    margin_rate: the margin gains this fraction of each batch's excess cost, which
      removes a steady one. See `next_margin`.
  """

  policy: PolicyNetwork
  num_updates: Count
  cost_limit: NonNegative
  headroom: Fraction = 0.0
  margin_rate: NonNegative = 0.0
  trust_region: TrustRegion = dataclasses.field(default_factory=TrustRegion)
  critic: Critic = dataclasses.field(default_factory=Critic)
  cost_critic: Critic = dataclasses.field(default_factory=Critic)

  def __post_init__(self) -> None:
    trajectories.require_costs(self.policy.spec, 'CPOLearner')

  def init(self, key: Key) -> CPOState:
    policy_key, critic_key, cost_key = jax.random.split(key, 3)
    features = self.policy.blank_features()
    return CPOState(
      policy=self.policy.init(policy_key),
      critic=self.critic.init(critic_key, features),
      cost_critic=self.cost_critic.init(cost_key, features),
      margin=jnp.float32(0),
      episode_cost=jnp.float32(0),
      episode_length=jnp.float32(1),
      updates=jnp.int32(0),
    )

  def params(self, state: CPOState) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    """The critic's: the policy has none."""
    return self.critic.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: CPOState, sample: Sample[Step], key: Key
  ) -> tuple[CPOState, Metrics, None]:
    policy_key, critic_key, cost_key = jax.random.split(key, 3)
    batch = trajectories.make_batch(self.policy, state.policy, sample.data)
    rewards = self.critic.estimate(state.critic, batch, batch.sequences.reward)
    costs = self.cost_critic.estimate(
      state.cost_critic, trajectories.for_costs(batch), batch.sequences.cost
    )

    has_ended, cost, length = trajectories.episode_means(batch.sequences)
    cost = jnp.where(has_ended, cost, jnp.maximum(cost, state.episode_cost))
    length = jnp.where(has_ended, length, jnp.maximum(length, state.episode_length))
    aim = (1 - self.headroom) * self.cost_limit
    margin = next_margin(state.margin, has_ended * (cost - aim), aim, self.margin_rate)
    c = (cost - aim + margin) / length

    weights, proposal, policy_metrics = self.trust_region.step(
      self.policy,
      state.policy.weights,
      batch,
      policy_key,
      advantages=trajectories.standardize(rewards.advantages),
      # Centred but not scaled: they must keep the units of c.
      cost_advantages=trajectories.centre(costs.advantages),
      c=c,
    )
    # While the whole step goes to recovery, more margin would change nothing.
    margin = jnp.where(proposal.case == 0, jnp.minimum(margin, state.margin), margin)
    cost += length * policy_metrics['cost_surrogate']

    progress = state.updates / self.num_updates
    critic, critic_metrics = self.critic.update(
      state.critic, batch, rewards, critic_key, progress
    )
    cost_critic, cost_metrics = self.cost_critic.update(
      state.cost_critic, batch, costs, cost_key, progress
    )
    policy = self.policy.updated(state.policy, weights, batch.flat.observation)

    is_stuck = (proposal.case == 0) & ~proposal.step.any()
    metrics = {
      **policy_metrics,
      **critic_metrics,
      **{f'cost_{name}': value for name, value in cost_metrics.items()},
      **{f'case_{k}': jnp.float32(proposal.case == k) for k in range(5)},
      'constraint': c,
      'kl_multiplier': when(proposal.case > 0, proposal.kl_multiplier),
      'cost_multiplier': when(proposal.case > 0, proposal.cost_multiplier),
      'margin': margin,
      'warning/the_cost_is_over_its_limit_but_has_no_gradient': when(is_stuck),
    }
    updates = state.updates + 1
    state = CPOState(policy, critic, cost_critic, margin, cost, length, updates)
    return state, metrics, None
