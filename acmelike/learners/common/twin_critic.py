"""Twin Q-networks with Polyak-averaged target networks."""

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
  """Twin Q-networks, for clipped double Q-learning (Fujimoto et al. 2018).

  The minimum of the two target networks resists overestimation. `inputs` are what
  `PolicyNetwork.with_raw_actions` gives.

  Attributes:
    network: the architecture of each.
    optimizer: minimises the sum of their squared errors.
    target_rate: tau, of the Polyak averaging in `update_targets`.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  target_rate: Fraction = 0.005

  def init(self, key: Key, policy: PolicyNetwork) -> TwinCriticState:
    raw_actions = policy.to_raw_actions(jnp.zeros((1, *policy.spec.actions.shape)))
    inputs = policy.with_raw_actions(policy.blank_features(), raw_actions)
    first, second = (self.network.init(k, inputs) for k in jax.random.split(key))
    weights = first, second
    return TwinCriticState(weights, weights, self.optimizer.init(weights))

  def first_value(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    return self.network.apply(state.weights[0], inputs)

  def min_value(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    return jnp.minimum(*(self.network.apply(w, inputs) for w in state.weights))

  def target_value(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    return jnp.minimum(*(self.network.apply(w, inputs) for w in state.targets))

  def target_values(self, state: TwinCriticState, inputs: Features) -> jax.Array:
    """Of both target networks, [2, B]."""
    return jnp.stack([self.network.apply(w, inputs) for w in state.targets])

  def loss(
    self, weights: Tree, inputs: Features, targets: jax.Array
  ) -> tuple[jax.Array, Metrics]:
    """mean (Q1 - y)^2 + (Q2 - y)^2, for targets y [B]."""
    q1, q2 = (self.network.apply(w, inputs) for w in weights)
    loss = jnp.mean((q1 - targets) ** 2 + (q2 - targets) ** 2)
    return loss, {'critic_loss': loss, 'q': q1.mean()}

  def update(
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

  def update_targets(self, state: TwinCriticState) -> TwinCriticState:
    targets = optax.incremental_update(state.weights, state.targets, self.target_rate)
    return state._replace(targets=targets)
