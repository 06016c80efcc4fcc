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
from acmelike.learners.common.transitions import TransitionBatch, make_batch
from acmelike.learners.common.twin_critic import TwinCritic, TwinCriticState
from acmelike.maths import Optimizer, RewardScale
from acmelike.networks import PolicyNetwork, PolicyParams


class _State(NamedTuple):
  policy: PolicyParams
  target_policy: Tree
  optimizer: Tree
  critic: TwinCriticState
  reward_scale: RewardScale
  updates: jax.Array


@component
class TD3BCLearner:
  """TD3, with a policy that is also held near the logged actions.

  The policy is its network's mode. The std is never trained: it is the noise with
  which the policy explores, if a later phase lets it. Q is in the unit of a
  `RewardScale`, and is logged in the rewards' own.

  Attributes:
    policy: for continuous actions.
    alpha: the weight of Q against imitation. At 0 this is behaviour cloning.
    target_noise: the std of target policy smoothing, with the bounds at -1 and 1.
    target_noise_clip: that noise's largest magnitude.
    policy_every: critic updates for each of the policy and the target networks.
    critics_only: leave the policy as it is.
    critic: the twin Q-networks. Its `target_rate` is the target policy's too.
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
      reward_scale=RewardScale.empty(),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> PolicyParams:
    return state.policy

  def with_params(self, state: _State, params: PolicyParams) -> _State:
    target = jax.tree.map(jnp.copy, params.weights)
    return state._replace(policy=params, target_policy=target)

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample[Transition], key: Key
  ) -> tuple[_State, Metrics, None]:
    batch = make_batch(self.policy, state.policy, sample.data)
    scale = state.reward_scale.update(batch.rewards)
    batch = batch.scale_rewards(scale)
    inputs = self.policy.with_raw_actions(batch.features, batch.raw_actions)
    progress = state.updates / self.num_updates
    targets = self._targets(state, batch, key)
    critic, metrics = self.critic.update(state.critic, inputs, targets, progress)
    metrics = {**metrics, 'q': scale.unit * metrics['q']}
    state = state._replace(critic=critic, reward_scale=scale, updates=state.updates + 1)

    def update_policy(state: _State) -> tuple[_State, Metrics]:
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
        critic=self.critic.update_targets(state.critic),
      ), metrics

    is_due = state.updates % self.policy_every == 0
    unmeasured = {'policy_loss': 0.0, 'imitation_loss': 0.0}
    state, more = jax.lax.cond(is_due, update_policy, lambda s: (s, unmeasured), state)
    return state, {**metrics, **{k: Mean(x, is_due) for k, x in more.items()}}, None

  def losses(self, state: _State, items: Transition, key: Key) -> Metrics:
    batch = make_batch(self.policy, state.policy, items)
    batch = batch.scale_rewards(state.reward_scale)
    inputs = self.policy.with_raw_actions(batch.features, batch.raw_actions)
    targets = self._targets(state, batch, key)
    _, metrics = self.critic.loss(state.critic.weights, inputs, targets)
    return {
      **metrics,
      'q': state.reward_scale.unit * metrics['q'],
      **self._policy_loss(state.policy.weights, state.critic, batch)[1],
    }

  def _targets(self, state: _State, batch: TransitionBatch, key: Key) -> jax.Array:
    """r + gamma min Q'(s', a'), for a' near the target policy's action."""
    draw = functools.partial(self.policy.draw_noise, key)
    noise = self.target_noise * across.noise(draw, len(batch.raw_actions))
    noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
    mode = self.policy.apply(state.target_policy, batch.next_features).mode()
    within_bounds = self.policy.to_raw_actions(self.policy.to_action(mode + noise))
    inputs = self.policy.with_raw_actions(batch.next_features, within_bounds)
    next_q = self.critic.target_value(state.critic, inputs)
    return batch.rewards + batch.discounts * next_q

  def _policy_loss(
    self, weights: Tree, critic: TwinCriticState, batch: TransitionBatch
  ) -> tuple[jax.Array, Metrics]:
    """Equations 3 and 5: -alpha mean Q / mean |Q| + mean (pi(s) - a)^2."""
    pi = self.policy.apply(weights, batch.features)
    inputs = self.policy.with_raw_actions(batch.features, pi.mode())
    q = self.critic.first_value(critic, inputs)
    scale = across.mean(jax.lax.stop_gradient(jnp.abs(q).mean())) + 1e-8
    imitation = batch.imitation_loss(pi)
    loss = imitation - self.alpha * q.mean() / scale
    return loss, {'policy_loss': loss, 'imitation_loss': imitation}
