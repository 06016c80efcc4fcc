"""State-value critics that are trained separately from the policy."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, Metrics, Tree, across
from acmelike.learners.common import trajectories
from acmelike.learners.common.advantages import GAE, AdvantageEstimator
from acmelike.learners.common.trajectories import Estimates, TrajectoryBatch
from acmelike.maths import Moments, Optimizer
from acmelike.maths.minibatches import minibatch_indices
from acmelike.networks import Features, ValueNetwork

_BATCHES_KEPT = 3.0


class CriticState(NamedTuple):
  weights: Tree
  optimizer: Tree
  targets: Moments


def _std(targets: Moments) -> jax.Array:
  """The targets' std, with a floor above rounding noise that is free of their unit."""
  return jnp.sqrt(targets.variance + 1e-8 * targets.mean**2)


@component
class Critic:
  """Values and advantages for one signal: the rewards, or the costs.

  The network predicts standardised targets, so the same settings suit signals of
  any scale. Its values are 0 until it has been updated once.

  Attributes:
    advantage_estimator: from values to advantages; their sum is the target.
    num_epochs: passes over each batch.
    num_minibatches: gradient steps in each pass. None makes them of about 256 steps.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  advantage_estimator: AdvantageEstimator = dataclasses.field(default_factory=GAE)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(1e-3))
  num_epochs: Count = 4
  num_minibatches: Count | None = 8

  def init(self, key: Key, features: Features) -> CriticState:
    weights = self.network.init(key, features)
    return CriticState(weights, self.optimizer.init(weights), Moments.empty())

  def values(self, state: CriticState, features: Features) -> jax.Array:
    scores = self.network.apply(state.weights, features)
    scale = jnp.where(state.targets.num_samples > 0, _std(state.targets), 0)
    return state.targets.mean + scale * scores

  def estimate(
    self, state: CriticState, batch: TrajectoryBatch, signal: jax.Array
  ) -> Estimates:
    """Of `signal` [B, T]: the rewards, or the costs."""
    return trajectories.estimate(
      self.advantage_estimator, lambda x: self.values(state, x), batch, signal
    )

  def update(
    self,
    state: CriticState,
    batch: TrajectoryBatch,
    estimates: Estimates,
    key: Key,
    progress: jax.Array,
  ) -> tuple[CriticState, Metrics]:
    # Recent ones alone. A cost can fall a thousandfold, and the errors must fall too.
    most = _BATCHES_KEPT * len(estimates.targets) * across.count()
    kept = jnp.minimum(state.targets.num_samples, most)
    moments = state.targets._replace(num_samples=kept).update(estimates.targets)
    std = _std(moments)
    scores = jnp.where(std > 0, (estimates.targets - moments.mean) / std, 0)

    def loss(weights: Tree, indices: jax.Array) -> jax.Array:
      features = jax.tree.map(lambda x: x[indices], batch.features)
      errors = self.network.apply(weights, features) - scores[indices]
      return 0.5 * jnp.mean(errors**2)

    def sgd_step(carry: Tree, minibatch: Tree) -> tuple[Tree, jax.Array]:
      (weights, optimizer), (indices, factor) = carry, minibatch
      value, gradient = jax.value_and_grad(loss)(weights, indices)
      moved, optimizer = self.optimizer.step(weights, optimizer, gradient, progress)
      return (optax.incremental_update(moved, weights, factor), optimizer), value

    indices = minibatch_indices(
      key, len(scores), self.num_minibatches, self.num_epochs, owner='Critic'
    )
    indices = indices.reshape(-1, indices.shape[-1])
    # The last steps shrink, since an advantage is a small difference of large values.
    factors = np.minimum(
      2 * np.linspace(1, 0, len(indices), False, dtype=np.float32), 1
    )
    (weights, optimizer), losses = jax.lax.scan(
      sgd_step, (state.weights, state.optimizer), (indices, factors)
    )
    metrics = {
      'value_loss': losses.mean(),
      'value': estimates.values.mean(),
      'explained_variance': estimates.explained_variance(),
    }
    return CriticState(weights, optimizer, moments), metrics


class PlainCriticState(NamedTuple):
  weights: Tree
  optimizer: Tree


@component
class PlainCritic:
  """One SGD step on mean (advantage + V_old - V)^2 for each batch, unstandardised.

  Attributes:
    damping: of a table's steps, as in `damped_mean`.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  advantage_estimator: AdvantageEstimator = dataclasses.field(default_factory=GAE)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(1e-3))
  damping: NonNegative = 0.0

  def init(self, key: Key, features: Features) -> PlainCriticState:
    weights = self.network.init(key, features)
    return PlainCriticState(weights, self.optimizer.init(weights))

  def step(
    self, state: PlainCriticState, batch: TrajectoryBatch, progress: Any = 0.0
  ) -> tuple[PlainCriticState, Estimates]:
    """Returns the state after the step, and the estimates from before it."""
    value_of = functools.partial(self.network.apply, state.weights)
    estimates = trajectories.estimate(
      self.advantage_estimator, value_of, batch, batch.sequences.reward
    )

    def loss(weights: Tree) -> jax.Array:
      values = self.network.apply(weights, batch.features)
      errors = estimates.targets - values
      return trajectories.damped_mean(errors**2, batch, self.damping)

    gradient = jax.grad(loss)(state.weights)
    return PlainCriticState(*self.optimizer.step(*state, gradient, progress)), estimates
