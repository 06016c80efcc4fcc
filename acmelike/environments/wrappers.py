"""Pure environments that change one thing about another."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, component
from acmelike.core import Environment, Key, TimeStep, Tree
from acmelike.environments.checks import explain_tracing
from acmelike.errors import UsageError


class _Wrapper:
  """Passes on what a wrapper leaves alone.

  The optional parts of an environment are properties here, which raise
  AttributeError when the inner one lacks them, so that `hasattr` tells the truth.
  """

  environment: Any

  def observation_spec(self) -> Tree:
    return self.environment.observation_spec()

  def action_spec(self) -> specs.BoundedArray:
    return self.environment.action_spec()

  def cost_spec(self) -> specs.Array | None:
    return self.environment.cost_spec()

  @property
  def render(self) -> Callable[[Tree], np.ndarray]:
    render = self.environment.render
    return lambda state: render(self._inner_state(state))

  def _inner_state(self, state: Tree) -> Tree:
    return state.inner


class TimeLimitState(NamedTuple):
  inner: Tree
  steps: jax.Array


@component
class TimeLimit(_Wrapper):
  """Truncates episodes at `max_steps`. A termination on that step stays one."""

  environment: Environment
  max_steps: Count

  @property
  def state_at(self) -> Callable[[Tree], TimeLimitState]:
    state_at = self.environment.state_at  # type: ignore[attr-defined]
    return lambda observation: TimeLimitState(state_at(observation), jnp.int32(0))

  def reset(self, key: Key) -> tuple[TimeLimitState, TimeStep]:
    inner, timestep = self.environment.reset(key)
    return TimeLimitState(inner, jnp.int32(0)), timestep

  def step(
    self, state: TimeLimitState, action: jax.Array, key: Key
  ) -> tuple[TimeLimitState, TimeStep]:
    inner, timestep = self.environment.step(state.inner, action, key)
    steps = state.steps + 1
    last = dm_env.StepType.LAST.value
    step_type = jnp.where(steps >= self.max_steps, last, timestep.step_type)
    return TimeLimitState(inner, steps), timestep._replace(step_type=step_type)


@component
class ActionRepeat(_Wrapper):
  """Repeats each action, up to the episode's end, and sums rewards and costs."""

  environment: Environment
  repeats: Count

  @property
  def default_time_limit(self) -> int | None:
    """The inner environment's, in decisions."""
    limit = getattr(self.environment, 'default_time_limit', None)
    return limit and math.ceil(limit / self.repeats)

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return self.environment.reset(key)

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    def repeat(so_far: tuple[Tree, TimeStep], key: Key) -> tuple[Tree, None]:
      state, total = so_far
      state, timestep = self.environment.step(state, action, key)
      timestep = timestep._replace(
        reward=total.reward + timestep.reward, cost=total.cost + timestep.cost
      )
      keep_if_ended = functools.partial(jnp.where, total.last())
      return jax.tree.map(keep_if_ended, so_far, (state, timestep)), None

    keys = jax.random.split(key, self.repeats)
    first = self.environment.step(state, action, keys[0])
    return jax.lax.scan(repeat, first, keys[1:])[0]

  def _inner_state(self, state: Tree) -> Tree:
    return state


class WithCostState(NamedTuple):
  inner: Tree
  observation: Tree


@component
class WithCost(_Wrapper):
  """Replaces the cost by `cost_fn(observation, action, next_observation, info)`.

  The function is traced by JAX and returns a scalar. `info` is empty, unless the
  environment has a `step_with_info` that returns one after the state and time step.
  """

  environment: Environment
  cost_fn: Callable[..., Any]

  @property
  def default_time_limit(self) -> int | None:
    return getattr(self.environment, 'default_time_limit', None)

  def cost_spec(self) -> specs.Array:
    return specs.Array((), np.float32)

  def reset(self, key: Key) -> tuple[WithCostState, TimeStep]:
    inner, timestep = self.environment.reset(key)
    return WithCostState(inner, timestep.observation), timestep

  def step(
    self, state: WithCostState, action: jax.Array, key: Key
  ) -> tuple[WithCostState, TimeStep]:
    if hasattr(self.environment, 'step_with_info'):
      inner, timestep, info = self.environment.step_with_info(state.inner, action, key)
    else:
      (inner, timestep), info = self.environment.step(state.inner, action, key), {}
    with explain_tracing('cost_fn'):
      cost = self.cost_fn(state.observation, action, timestep.observation, info)
    if cost is None or jnp.asarray(cost).shape:
      found = 'None' if cost is None else f'shape {jnp.asarray(cost).shape}'
      raise UsageError(f'cost_fn must return a scalar, but returns {found}.')
    timestep = timestep._replace(cost=jnp.asarray(cost, jnp.float32))
    return WithCostState(inner, timestep.observation), timestep
