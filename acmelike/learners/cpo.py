"""Constrained Policy Optimization (Achiam et al. 2017)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, NonNegative, component
from acmelike.core import Key, Metrics, Sample
from acmelike.learners import on_policy
from acmelike.learners.critic import Critic, CriticState
from acmelike.learners.on_policy import when
from acmelike.learners.trust_region import TrustRegion
from acmelike.networks import PolicyNetwork, PolicyParams


class CPOState(NamedTuple):
  policy: PolicyParams
  critic: CriticState
  cost_critic: CriticState
  margin: jax.Array
  updates: jax.Array


@component
class CPOLearner:
  """Maximises return while the mean undiscounted cost of an episode is under a limit.

  Each fresh batch gives one policy step, with the constraint

      c = (episode cost - (1 - headroom) * cost_limit + margin) / episode length,

  from the episodes that ended in the batch. The division puts c in the units of the
  cost surrogate, which is a mean over steps. If no episode ended, the policy waits.

  Attributes:
    policy: the network to train.
    num_updates: the horizon of the critics' learning-rate schedules.
    cost_limit: on the sum of an episode's costs, averaged over episodes.
    headroom: aim this share below the limit. The cost hovers about its aim, so
      without headroom about half of a run's policies are over the limit.
    margin_rate: the margin gains this share of each batch's excess cost, and stays
      at or above 0. It removes a steady excess, but winds up after an unsafe start.
    trust_region: takes the policy's step.
    critic: estimates the advantages of reward.
    cost_critic: estimates the advantages of cost.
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
    on_policy.require_costs(self.policy.spec, 'CPOLearner')

  def init(self, key: Key) -> CPOState:
    policy_key, critic_key, cost_key = jax.random.split(key, 3)
    features = self.policy.blank_features()
    return CPOState(
      policy=self.policy.init(policy_key),
      critic=self.critic.init(critic_key, features),
      cost_critic=self.cost_critic.init(cost_key, features),
      margin=jnp.float32(0),
      updates=jnp.int32(0),
    )

  def params(self, state: CPOState) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    """The critic's: the policy has none."""
    return self.critic.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: CPOState, sample: Sample, key: Key
  ) -> tuple[CPOState, Metrics, None]:
    policy_key, critic_key, cost_key = jax.random.split(key, 3)
    batch = on_policy.make_batch(self.policy, state.policy, sample.data)
    rewards = self.critic.estimate(state.critic, batch, batch.sequences.reward)
    costs = self.cost_critic.estimate(state.cost_critic, batch, batch.sequences.cost)

    is_known, episode_cost, episode_length = on_policy.finished_episodes(batch.rows)
    aim = (1 - self.headroom) * self.cost_limit
    excess = jnp.where(is_known, episode_cost - aim, 0)
    margin = jnp.maximum(state.margin + self.margin_rate * excess, 0)
    c = (excess + margin) / episode_length

    weights, proposal, policy_metrics = self.trust_region.step(
      self.policy,
      state.policy.weights,
      batch,
      policy_key,
      # With no advantages there is no gradient, and so no step.
      advantages=is_known * on_policy.standardize(rewards.advantages),
      # Centred but not scaled: they must keep the units of c.
      cost_advantages=is_known * on_policy.centre(costs.advantages),
      c=c,
    )

    progress = state.updates / self.num_updates
    critic, critic_metrics = self.critic.fit(
      state.critic, batch, rewards, critic_key, progress
    )
    cost_critic, cost_metrics = self.cost_critic.fit(
      state.cost_critic, batch, costs, cost_key, progress
    )
    policy = self.policy.update_statistics(
      state.policy._replace(weights=weights), batch.rows.observation
    )

    is_stuck = is_known & (proposal.case == 0) & ~proposal.step.any()
    metrics = {
      **policy_metrics,
      **critic_metrics,
      **{f'cost_{name}': value for name, value in cost_metrics.items()},
      **{f'case_{k}': when(is_known, proposal.case == k) for k in range(5)},
      'constraint': when(is_known, c),
      'kl_multiplier': when(proposal.case > 0, proposal.kl_multiplier),
      'cost_multiplier': when(proposal.case > 0, proposal.cost_multiplier),
      'margin': margin,
      'warning/no_episode_ended_in_a_batch_so_the_policy_waited': when(~is_known),
      'warning/the_cost_is_over_its_limit_but_has_no_gradient': when(is_stuck),
    }
    state = CPOState(policy, critic, cost_critic, margin, state.updates + 1)
    return state, metrics, None
