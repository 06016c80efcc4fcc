"""Advantage actor-critic (Mnih et al. 2016), the synchronous form."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, Metrics, Sample, Tree
from acmelike.learners import on_policy
from acmelike.learners.on_policy import Batch
from acmelike.learners.plain_critic import PlainCritic, PlainCriticState
from acmelike.maths import Optimizer
from acmelike.networks import PolicyNetwork, PolicyParams


class A2CState(NamedTuple):
  policy: PolicyParams
  optimizer: Tree
  critic: PlainCriticState
  updates: jax.Array


@component
class A2CLearner:
  """One step on each fresh batch, down -mean(log pi(a | s) A) - entropy_cost * entropy.

  Attributes:
    policy: the network to train.
    num_updates: the horizon of the schedules. Without it they stay at their start.
    critic: gives the advantages A.
    optimizer: the policy's.
    entropy_cost: the weight of the entropy bonus.
    normalize_advantages: standardise them in each batch.
  """

  policy: PolicyNetwork
  num_updates: Count | None = None
  critic: PlainCritic = dataclasses.field(default_factory=PlainCritic)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(1e-3))
  entropy_cost: NonNegative = 0.01
  normalize_advantages: bool = True

  def init(self, key: Key) -> A2CState:
    policy_key, critic_key = jax.random.split(key)
    policy = self.policy.init(policy_key)
    critic = self.critic.init(critic_key, self.policy.blank_features())
    return A2CState(policy, self.optimizer.init(policy.weights), critic, jnp.int32(0))

  def params(self, state: A2CState) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(self._progress(updates))

  def step(
    self, state: A2CState, sample: Sample, key: Key
  ) -> tuple[A2CState, Metrics, None]:
    del key
    batch = on_policy.make_batch(self.policy, state.policy, sample.data)
    progress = self._progress(state.updates)
    critic, estimates = self.critic.step(state.critic, batch, progress)
    gradient, metrics = jax.grad(self.loss, has_aux=True)(
      state.policy.weights, batch, estimates.advantages
    )
    weights, optimizer = self.optimizer.step(
      state.policy.weights, state.optimizer, gradient, progress
    )
    policy = self.policy.update_statistics(
      state.policy._replace(weights=weights), batch.rows.observation
    )
    metrics |= {
      'value_loss': jnp.mean(estimates.advantages**2),
      'value': estimates.values.mean(),
      'explained_variance': estimates.explained_variance(),
    }
    return A2CState(policy, optimizer, critic, state.updates + 1), metrics, None

  def loss(
    self, weights: Tree, batch: Batch, advantages: jax.Array
  ) -> tuple[jax.Array, dict[str, jax.Array]]:
    """`advantages`: [N], one for each of the batch's rows."""
    pi = self.policy.apply(weights, batch.features)
    log_probs = pi.log_prob(batch.rows.extras['sample'])
    chex.assert_equal_shape([log_probs, advantages])
    if self.normalize_advantages:
      advantages = on_policy.standardize(advantages)
    policy_loss, entropy = -jnp.mean(log_probs * advantages), pi.entropy().mean()
    metrics = {'policy_loss': policy_loss, 'entropy': entropy}
    return policy_loss - self.entropy_cost * entropy, metrics

  def _progress(self, updates: Any) -> Any:
    return updates / self.num_updates if self.num_updates else 0.0
