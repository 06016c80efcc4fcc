"""TD3+BC (Fujimoto and Gu 2021, arXiv 2106.06860)."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, Mean, Metrics, Sample, Transition, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.off_policy import Batch, imitation_loss, make_batch
from acmelike.learners.twin_critic import TwinCritic, TwinCriticState
from acmelike.maths import Optimizer
from acmelike.networks import PolicyNetwork, PolicyParams


class _State(NamedTuple):
  policy: PolicyParams
  target_policy: Tree
  optimizer: Tree
  critic: TwinCriticState
  updates: jax.Array


@component
class TD3BCLearner:
  """TD3, with a policy that is also held near the logged actions.

  The policy is its network's mode. The spread is never trained: it is the noise with
  which the policy explores, if a later phase lets it.

  Attributes:
    policy: the network, for real actions.
    num_updates: the horizon of the optimisers' schedules.
    alpha: the weight of Q against imitation. At 0 this is behaviour cloning.
    target_noise: the std of the noise on next actions, with the bounds at -1 and 1.
    target_noise_clip: that noise's largest magnitude.
    policy_every: updates of the critic for each of the policy and of the copies.
    critics_only: leave the policy as it is.
    critic: Q. The policy's copy follows at the same rate as its own.
    policy_optimizer: of the policy.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  alpha: NonNegative = 2.5
  target_noise: NonNegative = 0.2
  target_noise_clip: NonNegative = 0.5
  policy_every: Count = 2
  critics_only: bool = False
  critic: TwinCritic = dataclasses.field(default_factory=TwinCritic)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)

  def __post_init__(self) -> None:
    if self.policy.is_discrete:
      raise UsageError(
        'TD3+BC needs real-valued actions, and these are discrete. gin/iql.gin and '
        'gin/bc.gin take both.'
      )

  def init(self, key: Key) -> _State:
    policy_key, critic_key = jax.random.split(key)
    policy = self.policy.init(policy_key)
    return _State(
      policy=policy,
      target_policy=policy.weights,
      optimizer=self.policy_optimizer.init(policy.weights),
      critic=self.critic.init(critic_key, self.policy),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> PolicyParams:
    return state.policy

  def with_params(self, state: _State, params: PolicyParams) -> _State:
    copy = jax.tree.map(jnp.copy, params.weights)
    return state._replace(policy=params, target_policy=copy)

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample, key: Key
  ) -> tuple[_State, Metrics, None]:
    batch = make_batch(self.policy, state.policy, sample.data)
    inputs = self.policy.with_samples(batch.features, batch.samples)
    progress = state.updates / self.num_updates
    targets = self._targets(state, batch, key)
    critic, metrics = self.critic.fit(state.critic, inputs, targets, progress)
    state = state._replace(critic=critic, updates=state.updates + 1)

    def improve(state: _State) -> tuple[_State, Metrics]:
      weights, optimizer = state.policy.weights, state.optimizer
      gradient, metrics = jax.grad(self._policy_loss, has_aux=True)(
        weights, state.critic, batch
      )
      if not self.critics_only:
        weights, optimizer = self.policy_optimizer.step(
          weights, optimizer, gradient, progress
        )
      rate = self.critic.target_rate
      return state._replace(
        policy=state.policy._replace(weights=weights),
        target_policy=optax.incremental_update(weights, state.target_policy, rate),
        optimizer=optimizer,
        critic=self.critic.follow(state.critic),
      ), metrics

    is_due = state.updates % self.policy_every == 0
    unmeasured = {'policy_loss': 0.0, 'imitation_loss': 0.0}
    state, more = jax.lax.cond(is_due, improve, lambda s: (s, unmeasured), state)
    return state, {**metrics, **{k: Mean(x, is_due) for k, x in more.items()}}, None

  def losses(self, state: _State, items: Transition, key: Key) -> Metrics:
    batch = make_batch(self.policy, state.policy, items)
    inputs = self.policy.with_samples(batch.features, batch.samples)
    targets = self._targets(state, batch, key)
    return {
      **self.critic.loss(state.critic.weights, inputs, targets)[1],
      **self._policy_loss(state.policy.weights, state.critic, batch)[1],
    }

  def _targets(self, state: _State, batch: Batch, key: Key) -> jax.Array:
    """r + gamma min Q'(s', a'), for a' near the choice of the policy's copy."""
    draw = functools.partial(self.policy.draw_noise, key)
    noise = self.target_noise * across.noise(draw, len(batch.samples))
    noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
    mode = self.policy.apply(state.target_policy, batch.next_features).mode()
    within_bounds = self.policy.to_samples(self.policy.to_action(mode + noise))
    inputs = self.policy.with_samples(batch.next_features, within_bounds)
    next_q = self.critic.target_value(state.critic, inputs)
    return batch.rewards + batch.discounts * next_q

  def _policy_loss(
    self, weights: Tree, critic: TwinCriticState, batch: Batch
  ) -> tuple[jax.Array, Metrics]:
    """Equations 3 and 5: -alpha mean Q / mean |Q| + mean (pi(s) - a)^2."""
    pi = self.policy.apply(weights, batch.features)
    inputs = self.policy.with_samples(batch.features, pi.mode())
    q = self.critic.first_value(critic, inputs)
    scale = across.mean(jax.lax.stop_gradient(jnp.abs(q).mean())) + 1e-8
    imitation = imitation_loss(pi, batch.samples)
    loss = imitation - self.alpha * q.mean() / scale
    return loss, {'policy_loss': loss, 'imitation_loss': imitation}
