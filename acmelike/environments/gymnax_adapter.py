"""gymnax's tasks as pure environments."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import component
from acmelike.core import (
  Key,
  TimeStep,
  Tree,
  costs,
  restart,
  transition,
  zeros_like_spec,
)
from acmelike.core.trees import strongly_typed
from acmelike.environments.checks import check_keywords
from acmelike.errors import UsageError, import_extra, suggest
from acmelike.utils.pixels import are_pixels


@component
class GymnaxEnvironment:
  """A gymnax environment with fixed parameters. Its cost, if any, is info['cost']."""

  environment: Any
  params: Any

  def observation_spec(self) -> Tree:
    return self._observation_spec

  def action_spec(self) -> specs.BoundedArray:
    with jax.ensure_compile_time_eval():  # The bounds may be JAX arrays.
      space = self.environment.action_space(self.params)
    if hasattr(space, 'n'):
      return specs.DiscreteArray(int(space.n))
    if not hasattr(space, 'low'):
      raise UsageError(f'gymnax actions must be Discrete or Box, but are {space!r}.')
    return specs.BoundedArray(space.shape, space.dtype, space.low, space.high)

  def cost_spec(self) -> Tree:
    return costs.spec_of(self._info_spec['cost']) if 'cost' in self._info_spec else None

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    observation, state = self.environment.reset(key, self.params)
    info = zeros_like_spec(self._info_spec)
    return strongly_typed(state), restart(self._cast(observation))._replace(info=info)

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    _, state, reward, terminated, truncated, info = self.environment.step(
      key, state, action, self.params
    )
    timestep = transition(
      reward=jnp.squeeze(reward),
      # At an episode's end, the observation that gymnax returns is the next one's.
      observation=self._cast(info['final_observation']),
      cost=jax.tree.map(jnp.squeeze, info.get('cost', 0.0)),
      terminated=terminated,
      truncated=truncated,
    )
    return strongly_typed(state), timestep._replace(info=strongly_typed(info))

  @functools.cached_property
  def _observation_spec(self) -> Tree:
    observation, _ = jax.eval_shape(
      lambda: self.environment.reset(jax.random.key(0), self.params)
    )
    if '.minatar.' in type(self.environment).__module__:  # Flags, given as floats.
      return specs.BoundedArray(observation.shape, np.uint8, 0, 1)
    with jax.ensure_compile_time_eval():
      return _to_spec(self.environment.observation_space(self.params), observation)

  @functools.cached_property
  def _info_spec(self) -> dict[str, Any]:
    def info(key: Key) -> dict[str, Any]:
      _, state = self.environment.reset(key, self.params)
      return self.step(state, zeros_like_spec(self.action_spec()), key)[1].info

    return jax.eval_shape(info, jax.eval_shape(jax.random.key, 0))

  def _cast(self, observation: Tree) -> Tree:
    dtypes = jax.tree.map(lambda spec: spec.dtype, self._observation_spec)
    return jax.tree.map(jnp.asarray, observation, dtypes)


def make_gymnax_environment(
  name: str, kwargs: Mapping[str, Any], time_limit: int | None
) -> GymnaxEnvironment:
  """A registered task. Each of `kwargs` sets a parameter or a constructor argument."""
  gymnax = import_extra('gymnax', 'gymnax')
  if name not in gymnax.registered_envs:
    near = suggest(name, gymnax.registered_envs)
    raise UsageError(f'gymnax has no environment {name!r}.{near}')
  environment, params = gymnax.make(name)
  fields = [field.name for field in dataclasses.fields(params)]
  arguments = inspect.signature(type(environment)).parameters
  check_keywords(f'gymnax:{name}', kwargs, [*fields, *arguments])
  if for_constructor := {key: kwargs[key] for key in kwargs if key in arguments}:
    environment, params = gymnax.make(name, **for_constructor)
  changes = {key: kwargs[key] for key in kwargs if key in fields}
  if time_limit is not None:
    changes['max_steps_in_episode'] = time_limit
  return GymnaxEnvironment(environment, dataclasses.replace(params, **changes))


def _to_spec(space: Any, example: Tree) -> Tree:
  """Shapes come from a real observation, because a space's can be wrong."""
  if isinstance(example, Mapping):
    return {key: _to_spec(space.spaces[key], example[key]) for key in example}
  if isinstance(example, tuple):
    return tuple(map(_to_spec, space.spaces, example))
  if hasattr(space, 'n'):
    return specs.BoundedArray(example.shape, np.int32, 0, int(space.n) - 1)
  if example.dtype != np.uint8 and are_pixels(example.shape, space.low, space.high):
    return specs.BoundedArray(example.shape, np.float32, space.low, space.high)
  if example.dtype != np.uint8 or example.ndim < 3:
    return specs.Array(example.shape, np.float32)
  low, high = max(np.min(space.low), 0), min(np.max(space.high), 255)
  if (low, high) == (0, 255):
    return specs.Array(example.shape, np.uint8)
  return specs.BoundedArray(example.shape, np.uint8, low, high)
