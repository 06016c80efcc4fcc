"""Trust Region Policy Optimization (Schulman et al. 2015)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Key, Metrics, Sample
from acmelike.learners import on_policy
from acmelike.learners.critic import Critic, CriticState
from acmelike.learners.trust_region import TrustRegion
from acmelike.networks import PolicyNetwork, PolicyParams


class TRPOState(NamedTuple):
  policy: PolicyParams
  critic: CriticState
  updates: jax.Array


@component
class TRPOLearner:
  """One trust-region step on each fresh batch: CPO without its constraint.

  Attributes:
    policy: the network to train.
    num_updates: the horizon of the critic's learning-rate schedule.
    trust_region: takes the policy's step.
    critic: estimates the advantages.
  """

  policy: PolicyNetwork
  num_updates: Count
  trust_region: TrustRegion = dataclasses.field(default_factory=TrustRegion)
  critic: Critic = dataclasses.field(default_factory=Critic)

  def init(self, key: Key) -> TRPOState:
    policy_key, critic_key = jax.random.split(key)
    return TRPOState(
      policy=self.policy.init(policy_key),
      critic=self.critic.init(critic_key, self.policy.blank_features()),
      updates=jnp.int32(0),
    )

  def params(self, state: TRPOState) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    """The critic's: the policy has none."""
    return self.critic.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: TRPOState, sample: Sample, key: Key
  ) -> tuple[TRPOState, Metrics, None]:
    policy_key, critic_key = jax.random.split(key)
    batch = on_policy.make_batch(self.policy, state.policy, sample.data)
    rewards = self.critic.estimate(state.critic, batch, batch.sequences.reward)
    weights, _, policy_metrics = self.trust_region.step(
      self.policy,
      state.policy.weights,
      batch,
      policy_key,
      advantages=on_policy.standardize(rewards.advantages),
      # A constraint that always holds.
      cost_advantages=jnp.zeros_like(rewards.advantages),
      c=jnp.float32(-1),
    )
    critic, critic_metrics = self.critic.fit(
      state.critic, batch, rewards, critic_key, state.updates / self.num_updates
    )
    policy = self.policy.update_statistics(
      state.policy._replace(weights=weights), batch.rows.observation
    )
    state = TRPOState(policy, critic, state.updates + 1)
    return state, {**policy_metrics, **critic_metrics}, None
