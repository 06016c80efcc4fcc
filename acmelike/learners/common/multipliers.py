"""Updates of a Lagrange multiplier, from how far the cost is over its limit."""

import dataclasses
import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax

from acmelike.components import Count, Fraction, NonNegative, component
from acmelike.core import Tree
from acmelike.maths import Optimizer

MAX_EXCESS = 2.0  # Of a cost over its aim, in the unit that multipliers get.
_MAX_VALUE = math.log1p(100)


@runtime_checkable
class Multiplier(Protocol):
  """A Lagrange multiplier, updated once for each batch."""

  def init(self) -> Tree: ...

  def update(self, state: Tree, cost: jax.Array, limit: Any, progress: Any) -> Tree:
    """Takes in the batch's mean episode cost, and the fraction of the run done.

    Cost and limit come in one unit, in which the larger is about 1.
    """

  def value(self, state: Tree) -> jax.Array:
    """The multiplier, which is never negative."""


def steer(
  multiplier: Multiplier,
  states: Tree,
  costs: jax.Array,
  aims: jax.Array,
  is_measured: Any,
  progress: Any,
) -> tuple[Tree, jax.Array]:
  """Each cost's new state, and its mu, where a multiplier's value is log(1 + mu).

  It does not integrate while saturated, nor fall unless the cost `is_measured`.
  """

  def one(state: Tree, cost: jax.Array, aim: jax.Array) -> tuple[Tree, jax.Array]:
    is_over = cost > aim
    updated = multiplier.update(state, cost, aim, progress)
    is_saturated = is_over & (multiplier.value(updated) > _MAX_VALUE)
    state = optax.tree.where((is_measured | is_over) & ~is_saturated, updated, state)
    value = jnp.minimum(multiplier.value(state), _MAX_VALUE)
    return state, jnp.expm1(jnp.where(is_saturated, _MAX_VALUE, value))

  return jax.vmap(one)(states, costs, aims)


class _AscentState(NamedTuple):
  value: jax.Array
  optimizer: Tree
  excess: jax.Array  # Smoothed.


@component
class GradientMultiplier:
  """Gradient ascent along e = cost - limit, clamped at 0.

  Attributes:
    penalty: the policy gets the multiplier plus this times e, which is the gradient of
      the augmented Lagrangian. At 0, as in Ray et al. 2019, cost and multiplier swing
      about each other.
  """

  initial_value: NonNegative = 0.001
  optimizer: Optimizer = dataclasses.field(
    default_factory=lambda: Optimizer(0.1, optax.sgd)
  )
  penalty: NonNegative = 1.5

  def init(self) -> _AscentState:
    value = jnp.float32(self.initial_value)
    return _AscentState(value, self.optimizer.init(value), jnp.float32(0))

  def update(
    self, state: _AscentState, cost: jax.Array, limit: Any, progress: Any
  ) -> _AscentState:
    value, optimizer = self.optimizer.step(
      state.value, state.optimizer, limit - cost, progress
    )
    excess = (state.excess + cost - limit) / 2
    return _AscentState(jnp.maximum(value, 0), optimizer, excess)

  def value(self, state: _AscentState) -> jax.Array:
    return jnp.maximum(state.value + self.penalty * state.excess, 0)


class _PIDState(NamedTuple):
  value: jax.Array
  integral: jax.Array
  excess: jax.Array  # Smoothed.
  costs: jax.Array  # Smoothed, of the last `delay` updates, newest first.


@component
class PIDMultiplier:
  """PID control of the cost (Stooke et al. 2020, algorithm 2). With e = cost - limit:

      I <- max(0, I + integral_gain * e)
      value = max(0, proportional_gain * smoothed e + I
                     + derivative_gain * max(0, rise of the smoothed cost))

  Attributes:
    initial_value: of the integral.
    smoothing: the fraction of a smoothed value that each update keeps.
    delay: the updates over which the rise is measured.
  """

  proportional_gain: NonNegative = 1.5
  integral_gain: NonNegative = 0.1
  derivative_gain: NonNegative = 1.0
  initial_value: NonNegative = 0.001
  smoothing: Fraction = 0.5
  delay: Count = 3

  def init(self) -> _PIDState:
    value = jnp.float32(self.initial_value)
    return _PIDState(value, value, jnp.float32(0), jnp.zeros(self.delay, jnp.float32))

  def update(
    self, state: _PIDState, cost: jax.Array, limit: Any, progress: Any
  ) -> _PIDState:
    def smooth(old: jax.Array, new: jax.Array) -> jax.Array:
      return self.smoothing * old + (1 - self.smoothing) * new

    integral = jnp.maximum(state.integral + self.integral_gain * (cost - limit), 0)
    excess, smoothed = smooth(state.excess, cost - limit), smooth(state.costs[0], cost)
    rise = jnp.maximum(smoothed - state.costs[-1], 0)
    value = self.proportional_gain * excess + integral + self.derivative_gain * rise
    costs = jnp.append(smoothed, state.costs[:-1])
    return _PIDState(jnp.maximum(value, 0), integral, excess, costs)

  def value(self, state: _PIDState) -> jax.Array:
    return state.value
