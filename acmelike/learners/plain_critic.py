"""A critic that takes one gradient step on each batch."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import component
from acmelike.core import Key, Tree
from acmelike.learners import on_policy
from acmelike.learners.advantages import GAE, AdvantageEstimator
from acmelike.learners.on_policy import Batch, Estimates
from acmelike.maths import Optimizer
from acmelike.networks import Features, ValueNetwork


class PlainCriticState(NamedTuple):
  weights: Tree
  optimizer: Tree


@component
class PlainCritic:
  """One step on mean (target - V)^2 for each batch, in the rewards' own units.

  Attributes:
    network: the value network.
    advantage_estimator: from values to advantages; their sum is the target.
    optimizer: takes the step.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  advantage_estimator: AdvantageEstimator = dataclasses.field(default_factory=GAE)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(1e-3))

  def init(self, key: Key, features: Features) -> PlainCriticState:
    weights = self.network.init(key, features)
    return PlainCriticState(weights, self.optimizer.init(weights))

  def step(
    self, state: PlainCriticState, batch: Batch, progress: Any = 0.0
  ) -> tuple[PlainCriticState, Estimates]:
    """Returns the state after the step, and the estimates from before it."""
    estimates = on_policy.estimate(
      self.advantage_estimator,
      lambda features: self.network.apply(state.weights, features),
      batch,
      batch.sequences.reward,
    )

    def loss(weights: Tree) -> jax.Array:
      values = self.network.apply(weights, batch.features)
      return jnp.mean((estimates.targets - values) ** 2)

    gradient = jax.grad(loss)(state.weights)
    return PlainCriticState(*self.optimizer.step(*state, gradient, progress)), estimates
