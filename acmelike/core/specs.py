"""Descriptions of an environment's observations, actions and costs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from dm_env import specs

from acmelike.core.types import Tree

# A dictionary observation may hold, under this key, which actions are allowed: one
# flag for each choice of each discrete action dimension, in order.
ACTION_MASK = 'action_mask'


class EnvironmentSpec(NamedTuple):
  """All that networks and learners know of an environment.

  Attributes:
    observations: dm_env specs, nested in dictionaries and tuples. A bounded integer
      array is categorical, and a uint8 array of shape [H, W, C] is an image.
    actions: one `BoundedArray`: of integers for discrete actions (one choice for
      each element), of floats for continuous ones (bounds may be infinite).
    costs: a scalar spec, or None where the environment has no costs.
  """

  observations: Tree
  actions: specs.BoundedArray
  costs: specs.Array | None = None


def make_environment_spec(environment: Any) -> EnvironmentSpec:
  """The spec of an `Environment` or a `HostEnvironment`."""
  return EnvironmentSpec(
    observations=environment.observation_spec(),
    actions=environment.action_spec(),
    costs=environment.cost_spec(),
  )


def zeros_like_spec(spec: Tree, batch_shape: tuple[int, ...] = ()) -> Tree:
  """Zeros for a nest of anything with a shape and a dtype."""

  def zeros(leaf: Any) -> jax.Array:
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
    return jnp.zeros((*batch_shape, *leaf.shape), dtype)

  return jax.tree.map(zeros, spec)
