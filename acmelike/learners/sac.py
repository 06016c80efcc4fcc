"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Positive, component
from acmelike.core import Key, Metrics, Sample, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.off_policy import Batch, make_batch
from acmelike.learners.twin_critic import TwinCritic, TwinCriticState
from acmelike.maths import Optimizer
from acmelike.networks import Features, PolicyNetwork, PolicyParams


class _State(NamedTuple):
  policy: PolicyParams
  policy_optimizer: Tree
  critic: TwinCriticState
  log_temperature: jax.Array
  temperature_optimizer: Tree
  updates: jax.Array


@component
class SACLearner:
  """Maximises the return plus the temperature alpha times the policy's entropy.

  Attributes:
    policy: the network, with `head = 'squashed'`.
    num_updates: the horizon of the optimisers' schedules.
    initial_temperature: alpha at first.
    target_entropy: in nats for each action dimension, with the bounds at -1 and 1.
      Alpha is tuned to hold it; with None, alpha stays as it is.
    critic: the soft Q.
    policy_optimizer: of the policy.
    temperature_optimizer: of log alpha.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  initial_temperature: Positive = 1.0
  target_entropy: float | None = -1.0
  critic: TwinCritic = dataclasses.field(default_factory=TwinCritic)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  temperature_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)

  def __post_init__(self) -> None:
    if self.policy.head != 'squashed':
      raise UsageError("SAC needs PolicyNetwork.head = 'squashed'.")

  def init(self, key: Key) -> _State:
    policy_key, critic_key = jax.random.split(key)
    policy = self.policy.init(policy_key)
    log_temperature = jnp.float32(math.log(self.initial_temperature))
    return _State(
      policy=policy,
      policy_optimizer=self.policy_optimizer.init(policy.weights),
      critic=self.critic.init(critic_key, self.policy),
      log_temperature=log_temperature,
      temperature_optimizer=self.temperature_optimizer.init(log_temperature),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample, key: Key
  ) -> tuple[_State, Metrics, None]:
    """Q, then the policy by the new Q, then alpha: the paper's algorithm 1."""
    batch = make_batch(self.policy, state.policy, sample.data)
    progress = state.updates / self.num_updates
    next_noise, noise = (
      across.noise(functools.partial(self.policy.draw_noise, k), len(batch.rewards))
      for k in jax.random.split(key)
    )
    inputs = self.policy.with_samples(batch.features, batch.samples)
    targets = self._targets(state, batch, next_noise)
    critic, metrics = self.critic.fit(state.critic, inputs, targets, progress)

    alpha = jnp.exp(state.log_temperature)
    gradient, more = jax.grad(self._policy_loss, has_aux=True)(
      state.policy.weights, critic, alpha, batch.features, noise
    )
    weights, policy_optimizer = self.policy_optimizer.step(
      state.policy.weights, state.policy_optimizer, gradient, progress
    )

    tuned = state.log_temperature, state.temperature_optimizer
    if self.target_entropy is not None:  # Equation 18, in log alpha.
      excess = more['entropy'] - self.target_entropy * batch.samples.shape[1]
      tuned = self.temperature_optimizer.step(*tuned, excess, progress)
    policy = self.policy.update_statistics(
      state.policy._replace(weights=weights), sample.data.observation
    )
    state = _State(
      policy, policy_optimizer, self.critic.follow(critic), *tuned, state.updates + 1
    )
    return state, {**metrics, **more, 'temperature': alpha}, None

  def _draw(
    self, weights: Tree, features: Features, noise: jax.Array
  ) -> tuple[Features, jax.Array]:
    """The critic's inputs for the policy's own actions, and their log pi [B]."""
    pi: Any = self.policy.apply(weights, features)
    samples, log_probs = pi.sample_and_log_prob(noise)
    return self.policy.with_samples(features, samples), log_probs

  def _targets(self, state: _State, batch: Batch, noise: jax.Array) -> jax.Array:
    """Equations 3 and 5: r + gamma (min Q'(s', a') - alpha log pi(a' | s'))."""
    inputs, log_probs = self._draw(state.policy.weights, batch.next_features, noise)
    next_q = self.critic.target_value(state.critic, inputs)
    next_value = next_q - jnp.exp(state.log_temperature) * log_probs
    return batch.rewards + batch.discounts * next_value

  def _policy_loss(
    self,
    weights: Tree,
    critic: TwinCriticState,
    alpha: jax.Array,
    features: Features,
    noise: jax.Array,
  ) -> tuple[jax.Array, Metrics]:
    """Equation 9: mean alpha log pi(a | s) - min Q(s, a)."""
    inputs, log_probs = self._draw(weights, features, noise)
    loss = jnp.mean(alpha * log_probs - self.critic.least_value(critic, inputs))
    return loss, {'policy_loss': loss, 'entropy': -log_probs.mean()}
