"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, Positive, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.common.actor_critic import ActorCritic, at_intervals
from acmelike.learners.common.conservatism import ConservativePenalty
from acmelike.learners.common.munchausen import Munchausen
from acmelike.learners.common.priorities import priorities_of
from acmelike.learners.common.transitions import TransitionBatch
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
class SACLearner(ActorCritic):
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
    policy_every: critic updates for each of the policy and of alpha.
    importance_exponent: for prioritised replay. It is annealed to 1.
    munchausen: adds its bonus to the rewards, at the temperature alpha.
    penalty: on the values of actions that the data lacks.
  """

  policy: PolicyNetwork
  num_updates: Count
  initial_temperature: Positive = 1.0
  target_entropy: float | None = -1.0
  critic: TwinCritic = dataclasses.field(default_factory=TwinCritic)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  temperature_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  std_schedule: Schedule = no_decay
  policy_every: Count = 1
  importance_exponent: Fraction = 0.4
  munchausen: Munchausen | None = None
  penalty: ConservativePenalty | None = None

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

  def step(
    self, state: _State, sample: Sample[Transition], key: Key
  ) -> tuple[_State, Metrics, jax.Array]:
    """Q, then the policy by the new Q, then alpha: the paper's algorithm 1."""
    progress = state.updates / self.num_updates
    state, batch, fit = self._update_critic(state, sample, key)
    state = state._replace(log_temperature=self._log_temperature(state))
    alpha, noise = jnp.exp(state.log_temperature), self._noise(batch, key, 1)

    def update_policy(state: _State) -> tuple[_State, Metrics]:
      gradient, metrics = jax.grad(self._policy_loss, has_aux=True)(
        state.policy.weights, state.critic, alpha, batch.features, noise
      )
      weights, optimizer = self.policy_optimizer.step(
        state.policy.weights, state.policy_optimizer, gradient, progress
      )
      tuned = state.log_temperature, state.temperature_optimizer
      if self.target_entropy is not None:  # Equation 18, in log alpha.
        target = self.target_entropy + jnp.log(self.std_schedule(progress) + 1e-9)
        excess = metrics['entropy'] - target * batch.raw_actions.shape[1]
        tuned = self.temperature_optimizer.step(*tuned, excess, progress)
      policy = self.policy.updated(state.policy, weights, sample.data.observation)
      return _State(policy, optimizer, state.critic, *tuned, *state[-2:]), metrics

    state, metrics = at_intervals(update_policy, state, self.policy_every)
    state = state._replace(critic=self.critic.update_targets(state.critic))
    metrics = {**fit.metrics, **metrics, 'temperature': state.reward_scale.unit * alpha}
    return state, metrics, priorities_of(fit.errors)

  def td_errors(self, state: _State, items: Transition, key: Key) -> tuple[Any, Any]:
    state, batch, backup = self._backup(state, Sample(items, None, None), key)
    assert backup.next_inputs
    later = self.critic.target_value(state.critic, backup.next_inputs)
    now = self.critic.target_value(state.critic, backup.inputs)
    errors = backup.rewards + backup.discounts * later - now
    return state.reward_scale.unit * errors, self._logged_log_probs(state, batch)

  def _log_temperature(self, state: _State) -> jax.Array:
    if self.target_entropy is None:
      return jnp.log(self.initial_temperature / state.reward_scale.unit)
    return state.log_temperature

  def _noise(self, batch: TransitionBatch, key: Key, which: int) -> jax.Array:
    draw = functools.partial(self.policy.draw_noise, jax.random.split(key)[which])
    return across.noise(draw, len(batch.rewards))

  def _logged_log_probs(self, state: _State, batch: TransitionBatch) -> jax.Array:
    pi = self.policy.apply(state.policy.weights, batch.features)
    return pi.log_prob(batch.raw_actions)

  def _sample(
    self, weights: Tree, features: Features, noise: jax.Array
  ) -> tuple[Features, jax.Array]:
    """The critic's inputs for the policy's own actions, and their log pi [B]."""
    pi: Any = self.policy.apply(weights, features)
    raw_actions, log_probs = pi.sample_and_log_prob(noise)
    return self.policy.with_raw_actions(features, raw_actions), log_probs

  def _bootstrap(
    self, state: _State, batch: TransitionBatch, key: Key
  ) -> tuple[jax.Array, Features]:
    """Equations 3 and 5: r + gamma (min Q'(s', a') - alpha log pi(a' | s'))."""
    alpha, noise = jnp.exp(self._log_temperature(state)), self._noise(batch, key, 0)
    inputs, log_probs = self._sample(state.policy.weights, batch.next_features, noise)
    rewards = batch.rewards - batch.discounts * alpha * log_probs
    if self.munchausen:
      rewards += self.munchausen.bonus(self._logged_log_probs(state, batch), alpha)
    return rewards, inputs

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
