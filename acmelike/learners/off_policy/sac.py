"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Positive, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.common.transitions import TransitionBatch, make_batch
from acmelike.learners.common.twin_critic import TwinCritic, TwinCriticState
from acmelike.maths import Optimizer, RewardScale, Schedule, no_decay
from acmelike.networks import Features, PolicyNetwork, PolicyParams


class _State(NamedTuple):
  policy: PolicyParams
  policy_optimizer: Tree
  critic: TwinCriticState
  log_temperature: jax.Array
  temperature_optimizer: Tree
  reward_scale: RewardScale
  updates: jax.Array


@component
class SACLearner:
  """Maximises the return plus the temperature alpha times the policy's entropy.

  Q and alpha are in the unit of a `RewardScale`, and are logged in the rewards' own.

  Attributes:
    policy: the network, with `head = 'squashed'`.
    initial_temperature: alpha at first, in that unit.
    target_entropy: in nats for each action dimension, with the bounds at -1 and 1.
      Alpha is tuned to hold it; with None, alpha is part of the objective, and stays
      at `initial_temperature` in the rewards' own unit.
    critic: the twin soft Q-networks, with their target networks.
    temperature_optimizer: of log alpha.
    std_schedule: a factor over the run on the std that `target_entropy` stands for.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  initial_temperature: Positive = 1.0
  target_entropy: float | None = -1.0
  critic: TwinCritic = dataclasses.field(default_factory=TwinCritic)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  temperature_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  std_schedule: Schedule = no_decay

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
      reward_scale=RewardScale.empty(),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample[Transition], key: Key
  ) -> tuple[_State, Metrics, None]:
    """Q, then the policy by the new Q, then alpha: the paper's algorithm 1."""
    batch = make_batch(self.policy, state.policy, sample.data)
    scale = state.reward_scale.update(batch.rewards)
    batch = batch.scale_rewards(scale)
    if self.target_entropy is None:
      fixed = jnp.log(self.initial_temperature / scale.unit)
      state = state._replace(log_temperature=fixed)
    progress = state.updates / self.num_updates
    next_noise, noise = (
      across.noise(functools.partial(self.policy.draw_noise, k), len(batch.rewards))
      for k in jax.random.split(key)
    )
    inputs = self.policy.with_raw_actions(batch.features, batch.raw_actions)
    targets = self._targets(state, batch, next_noise)
    critic, metrics = self.critic.update(state.critic, inputs, targets, progress)

    alpha = jnp.exp(state.log_temperature)
    gradient, policy_metrics = jax.grad(self._policy_loss, has_aux=True)(
      state.policy.weights, critic, alpha, batch.features, noise
    )
    weights, policy_optimizer = self.policy_optimizer.step(
      state.policy.weights, state.policy_optimizer, gradient, progress
    )

    tuned = state.log_temperature, state.temperature_optimizer
    if self.target_entropy is not None:  # Equation 18, in log alpha.
      target = self.target_entropy + jnp.log(self.std_schedule(progress) + 1e-9)
      excess = policy_metrics['entropy'] - target * batch.raw_actions.shape[1]
      tuned = self.temperature_optimizer.step(*tuned, excess, progress)
    policy = self.policy.updated(state.policy, weights, sample.data.observation)
    critic = self.critic.update_targets(critic)
    state = _State(policy, policy_optimizer, critic, *tuned, scale, state.updates + 1)
    values = {'q': scale.unit * metrics['q'], 'temperature': scale.unit * alpha}
    return state, {**metrics, **policy_metrics, **values}, None

  def _sample(
    self, weights: Tree, features: Features, noise: jax.Array
  ) -> tuple[Features, jax.Array]:
    """The critic's inputs for the policy's own actions, and their log pi [B]."""
    pi: Any = self.policy.apply(weights, features)
    raw_actions, log_probs = pi.sample_and_log_prob(noise)
    return self.policy.with_raw_actions(features, raw_actions), log_probs

  def _targets(
    self, state: _State, batch: TransitionBatch, noise: jax.Array
  ) -> jax.Array:
    """Equations 3 and 5: r + gamma (min Q'(s', a') - alpha log pi(a' | s'))."""
    inputs, log_probs = self._sample(state.policy.weights, batch.next_features, noise)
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
    inputs, log_probs = self._sample(weights, features, noise)
    loss = jnp.mean(alpha * log_probs - self.critic.min_value(critic, inputs))
    return loss, {'policy_loss': loss, 'entropy': -log_probs.mean()}
