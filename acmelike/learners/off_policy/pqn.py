"""PQN (Gallici et al. 2025, arXiv 2407.04811): Q-learning with no replay buffer."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import rlax

from acmelike.components import Count, Fraction, component
from acmelike.core import Key, Metrics, Sample, Step, Tree, across
from acmelike.core.batching import apply_in_chunks
from acmelike.core.trees import merge_leading_axes, take
from acmelike.errors import UsageError
from acmelike.learners.off_policy.q_learning import epsilon_at, require_one_choice
from acmelike.maths import Optimizer, RewardScale
from acmelike.maths.minibatches import minibatch_indices
from acmelike.networks import EpsilonGreedyParams, PolicyNetwork, PolicyParams, Returns
from acmelike.networks.memory_encoder import MemoryEncoder, MemoryParams


class _State(NamedTuple):
  params: EpsilonGreedyParams
  memory: PolicyParams | None
  optimizer: Tree
  reward_scale: RewardScale
  updates: jax.Array


@component
class PQNLearner:
  """Several epochs of minibatch SGD on each rollout's Q(lambda) returns (algorithm 2):

      G_t = r_t + gamma ((1 - lambda) max Q(s_t+1, .) + lambda G_t+1)

  They come from the network as it was before the update. There is no target network:
  layer normalisation in the torso keeps it stable. Q is in the unit of a `RewardScale`.

  Attributes:
    policy: its logits are the action values Q.
    num_minibatches: gradient steps in each epoch. With a memory, each takes whole
      sequences, so there may be fewer.
    final_epsilon: the probability of a random action, which falls to this from 1.
    exploration_share: the fraction of the run over which it falls.
    encoder: a memory to train, whose outputs the policy observes.
  """

  max_lag = 1

  policy: PolicyNetwork
  num_updates: Count
  discount: Fraction = 0.99
  lambda_: Fraction = 0.65
  num_epochs: Count = 2
  num_minibatches: Count = 32
  final_epsilon: Fraction = 0.05
  exploration_share: Fraction = 0.1
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  encoder: MemoryEncoder | None = None

  def __post_init__(self) -> None:
    require_one_choice(self.policy, 'PQN')

  def init(self, key: Key) -> _State:
    policy = self.policy.init(key)
    memory = self.encoder.init(jax.random.fold_in(key, 1)) if self.encoder else None
    optimizer = self.optimizer.init((policy.weights, memory and memory.weights))
    params = EpsilonGreedyParams(policy, jnp.float32(1))
    return _State(params, memory, optimizer, RewardScale.empty(), jnp.int32(0))

  def params(self, state: _State) -> Any:
    return MemoryParams(state.memory, state.params) if state.memory else state.params

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample[Step], key: Key
  ) -> tuple[_State, Metrics, None]:
    steps, policy, memory = sample.data, state.params.policy, state.memory
    if not (isinstance(steps, Step) and steps.reward.ndim == 2):
      raise UsageError('PQN needs sequences of steps: Phase.adder = @SequenceAdder.')
    scale = state.reward_scale.update(steps.reward)
    progress = state.updates / self.num_updates
    seen = self._observed(memory, steps)
    data = steps, self.returns(policy, seen._replace(reward=seen.reward / scale.unit))
    count = math.gcd(self.num_minibatches, len(steps.reward))
    if not self.encoder:  # Each step is then a sequence of its own.
      data, count = jax.tree.map(_apart, data), self.num_minibatches
    (key, order_key), size = jax.random.split(key), len(data[1])
    indices = minibatch_indices(order_key, size, count, self.num_epochs, 'PQNLearner')

    def loss(weights: Tree, steps: Step, targets: jax.Array, key: Key) -> jax.Array:
      steps = self._observed(memory and memory._replace(weights=weights[1]), steps)
      observations, actions = merge_leading_axes((steps.observation, steps.action))
      features = self.policy.features(policy, observations)
      returns = self.policy.returns(weights[0], features, key)
      predicted = returns.chosen(self.policy.to_raw_actions(actions)[:, 0])
      return self.policy.q_head.loss(predicted, Returns(targets.reshape(-1, 1))).mean()

    def sgd_step(carry: Tree, minibatch: Tree) -> tuple[Tree, jax.Array]:
      (weights, optimizer), (chosen, key) = carry, minibatch
      value, gradient = jax.value_and_grad(loss)(weights, *take(data, chosen), key)
      return self.optimizer.step(weights, optimizer, gradient, progress), value

    indices = merge_leading_axes(indices)
    trained = (policy.weights, memory and memory.weights), state.optimizer
    (weights, optimizer), losses = jax.lax.scan(
      sgd_step, trained, (indices, jax.random.split(key, len(indices)))
    )
    policy = self.policy.updated(
      policy, weights[0], merge_leading_axes(seen.observation)
    )
    if self.encoder and memory:
      memory = self.encoder.updated(memory, weights[1], steps)
    epsilon = epsilon_at(progress, self.final_epsilon, self.exploration_share)
    params = EpsilonGreedyParams(policy, epsilon)
    metrics = {
      'critic_loss': across.mean(losses.mean()),
      'value': scale.unit * data[1].mean(),
      'epsilon': epsilon,
    }
    return _State(params, memory, optimizer, scale, state.updates + 1), metrics, None

  def returns(self, params: PolicyParams, steps: Step) -> jax.Array:
    """G [B, T]. The recursion stops at an episode's end. A time limit bootstraps."""
    values = apply_in_chunks(
      lambda x: self.policy.action_values(params, x).max(axis=1),
      merge_leading_axes(steps.next_observation),
    )
    return jax.vmap(rlax.lambda_returns)(
      steps.reward,
      self.discount * steps.discount,
      values.reshape(steps.reward.shape),
      self.lambda_ * ~steps.last,
    )

  def _observed(self, memory: PolicyParams | None, steps: Step) -> Step:
    return self.encoder.encode(memory, steps) if self.encoder and memory else steps


def _apart(x: jax.Array) -> jax.Array:
  """[B, T, ...] becomes [B * T, 1, ...]."""
  return x.reshape(-1, 1, *x.shape[2:])
