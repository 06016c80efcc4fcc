"""Two action-value networks, each with a slowly following copy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from acmelike.components import Fraction, component
from acmelike.core import Key, Metrics, Tree
from acmelike.maths import Optimizer
from acmelike.networks import Features, PolicyNetwork, ValueNetwork


class TwinCriticState(NamedTuple):
  weights: tuple[Tree, Tree]
  targets: tuple[Tree, Tree]
  optimizer: Tree


@component
class TwinCritic:
  """Q1 and Q2. The smaller of their copies resists overestimation (Fujimoto 2018).

  Its `inputs` are what `PolicyNetwork.with_samples` gives.

  Attributes:
    network: the form of each.
    optimizer: minimises the sum of their squared errors.
    target_rate: the share of the way that the copies go at each `follow`.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  target_rate: Fraction = 0.005

  def init(self, key: Key, policy: PolicyNetwork) -> TwinCriticState:
    action = jnp.zeros((1, *policy.spec.actions.shape))
    inputs = policy.with_samples(policy.blank_features(), policy.to_samples(action))
    first, second = (self.network.init(k, inputs) for k in jax.random.split(key))
    weights = first, second
    return TwinCriticState(weights, weights, self.optimizer.init(weights))

  def first_value(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    return self.network.apply(state.weights[0], inputs)

  def least_value(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    return jnp.minimum(*(self.network.apply(w, inputs) for w in state.weights))

  def target_value(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    return jnp.minimum(*(self.network.apply(w, inputs) for w in state.targets))

  def loss(
    self, weights: Tree, inputs: Features, targets: jax.Array
  ) -> tuple[jax.Array, Metrics]:
    """mean (Q1 - y)^2 + (Q2 - y)^2, for targets y [B]."""
    q1, q2 = (self.network.apply(w, inputs) for w in weights)
    loss = jnp.mean((q1 - targets) ** 2 + (q2 - targets) ** 2)
    return loss, {'critic_loss': loss, 'q': q1.mean()}

  def fit(
    self,
    state: TwinCriticState,
    inputs: Features,
    targets: jax.Array,
    progress: jax.Array,
  ) -> tuple[TwinCriticState, Metrics]:
    gradient, metrics = jax.grad(self.loss, has_aux=True)(
      state.weights, inputs, targets
    )
    weights, optimizer = self.optimizer.step(
      state.weights, state.optimizer, gradient, progress
    )
    return TwinCriticState(weights, state.targets, optimizer), metrics

  def follow(self, state: TwinCriticState) -> TwinCriticState:
    targets = optax.incremental_update(state.weights, state.targets, self.target_rate)
    return state._replace(targets=targets)
