"""The behaviour policies that D4RL stores beside its data."""

import math
from typing import Literal

import jax
import jax.numpy as jnp

from acmelike.components import component
from acmelike.core import EnvironmentSpec, Key, TimeStep, Tree

_LOG_STD_RANGE = (-20.0, 2.0)  # As in rlkit's SAC, which trained them.


@component
class D4RLActor:
  """An MLP on raw observations. Its actions are clipped to the environment's bounds.

  Its parameters are layers, each a pair of weights [in, out] and biases [out]: a
  tuple of them under 'hidden', one under 'mean', and one under 'log_std' unless the
  distribution is 'deterministic'.
  """

  spec: EnvironmentSpec
  nonlinearity: Literal['relu', 'tanh'] = 'relu'
  distribution: Literal['tanh_gaussian', 'gaussian', 'deterministic'] = 'tanh_gaussian'

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return jax.random.normal(key, (*batch_shape, math.prod(self.spec.actions.shape)))

  def select_action(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    activate = jax.nn.relu if self.nonlinearity == 'relu' else jnp.tanh
    hidden = timestep.observation
    for layer in params['hidden']:
      hidden = activate(_linear(layer, hidden))
    action = _linear(params['mean'], hidden)
    if noise is not None and self.distribution != 'deterministic':
      log_std = jnp.clip(_linear(params['log_std'], hidden), *_LOG_STD_RANGE)
      action += jnp.exp(log_std) * noise
    if self.distribution == 'tanh_gaussian':
      action = jnp.tanh(action)
    bounds = self.spec.actions
    return jnp.clip(action, bounds.minimum, bounds.maximum), (), memory


def _linear(layer: Tree, x: jax.Array) -> jax.Array:
  weights, biases = layer
  return jnp.dot(x, weights) + biases
