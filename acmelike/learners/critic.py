"""A critic that is fitted apart from the policy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Key, Metrics, Tree
from acmelike.learners import on_policy
from acmelike.learners.advantages import GAE, AdvantageEstimator
from acmelike.learners.on_policy import Batch, Estimates
from acmelike.maths import Moments, Optimizer
from acmelike.maths.minibatches import minibatch_indices
from acmelike.networks import Features, ValueNetwork


class CriticState(NamedTuple):
  weights: Tree
  optimizer: Tree
  targets: Moments


@component
class Critic:
  """Values and advantages for one signal: the rewards, or the costs.

  The network predicts standardised targets, so the same settings suit signals of
  any scale. Its values are 0 until it has been fitted once.

  Attributes:
    network: the value network.
    advantage_estimator: from values to advantages; their sum is the target.
    optimizer: minimises the squared error.
    num_epochs: passes over each batch.
    num_minibatches: gradient steps in each pass.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  advantage_estimator: AdvantageEstimator = dataclasses.field(default_factory=GAE)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(1e-3))
  num_epochs: Count = 4
  num_minibatches: Count = 8

  def init(self, key: Key, features: Features) -> CriticState:
    weights = self.network.init(key, features)
    return CriticState(weights, self.optimizer.init(weights), Moments.empty())

  def values(self, state: CriticState, features: Features) -> jax.Array:
    scores = self.network.apply(state.weights, features)
    scale = jnp.where(state.targets.num_samples > 0, state.targets.std, 0)
    return state.targets.mean + scale * scores

  def estimate(self, state: CriticState, batch: Batch, signal: jax.Array) -> Estimates:
    """`signal`: [B, T]."""
    return on_policy.estimate(
      self.advantage_estimator, lambda x: self.values(state, x), batch, signal
    )

  def fit(
    self,
    state: CriticState,
    batch: Batch,
    estimates: Estimates,
    key: Key,
    progress: jax.Array,
  ) -> tuple[CriticState, Metrics]:
    moments = state.targets.update(estimates.targets)
    scores = (estimates.targets - moments.mean) / moments.std

    def loss(weights: Tree, rows: jax.Array) -> jax.Array:
      features = jax.tree.map(lambda x: x[rows], batch.features)
      return 0.5 * jnp.mean((self.network.apply(weights, features) - scores[rows]) ** 2)

    def descend(carry: Tree, rows: jax.Array) -> tuple[Tree, jax.Array]:
      weights, optimizer = carry
      value, gradient = jax.value_and_grad(loss)(weights, rows)
      return self.optimizer.step(weights, optimizer, gradient, progress), value

    rows = minibatch_indices(
      key, len(scores), self.num_minibatches, self.num_epochs, owner='Critic'
    )
    (weights, optimizer), losses = jax.lax.scan(
      descend, (state.weights, state.optimizer), rows.reshape(-1, rows.shape[-1])
    )
    metrics = {
      'value_loss': losses.mean(),
      'value': estimates.values.mean(),
      'explained_variance': estimates.explained_variance(),
    }
    return CriticState(weights, optimizer, moments), metrics
