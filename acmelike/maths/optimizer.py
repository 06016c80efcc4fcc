"""An optax optimiser with gradient clipping and a learning-rate schedule."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gin
import jax
import jax.numpy as jnp
import optax

from acmelike.components import Positive, component
from acmelike.core import Tree, across
from acmelike.maths.schedules import Schedule, no_decay

_ALGORITHMS = 'adabelief', 'adagrad', 'adam', 'adamw', 'lion', 'radam', 'rmsprop', 'sgd'
for _name in _ALGORITHMS:
  gin.external_configurable(getattr(optax, _name), _name, module='optax')


def _clip_by_global_norm(limit: float) -> optax.GradientTransformation:
  """As optax's, whose own derivative is NaN at a gradient of zero."""

  def clip(gradient: Tree, _: Any) -> Tree:
    squared = sum(jnp.sum(x**2) for x in jax.tree.leaves(gradient))
    norm = jnp.sqrt(jnp.maximum(squared, limit**2))
    return jax.tree.map(lambda x: x / norm * limit, gradient)

  return optax.stateless(clip)


@component
class Optimizer:
  """Gradient descent by any optax algorithm.

  Attributes:
    learning_rate: the rate at the start.
    algorithm: makes the optax transformation, given `learning_rate`.
    schedule: the factor on the learning rate, given the fraction of the run done.
    max_gradient_norm: clips the gradient's global norm first.
    flatten: treat all weights as one vector. Faster on small networks, but wrong
      for algorithms that look at each layer, such as LAMB.
  """

  learning_rate: Positive = 3e-4
  algorithm: Callable[..., optax.GradientTransformation] = optax.adam
  schedule: Schedule = no_decay
  max_gradient_norm: Positive | None = None
  flatten: bool = False
  _transformation: optax.GradientTransformation = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    chain = self.algorithm(learning_rate=self.learning_rate)
    if self.max_gradient_norm:
      chain = optax.chain(_clip_by_global_norm(self.max_gradient_norm), chain)
    chain = optax.flatten(chain) if self.flatten else chain
    object.__setattr__(self, '_transformation', chain)

  def init(self, weights: Tree) -> Tree:
    return self._transformation.init(weights)

  def step(
    self, weights: Tree, state: Tree, gradient: Tree, progress: Any = 0.0
  ) -> tuple[Tree, Tree]:
    """Returns the weights and the optimiser's state after one gradient step.

    On several devices, it takes the mean of their gradients first.
    """
    updates, state = self._transformation.update(across.mean(gradient), state, weights)
    factor = self.schedule(progress)
    return jax.tree.map(lambda w, u: w + factor * u, weights, updates), state

  def rate_at(self, progress: float) -> float:
    """The learning rate when that fraction of the run is done."""
    return self.learning_rate * float(self.schedule(progress))
