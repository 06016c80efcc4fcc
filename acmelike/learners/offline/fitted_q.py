"""Fitted Q evaluation (Le, Voloshin and Yue 2019, arXiv 1903.08738, algorithm 3).

The paper solves each regression to the end. Here each takes a few gradient steps,
toward a fast-moving target network, since a value needs hundreds of backups.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acmelike.core import Key, Metrics, Sample, Tree

_LEARNING_RATE = 0.015  # It falls to 0 along a parabola, for a long, fine finish.
_TARGET_RATE = 0.2
_CYCLES = 0.45  # Of a first-layer wave, for each standard deviation of the inputs.
_FIRST_ACTION_WEIGHT = 0.2  # One action matters less to a value than the state does.
_ADAM = optax.scale_by_adam(b2=0.99)


class Backup(NamedTuple):
  """A transition, with what each of P policies does next. Inputs are standardised."""

  state: Any  # [S]
  action: Any  # [A]
  signals: Any  # [C]: the reward, and any cost.
  discount: Any  # All that multiplies the next value.
  next_state: Any  # [S]
  next_actions: Any  # [P, A]
  weights: Any  # [M]: how much it counts for each member of the ensemble.


def q_values(layers: Tree, states: jax.Array, actions: jax.Array) -> jax.Array:
  """One member's values [B, C], of states [B, S] and actions [B, A].

  The first layer is periodic. Values have cliffs, which a ReLU layer blurs, and each
  backup then leaks a little of the cliff into the states beside it. Normalising the
  second layer keeps values bounded where there is no data.
  """
  (w1, b1), (w2, b2), (w3, b3) = layers
  x = jnp.concatenate([states, actions], axis=1)
  x = _wave(x @ w1 * (_CYCLES / len(w1) ** 0.5) + b1) @ w2 + b2
  x *= jax.lax.rsqrt(jnp.mean(x**2, axis=1, keepdims=True) + 1e-6)
  return (x + jnp.sqrt(x**2 + 0.25)) / 2 @ w3 + b3  # A smooth ReLU, for smooth peaks.


def _wave(x: jax.Array) -> jax.Array:
  """Nearly sin(2 pi x), from two parabolas, which a CPU computes much faster."""
  x -= jax.lax.stop_gradient(jnp.floor(x + 0.5))
  return 8 * x * (1 - 2 * jnp.abs(x))


class _State(NamedTuple):
  layers: Tree  # Leaves: [M, ...].
  targets: Tree
  optimizer: Tree
  updates: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class FittedQLearner:
  """Trains an ensemble of M networks, each on the action values of a fixed policy.

  It learns from `Backup` items, whose signals should be scaled for values near 1.
  Gin does not know it, so no binding meant for a run's agent can change it.

  Attributes:
    example: one item, for its shapes.
    policies: for each member, which of an item's `next_actions` it evaluates.
    bounds: the lowest and highest value that each signal can have, [2, C].
    width: of the two hidden layers.
    num_updates: when the learning rate reaches 0.
  """

  example: Backup
  policies: Sequence[int]
  bounds: np.ndarray
  width: int
  num_updates: int

  def init(self, key: Key) -> _State:
    item, count, width = self.example, len(self.policies), self.width
    gains = np.repeat([1, _FIRST_ACTION_WEIGHT], [len(item.state), len(item.action)])
    # One draw, since each takes long to compile.
    noise = jax.random.normal(key, (count, len(gains) + width + 2, width))
    w1, w2, b1, b2 = jnp.split(noise, np.cumsum([len(gains), width, 1]), axis=1)
    last = jnp.zeros((count, width, len(item.signals)))
    layers = (
      (w1 * gains[:, None], b1),
      (w2 * (2 / width) ** 0.5, b2 / 2),
      (last, last[:, :1]),
    )
    return _State(layers, layers, _ADAM.init(layers), jnp.int32(0))

  def params(self, state: _State) -> Tree:
    return state.layers

  def step(
    self, state: _State, sample: Sample[Backup], key: Key
  ) -> tuple[_State, Metrics, None]:
    batch = sample.data
    next_actions = batch.next_actions[:, np.array(self.policies)]
    losses, gradient = jax.vmap(jax.value_and_grad(self._loss), (0, 0, 1, 1, None))(
      state.layers, state.targets, next_actions, batch.weights, batch
    )
    direction, optimizer = _ADAM.update(gradient, state.optimizer)
    rate = _LEARNING_RATE * (1 - state.updates / self.num_updates) ** 2
    layers = jax.tree.map(lambda x, d: x - rate * d, state.layers, direction)
    targets = optax.incremental_update(layers, state.targets, _TARGET_RATE)
    state = _State(layers, targets, optimizer, state.updates + 1)
    return state, {'critic_loss': losses.mean()}, None

  def values(self, params: Tree, states: jax.Array, actions: jax.Array) -> jax.Array:
    """Every member's values [M, B, C], of states [B, S] and actions [B, A]."""
    values = jax.vmap(q_values, (0, None, None))(params, states, actions)
    return jnp.clip(values, *self.bounds)

  def _loss(
    self,
    layers: Tree,
    target: Tree,
    next_actions: jax.Array,
    weights: jax.Array,
    batch: Backup,
  ) -> jax.Array:
    """mean w (Q(s, a) - y)^2, with y = r + gamma Q'(s', pi(s')), for one member."""
    next_q = jnp.clip(q_values(target, batch.next_state, next_actions), *self.bounds)
    y = batch.signals + batch.discount[:, None] * next_q
    q = q_values(layers, batch.state, batch.action)
    return jnp.mean(weights[:, None] * (q - y) ** 2)
