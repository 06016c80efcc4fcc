"""DQN (Mnih et al. 2015), with double Q-learning and prioritised replay."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
import rlax

from acmelike.components import Count, Fraction, Positive, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.common.transitions import TransitionBatch, make_batch
from acmelike.maths import Optimizer, RewardScale
from acmelike.networks import EpsilonGreedyParams, Features, PolicyNetwork

_MIN_PRIORITY = 1e-6  # So that every item may be drawn again.


def importance_weights(probabilities: jax.Array, exponent: Any) -> jax.Array:
  """(1 / P) ** beta over the batch's largest (Schaul et al. 2016, section 3.4). [B]."""
  weights = probabilities**-exponent
  return weights / across.maximum(weights.max())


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
  The adder sets the steps that r spans. Q and the priorities are in the unit of a
  `RewardScale`; the logged value is in the rewards' own.

  Attributes:
    policy: its logits are the action values Q. It may have `head = 'dueling'`.
    double: choose the next action by Q (van Hasselt et al. 2016), not by Q'.
    target_every: updates between hard updates of the target network.
    huber_delta: the error past which the loss is linear, in the rewards' own unit. The
      paper has 1, for clipped rewards. On larger ones it fits a median, not the mean.
    importance_exponent: beta of the importance weights w, which is annealed to 1.
    final_epsilon: the probability of a random action, which falls to this from 1.
    exploration_share: the fraction of the run over which it falls.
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

  def __post_init__(self) -> None:
    actions = self.policy.spec.actions
    if not self.policy.is_discrete or math.prod(actions.shape) != 1:
      raise UsageError(
        f'DQN needs one discrete action, and these are {actions.dtype}'
        f'{list(actions.shape)}. gin/sac.gin takes real ones, and gin/ppo.gin any.'
      )

  def init(self, key: Key) -> _State:
    policy = self.policy.init(key)
    return _State(
      params=EpsilonGreedyParams(policy, epsilon=jnp.float32(1)),
      target=policy.weights,
      optimizer=self.optimizer.init(policy.weights),
      reward_scale=RewardScale.empty(),
      updates=jnp.int32(0),
    )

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
    batch = make_batch(self.policy, policy, sample.data)
    scale = state.reward_scale.update(batch.rewards)
    batch = batch.scale_rewards(scale)
    beta = 1 - (1 - self.importance_exponent) * jnp.maximum(1 - progress, 0)
    importance = importance_weights(sample.probabilities, beta)

    def loss(weights: Tree) -> tuple[jax.Array, Tree]:
      q = self._q_values(weights, batch.features)
      errors = self._td_errors(q, policy.weights, state.target, batch)
      losses = rlax.l2_loss(errors)
      if self.huber_delta:
        losses = rlax.huber_loss(errors, self.huber_delta / scale.unit)
      loss, value = jnp.mean(importance * losses), scale.unit * q.max(axis=1).mean()
      return loss, (errors, {'critic_loss': loss, 'value': value})

    gradient, (errors, metrics) = jax.grad(loss, has_aux=True)(policy.weights)
    weights, optimizer = self.optimizer.step(
      policy.weights, state.optimizer, gradient, progress
    )
    policy = self.policy.updated(policy, weights, sample.data.observation)
    left = jnp.maximum(1 - progress / max(self.exploration_share, 1e-12), 0)
    epsilon = self.final_epsilon + (1 - self.final_epsilon) * left
    updates = state.updates + 1
    target = optax.periodic_update(weights, state.target, updates, self.target_every)
    params = EpsilonGreedyParams(policy, epsilon)
    state = _State(params, target, optimizer, scale, updates)
    return state, metrics | {'epsilon': epsilon}, jnp.abs(errors) + _MIN_PRIORITY

  def _q_values(self, weights: Tree, features: Features) -> jax.Array:
    """[B, actions]. Those that a mask forbids are hugely negative."""
    pi: Any = self.policy.apply(weights, features)
    return pi.logits[:, 0]

  def _td_errors(
    self, q: jax.Array, weights: Tree, target: Tree, batch: TransitionBatch
  ) -> jax.Array:
    next_q = self._q_values(target, batch.next_features)
    selector = self._q_values(weights, batch.next_features) if self.double else next_q
    return jax.vmap(rlax.double_q_learning)(
      q_tm1=q,
      a_tm1=batch.raw_actions[:, 0],
      r_t=batch.rewards,
      discount_t=batch.discounts,
      q_t_value=next_q,
      q_t_selector=selector,
    )
