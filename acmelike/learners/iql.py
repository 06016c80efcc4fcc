"""Implicit Q-learning (Kostrikov, Nair and Levine 2021, arXiv 2110.06169)."""

import dataclasses
import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, NonNegative, Positive, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree
from acmelike.errors import UsageError
from acmelike.learners.off_policy import Batch, imitation_loss, make_batch
from acmelike.learners.twin_critic import TwinCritic, TwinCriticState
from acmelike.maths import Optimizer
from acmelike.networks import PolicyNetwork, PolicyParams, ValueNetwork


def expectile_loss(q: jax.Array, v: jax.Array, expectile: float) -> jax.Array:
  """Equation 5: mean |tau - 1[u < 0]| u^2, with u = Q - V. Both arrays: [B]."""
  chex.assert_equal_shape([q, v])
  return jnp.mean(jnp.where(q < v, 1 - expectile, expectile) * (q - v) ** 2)


def advantage_weights(q: jax.Array, v: jax.Array, beta: float, cap: float) -> jax.Array:
  """The weights of equation 7, min(exp(beta (Q - V)), cap). All arrays: [B]."""
  chex.assert_equal_shape([q, v])
  return jnp.exp(jnp.minimum(beta * (q - v), math.log(cap)))


class _State(NamedTuple):
  policy: PolicyParams
  policy_optimizer: Tree
  value: Tree
  value_optimizer: Tree
  critic: TwinCriticState
  updates: jax.Array


@component
class IQLLearner:
  """Learns the value of the data's better actions, and imitates those.

  It never asks a critic about an action that is not in the data.

  Attributes:
    policy: the network, for real or discrete actions.
    num_updates: the horizon of the optimisers' schedules.
    expectile: tau. V is the mean of Q at 0.5, and nears its maximum toward 1.
    beta: the inverse temperature, in 1 / reward. At 0 the policy is the behaviour's.
    max_weight: the cap on an action's weight.
    critics_only: leave the policy as it is.
    critic: Q.
    value_network: V.
    value_optimizer: of V.
    policy_optimizer: of the policy.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  expectile: Fraction = 0.7
  beta: NonNegative = 3.0
  max_weight: Positive = 100.0
  critics_only: bool = False
  critic: TwinCritic = dataclasses.field(default_factory=TwinCritic)
  value_network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  value_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)

  def __post_init__(self) -> None:
    if self.expectile in (0, 1):
      raise UsageError('IQLLearner.expectile must be above 0 and below 1.')

  def init(self, key: Key) -> _State:
    policy_key, value_key, critic_key = jax.random.split(key, 3)
    policy = self.policy.init(policy_key)
    value = self.value_network.init(value_key, self.policy.blank_features())
    return _State(
      policy=policy,
      policy_optimizer=self.policy_optimizer.init(policy.weights),
      value=value,
      value_optimizer=self.value_optimizer.init(value),
      critic=self.critic.init(critic_key, self.policy),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample, key: Key
  ) -> tuple[_State, Metrics, None]:
    """V, then the policy and Q by the new V, then Q's copies: the authors' order."""
    del key
    batch = make_batch(self.policy, state.policy, sample.data)
    inputs = self.policy.with_samples(batch.features, batch.samples)
    progress = state.updates / self.num_updates
    q = self.critic.target_value(state.critic, inputs)

    gradient, metrics = jax.grad(self._value_loss, has_aux=True)(state.value, batch, q)
    value, value_optimizer = self.value_optimizer.step(
      state.value, state.value_optimizer, gradient, progress
    )

    weights, policy_optimizer = state.policy.weights, state.policy_optimizer
    if not self.critics_only:
      gradient, more = jax.grad(self._policy_loss, has_aux=True)(
        weights, value, batch, q
      )
      weights, policy_optimizer = self.policy_optimizer.step(
        weights, policy_optimizer, gradient, progress
      )
      metrics |= more

    critic, more = self.critic.fit(
      state.critic, inputs, self._targets(value, batch), progress
    )
    state = _State(
      policy=state.policy._replace(weights=weights),
      policy_optimizer=policy_optimizer,
      value=value,
      value_optimizer=value_optimizer,
      critic=self.critic.follow(critic),
      updates=state.updates + 1,
    )
    return state, metrics | more, None

  def losses(self, state: _State, items: Transition, key: Key) -> Metrics:
    del key
    batch = make_batch(self.policy, state.policy, items)
    inputs = self.policy.with_samples(batch.features, batch.samples)
    q = self.critic.target_value(state.critic, inputs)
    targets = self._targets(state.value, batch)
    return {
      **self._value_loss(state.value, batch, q)[1],
      **self._policy_loss(state.policy.weights, state.value, batch, q)[1],
      **self.critic.loss(state.critic.weights, inputs, targets)[1],
    }

  def _value_loss(
    self, value: Tree, batch: Batch, q: jax.Array
  ) -> tuple[jax.Array, Metrics]:
    v = self.value_network.apply(value, batch.features)
    loss = expectile_loss(q=q, v=v, expectile=self.expectile)
    return loss, {'value_loss': loss, 'value': v.mean()}

  def _policy_loss(
    self, weights: Tree, value: Tree, batch: Batch, q: jax.Array
  ) -> tuple[jax.Array, Metrics]:
    """Equation 7: -mean w log pi(a | s)."""
    v = self.value_network.apply(value, batch.features)
    w = advantage_weights(q=q, v=v, beta=self.beta, cap=self.max_weight)
    pi = self.policy.apply(weights, batch.features)
    loss = -jnp.mean(w * pi.log_prob(batch.samples))
    imitation = imitation_loss(pi, batch.samples)
    return loss, {'policy_loss': loss, 'imitation_loss': imitation, 'weight': w.mean()}

  def _targets(self, value: Tree, batch: Batch) -> jax.Array:
    """Equation 6: r + gamma V(s')."""
    next_v = self.value_network.apply(value, batch.next_features)
    return batch.rewards + batch.discounts * next_v
