"""DQN (Mnih et al. 2015), with double Q-learning and prioritised replay."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acmelike.components import Count, Fraction, Positive, component
from acmelike.core import Key, Metrics, Sample, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.off_policy import Batch, make_batch
from acmelike.maths import Optimizer
from acmelike.maths import late_rlax as rlax
from acmelike.networks import Features, PolicyNetwork
from acmelike.networks.policy import EpsilonGreedyParams

_LEAST_PRIORITY = 1e-6  # So that every item may be drawn again.


def importance_weights(probabilities: jax.Array, exponent: Any) -> jax.Array:
  """(1 / P) ** beta over the batch's largest (Schaul et al. 2016, section 3.4). [B]."""
  weights = probabilities**-exponent
  return weights / across.maximum(weights.max())


class _State(NamedTuple):
  params: EpsilonGreedyParams
  target: Tree
  optimizer: Tree
  updates: jax.Array


@component
class DQNLearner:
  """Descends mean w huber(y - Q(s, a)), with y = r + gamma Q'(s', argmax Q(s', .)).

  An item's new priority is |y - Q(s, a)|. The adder sets the steps that r spans, and
  `PolicyNetwork.head = 'dueling'` gives the duelling network.

  Attributes:
    policy: its logits are the action values Q.
    num_updates: the horizon of the schedules.
    double: choose the next action by Q (van Hasselt et al. 2016), not by its copy Q'.
    target_every: updates between copies of Q to Q'.
    huber_delta: the error past which the loss is linear.
    importance_exponent: beta of the weights w at first. It rises to 1 at the horizon.
    final_epsilon: the chance of a random action, which falls to this from 1.
    exploration_share: of the run, over which it falls.
    optimizer: of Q.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  double: bool = True
  target_every: Count = 500
  huber_delta: Positive = 1.0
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
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> EpsilonGreedyParams:
    return state.params

  def with_params(self, state: _State, params: EpsilonGreedyParams) -> _State:
    copy = jax.tree.map(jnp.copy, params.policy.weights)
    return state._replace(params=params, target=copy)

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample, key: Key
  ) -> tuple[_State, Metrics, jax.Array]:
    del key
    policy, progress = state.params.policy, state.updates / self.num_updates
    batch = make_batch(self.policy, policy, sample.data)
    beta = 1 - (1 - self.importance_exponent) * jnp.maximum(1 - progress, 0)
    shares = importance_weights(sample.probabilities, beta)

    def loss(weights: Tree) -> tuple[jax.Array, Tree]:
      q = self._values(weights, batch.features)
      errors = self._errors(q, policy.weights, state.target, batch)
      loss = jnp.mean(shares * rlax.huber_loss(errors, self.huber_delta))
      return loss, (errors, {'critic_loss': loss, 'value': q.max(axis=1).mean()})

    gradient, (errors, metrics) = jax.grad(loss, has_aux=True)(policy.weights)
    weights, optimizer = self.optimizer.step(
      policy.weights, state.optimizer, gradient, progress
    )
    policy = self.policy.update_statistics(
      policy._replace(weights=weights), sample.data.observation
    )
    left = jnp.maximum(1 - progress / max(self.exploration_share, 1e-12), 0)
    epsilon = self.final_epsilon + (1 - self.final_epsilon) * left
    updates = state.updates + 1
    target = optax.periodic_update(weights, state.target, updates, self.target_every)
    state = _State(EpsilonGreedyParams(policy, epsilon), target, optimizer, updates)
    return state, metrics | {'epsilon': epsilon}, jnp.abs(errors) + _LEAST_PRIORITY

  def _values(self, weights: Tree, features: Features) -> jax.Array:
    """[B, actions]. Those that a mask forbids are hugely negative."""
    pi: Any = self.policy.apply(weights, features)
    return pi.logits[:, 0]

  def _errors(
    self, q: jax.Array, weights: Tree, target: Tree, batch: Batch
  ) -> jax.Array:
    next_q = self._values(target, batch.next_features)
    chooser = self._values(weights, batch.next_features) if self.double else next_q
    return jax.vmap(rlax.double_q_learning)(
      q_tm1=q,
      a_tm1=batch.samples[:, 0],
      r_t=batch.rewards,
      discount_t=batch.discounts,
      q_t_value=next_q,
      q_t_selector=chooser,
    )
