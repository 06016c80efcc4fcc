"""DQN (Mnih et al. 2015), with double Q-learning and prioritised replay."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
import rlax

from acmelike.components import Count, Fraction, Positive, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree
from acmelike.core.random_bits import fast_random
from acmelike.errors import UsageError
from acmelike.learners.common.conservatism import ConservativePenalty
from acmelike.learners.common.munchausen import Munchausen
from acmelike.learners.common.priorities import importance_weights, priorities_of
from acmelike.learners.common.transitions import TransitionBatch, make_batch
from acmelike.learners.off_policy.q_learning import epsilon_at, require_one_choice
from acmelike.maths import Optimizer, RewardScale
from acmelike.networks import EpsilonGreedyParams, PolicyNetwork, Returns


class _State(NamedTuple):
  params: EpsilonGreedyParams
  target: Tree
  optimizer: Tree
  reward_scale: RewardScale
  updates: jax.Array


@component
class DQNLearner:
  """Minimises mean w (y - Q(s, a))^2 / 2, with y = r + gamma Q'(s', argmax Q(s', .)).

  Q' is the target network, and an item's new priority is the TD error |y - Q(s, a)|.
  A `PolicyNetwork.value_head` puts its own loss in place of the square. The adder sets
  the steps that r spans. Q and the priorities are in the unit of a `RewardScale`; the
  logged value is in the rewards' own.

  Attributes:
    policy: its logits are the action values Q. It may have `head = 'dueling'`.
    double: choose the next action by Q (van Hasselt et al. 2016), not by Q'.
    target_every: updates between hard updates of the target network.
    huber_delta: the error past which the loss is linear, in the rewards' own unit. The
      paper has 1, for clipped rewards. On larger ones it fits a median, not the mean.
    importance_exponent: beta of the importance weights w, which is annealed to 1.
    final_epsilon: the probability of a random action, which falls to this from 1.
    exploration_share: the fraction of the run over which it falls.
    munchausen: makes y a Munchausen target, which is all from Q'.
    penalty: on the values of actions that the data lacks.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  double: bool = True
  target_every: Count = 500
  huber_delta: Positive | None = None
  importance_exponent: Fraction = 0.4
  final_epsilon: Fraction = 0.05
  exploration_share: Fraction = 0.1
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  munchausen: Munchausen | None = None
  penalty: ConservativePenalty | None = None

  def __post_init__(self) -> None:
    require_one_choice(self.policy, 'DQN')
    if self.huber_delta and self.policy.value_head:
      raise UsageError('DQNLearner.huber_delta is for a network with no value_head.')

  def init(self, key: Key) -> _State:
    policy = self.policy.init(key)
    params = EpsilonGreedyParams(policy, epsilon=jnp.float32(1))
    optimizer = self.optimizer.init(policy.weights)
    return _State(params, policy.weights, optimizer, RewardScale.empty(), jnp.int32(0))

  def params(self, state: _State) -> EpsilonGreedyParams:
    return state.params

  def with_params(self, state: _State, params: EpsilonGreedyParams) -> _State:
    target = jax.tree.map(jnp.copy, params.policy.weights)
    return state._replace(params=params, target=target)

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample[Transition], key: Key
  ) -> tuple[_State, Metrics, jax.Array]:
    policy, progress = state.params.policy, state.updates / self.num_updates
    gradient, (metrics, errors, scale) = jax.grad(self._loss, has_aux=True)(
      policy.weights, state, sample, key
    )
    weights, optimizer = self.optimizer.step(
      policy.weights, state.optimizer, gradient, progress
    )
    policy = self.policy.updated(policy, weights, sample.data.observation)
    epsilon = epsilon_at(progress, self.final_epsilon, self.exploration_share)
    updates = state.updates + 1
    target = optax.periodic_update(weights, state.target, updates, self.target_every)
    params = EpsilonGreedyParams(policy, epsilon)
    state = _State(params, target, optimizer, scale, updates)
    return state, metrics | {'epsilon': epsilon}, priorities_of(errors)

  def encoder_loss(self, state: _State, sample: Sample, key: Key) -> jax.Array:
    return self._loss(state.params.policy.weights, state, sample, key)[0]

  def losses(self, state: _State, items: Transition, key: Key) -> Metrics:
    weights, batch = state.params.policy.weights, self._batch(state, items)[0]
    sample = Sample(items, None, jnp.ones(len(items.reward)))
    imitation = batch.imitation_loss(self.policy.apply(weights, batch.features))
    return self._loss(weights, state, sample, key)[1][0] | {'imitation_loss': imitation}

  def td_errors(self, state: _State, items: Transition, key: Key) -> tuple[Any, Any]:
    batch, scale = self._batch(state, items)
    q = self.policy.returns(state.target, batch.features).mean()
    errors = self._target(state, batch, key).mean() - _taken(q, batch)
    return scale.unit * errors, _taken(self._log_policy(state, batch.features), batch)

  def _batch(self, state: _State, items: Any) -> tuple[TransitionBatch, RewardScale]:
    batch = make_batch(self.policy, state.params.policy, items)
    scale = state.reward_scale.update(batch.rewards)
    return batch.scale_rewards(scale), scale

  def _loss(self, weights: Tree, state: _State, sample: Sample, key: Key) -> Any:
    batch, scale = self._batch(state, sample.data)
    key, target_key = fast_random(jax.random.split, key)
    returns = self.policy.returns(weights, batch.features, key)
    predicted = returns.chosen(batch.raw_actions[:, 0])
    target = self._target(state, batch, target_key)
    errors = target.mean() - predicted.mean()
    losses = self.policy.q_head.loss(predicted, target)
    if self.huber_delta:
      losses = rlax.huber_loss(errors, self.huber_delta / scale.unit)
    progress = state.updates / self.num_updates
    importance = importance_weights(sample, self.importance_exponent, progress)
    loss = jnp.mean(importance * losses)
    q = self.policy.masked(returns.mean(), batch.features).logits[:, 0]
    metrics = {'critic_loss': loss, 'value': scale.unit * q.max(axis=1).mean()}
    if self.penalty:
      metrics['penalty'] = self.penalty.of_choices(q, predicted.mean())
    return loss + metrics.get('penalty', 0), (metrics, errors, scale)

  def _log_policy(self, state: _State, features: Any) -> jax.Array:
    """Of the policy that Q evaluates, [B, actions]: greedy, or Munchausen's."""
    is_online = self.double and not self.munchausen
    weights = state.params.policy.weights if is_online else state.target
    pi: Any = self.policy.apply(weights, features)
    if self.munchausen:
      return self.munchausen.log_policy(pi.logits[:, 0])
    return jnp.where(pi.mode() == jnp.arange(pi.logits.shape[-1]), 0, -jnp.inf)

  def _target(self, state: _State, batch: TransitionBatch, key: Key) -> Returns:
    later = self.policy.returns(state.target, batch.next_features, key)
    log_pi, rewards = self._log_policy(state, batch.next_features), batch.rewards
    if not self.munchausen:
      return later.chosen(log_pi.argmax(axis=1)).backed_up(rewards, batch.discounts)
    tau, pi = self.munchausen.temperature, jnp.exp(log_pi)
    taken = _taken(self._log_policy(state, batch.features), batch)
    rewards += self.munchausen.bonus(taken, tau)
    rewards -= batch.discounts * tau * jnp.sum(pi * log_pi, axis=1)
    return later.mixed(pi).backed_up(rewards, batch.discounts)


def _taken(by_action: jax.Array, batch: TransitionBatch) -> jax.Array:
  return jnp.take_along_axis(by_action, batch.raw_actions, axis=1)[:, 0]
