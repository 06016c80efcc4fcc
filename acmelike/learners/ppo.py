"""Proximal Policy Optimization (Schulman et al. 2017)."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from acmelike.components import Count, NonNegative, Positive, component
from acmelike.core import Key, Metrics, Sample, Step, Tree, across
from acmelike.core.trees import merge_leading_axes, split_leading_axis
from acmelike.learners import on_policy
from acmelike.learners.advantages import GAE, AdvantageEstimator
from acmelike.learners.on_policy import Batch, Estimates
from acmelike.maths import Moments, Optimizer, Schedule, no_decay
from acmelike.maths import late_rlax as rlax
from acmelike.maths.minibatches import STEPS, minibatch_indices
from acmelike.networks import Features, PolicyNetwork, PolicyParams, ValueNetwork
from acmelike.networks.memory import History

_REWARD_CLIP = 10.0  # In standard deviations of the discounted return.


class PPOState(NamedTuple):
  policy: PolicyParams
  critic: Tree
  optimizer: Tree  # One, for the policy's weights and the critic's.
  returns: Moments | None  # Of discounted returns, which scale the rewards.
  updates: jax.Array


class Rows(NamedTuple):
  """What the loss needs of each step, all from before the update. Leaves: [N, ...]."""

  features: Any  # `Features`; with memory a `History`, and all leaves are [B, T, ...].
  samples: jax.Array
  log_probs: jax.Array
  advantages: jax.Array
  values: jax.Array
  targets: jax.Array


def value_loss(
  values: jax.Array, old_values: jax.Array, targets: jax.Array, clip: float | None
) -> jax.Array:
  """Half the mean squared error; with `clip`, of the worse of the new value and the
  one moved at most that far from the old. All arrays: [N]."""
  chex.assert_equal_shape([values, old_values, targets])
  errors = rlax.l2_loss(values, targets)
  if clip is not None:
    clipped = old_values + jnp.clip(values - old_values, -clip, clip)
    errors = jnp.maximum(errors, rlax.l2_loss(clipped, targets))
  return errors.mean()


def returns_so_far(steps: Step, discount: float) -> jax.Array:
  """R_t = discount * R_t-1 + r_t within each episode of one sequence [T].

  An episode's rewards from before the sequence are taken to have equalled their mean.
  """
  count = steps.episode.length[0] - 1
  mean = (steps.episode.reward[0] - steps.reward[0]) / jnp.maximum(count, 1)
  weight = count if discount == 1 else (1 - discount**count) / (1 - discount)

  def add(before: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
    reward, last = step
    total = discount * before + reward
    return jnp.where(last, 0, total), total

  return jax.lax.scan(add, mean * weight, (steps.reward, steps.last))[1]


@component
class PPOLearner:
  """Several epochs of minibatch descent on each fresh batch (the paper's equation 9):

      -mean min(rho A, clip(rho, 1 - epsilon, 1 + epsilon) A)
        + value_cost * value loss - entropy_cost * entropy

  Attributes:
    policy: the network to train.
    num_updates: the horizon of the schedules.
    value_network: the critic.
    advantage_estimator: from values to advantages; their sum is the critic's target.
    optimizer: for both networks together.
    num_epochs: passes over each batch.
    num_minibatches: gradient steps in each pass. With memory, each takes whole
      sequences.
    clip_epsilon: how far the probability ratio rho may move from 1.
    clip_schedule: a factor on `clip_epsilon` over the run.
    entropy_cost: the weight of the entropy bonus.
    entropy_schedule: a factor on `entropy_cost` over the run.
    value_cost: the weight of the value loss.
    value_clip: how far a value may move in one update before its gradient stops.
    max_kl: skip the remaining epochs once one's mean KL is above this.
    normalize_advantages: standardise them in each minibatch.
    normalize_rewards: divide them by the running std of the discounted return.
    schedule_every: updates between the steps of all schedules.
  """

  policy: PolicyNetwork
  num_updates: Count
  value_network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  advantage_estimator: AdvantageEstimator = dataclasses.field(default_factory=GAE)
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  num_epochs: Count = 4
  num_minibatches: Count = 4
  clip_epsilon: Positive = 0.2
  clip_schedule: Schedule = no_decay
  entropy_cost: NonNegative = 0.0
  entropy_schedule: Schedule = no_decay
  value_cost: NonNegative = 0.5
  value_clip: Positive | None = None
  max_kl: Positive | None = None
  normalize_advantages: bool = True
  normalize_rewards: bool = False
  schedule_every: Count = 1

  def init(self, key: Key) -> PPOState:
    policy_key, critic_key = jax.random.split(key)
    policy = self.policy.init(policy_key)
    critic = self.value_network.init(critic_key, self.policy.blank_features())
    return PPOState(
      policy=policy,
      critic=critic,
      optimizer=self.optimizer.init((policy.weights, critic)),
      returns=Moments.empty() if self.normalize_rewards else None,
      updates=jnp.int32(0),
    )

  def params(self, state: PPOState) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(self.progress_at(updates))

  def progress_at(self, updates: Any) -> Any:
    return (updates - updates % self.schedule_every) / self.num_updates

  def step(
    self, state: PPOState, sample: Sample, key: Key
  ) -> tuple[PPOState, Metrics, None]:
    batch = on_policy.make_batch(
      self.policy, state.policy, sample.data, takes_memory=True
    )
    state, rewards = self.estimate(state, batch)
    state, metrics = self.improve(state, batch, rewards, rewards.advantages, key)
    return state, metrics, None

  def estimate(self, state: PPOState, batch: Batch) -> tuple[PPOState, Estimates]:
    """The first half of `step`: values and advantages of the rewards."""
    rewards = batch.sequences.reward
    if state.returns is not None:
      discount = self.advantage_estimator.discount
      returns = jax.vmap(lambda steps: returns_so_far(steps, discount))(batch.sequences)
      moments = state.returns.update(returns.ravel())
      rewards = jnp.clip(rewards / moments.std, -_REWARD_CLIP, _REWARD_CLIP)
      state = state._replace(returns=moments)

    def value_of(features: Features) -> jax.Array:
      return self.value_network.apply(state.critic, features)

    return state, on_policy.estimate(self.advantage_estimator, value_of, batch, rewards)

  def improve(
    self,
    state: PPOState,
    batch: Batch,
    rewards: Estimates,
    advantages: jax.Array,
    key: Key,
  ) -> tuple[PPOState, Metrics]:
    """The second half: the policy follows `advantages` [N], the critic `rewards`."""
    progress = self.progress_at(state.updates)
    rows = Rows(
      features=batch.features,
      samples=batch.rows.extras['sample'],
      log_probs=batch.rows.extras['log_prob'],
      advantages=advantages,
      values=rewards.values,
      targets=rewards.targets,
    )
    unit = STEPS
    if batch.history:
      rows = split_leading_axis(
        rows._replace(features=()), batch.history.is_first.shape[1]
      )
      rows, unit = rows._replace(features=batch.history), 'sequences (NUM_ENVS)'
    indices = minibatch_indices(
      key, len(rows.values), self.num_minibatches, self.num_epochs, 'PPOLearner', unit
    )

    def descend(carry: Tree, chosen: jax.Array) -> tuple[Tree, Metrics]:
      weights, optimizer = carry
      minibatch = jax.tree.map(lambda x: x[chosen], rows)
      gradient, metrics = jax.grad(self.loss, has_aux=True)(
        weights, minibatch, progress
      )
      return self.optimizer.step(weights, optimizer, gradient, progress), metrics

    def epoch(carry: Tree) -> Tree:
      epochs, trained, _ = carry
      trained, metrics = jax.lax.scan(descend, trained, indices[epochs])
      return epochs + 1, trained, across.mean(jax.tree.map(jnp.mean, metrics))

    def unfinished(carry: Tree) -> jax.Array:
      epochs, _, metrics = carry
      return (epochs < self.num_epochs) & ~(metrics['kl'] > (self.max_kl or jnp.inf))

    names = ('policy_loss', 'value_loss', 'entropy', 'kl', 'clip_fraction')
    trained = ((state.policy.weights, state.critic), state.optimizer)
    epochs, ((weights, critic), optimizer), metrics = jax.lax.while_loop(
      unfinished, epoch, (0, trained, dict.fromkeys(names, jnp.float32(0)))
    )
    policy = self.policy.update_statistics(
      state.policy._replace(weights=weights), batch.rows.observation
    )
    state = PPOState(policy, critic, optimizer, state.returns, state.updates + 1)
    return state, {
      **metrics,  # The last epoch's.
      'epochs': epochs,
      'value': rewards.values.mean(),
      'explained_variance': rewards.explained_variance(),
    }

  def loss(
    self, weights: tuple[Tree, Tree], rows: Rows, progress: Any
  ) -> tuple[jax.Array, Metrics]:
    """The loss of the policy's and the critic's weights on one minibatch."""
    if isinstance(rows.features, History):
      features, _ = self.policy.recall(weights[0], rows.features)
      rows = merge_leading_axes(rows._replace(features=()))._replace(features=features)
    pi = self.policy.apply(weights[0], rows.features)
    values = self.value_network.apply(weights[1], rows.features)
    log_rho = pi.log_prob(rows.samples) - rows.log_probs
    rho = jnp.exp(log_rho)
    advantages = rows.advantages
    if self.normalize_advantages:
      advantages = on_policy.standardize(advantages)
    epsilon = self.clip_epsilon * self.clip_schedule(progress)
    metrics = {
      'policy_loss': rlax.clipped_surrogate_pg_loss(
        prob_ratios_t=rho, adv_t=advantages, epsilon=epsilon
      ),
      'value_loss': value_loss(values, rows.values, rows.targets, self.value_clip),
      'entropy': pi.entropy().mean(),
      'kl': jnp.mean(rho - 1 - log_rho),
      'clip_fraction': jnp.mean(jnp.abs(rho - 1) > epsilon),
    }
    loss = metrics['policy_loss'] + self.value_cost * metrics['value_loss']
    loss -= self.entropy_cost * self.entropy_schedule(progress) * metrics['entropy']
    return loss, metrics
