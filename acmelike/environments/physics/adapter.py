"""A task with Brax's interface, which Playground's share, as a pure environment."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.core import Key, TimeStep, Tree, costs, restart, transition
from acmelike.core.trees import strongly_typed
from acmelike.environments.physics.rendering import Renderer
from acmelike.environments.physics.settings import INSTABILITY, UNSTABLE, Physics
from acmelike.errors import UsageError


class PhysicsTask:
  """It takes the bare task, with none of the library's wrappers for training.

  So `done` is always a termination, and each episode starts from a new reset. The
  task's `info['time_out']` is not read: the shipped ones set it when the robot falls.

  Args:
    name: for messages.
    task: has `reset(key)`, `step(state, action)` and `action_size`.
    model: its `mujoco.MjModel`, or None if it has none to draw.
    read: gives the physical quantities of a state, by their names in MuJoCo.
    time_limit: the task's own, in its steps.
    action_repeat: likewise.
  """

  logged_names = (UNSTABLE,)
  nan_reward_means = INSTABILITY

  def __init__(
    self,
    name: str,
    task: Any,
    model: Any,
    read: Callable[[Any], dict[str, Any]],
    time_limit: int,
    action_repeat: int = 1,
  ):
    self.default_time_limit, self.default_action_repeat = time_limit, action_repeat
    self._name, self._read, self._physics = name, read, Physics()
    self._renderer = None if model is None else Renderer(model, self._physics)
    self._action_spec = specs.BoundedArray((task.action_size,), np.float32, -1, 1)
    # Jitted, so that each is traced once. That also keeps the tasks, which update their
    # state's dictionaries in place, from changing the caller's.
    self._reset = jax.jit(lambda key: strongly_typed(task.reset(key)))
    self._step = jax.jit(lambda *x: strongly_typed(task.step(*x)))
    key = jax.eval_shape(jax.random.PRNGKey, 0)
    action = jax.ShapeDtypeStruct(self._action_spec.shape, np.float32)
    self._state_spec = jax.eval_shape(
      self._step, jax.eval_shape(self._reset, key), action
    )
    self._timestep_spec = jax.eval_shape(self._timestep, self._state_spec)

  def observation_spec(self) -> Tree:
    observation = self._timestep_spec.observation
    return jax.tree.map(lambda x: specs.Array(x.shape, x.dtype), observation)

  def action_spec(self) -> specs.BoundedArray:
    return self._action_spec

  def cost_spec(self) -> Tree:
    timestep = self._timestep_spec
    return costs.spec_of(timestep.cost) if 'cost' in timestep.info else None

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    # A reset may give a whole number where a step gives a float.
    state = jax.tree.map(_cast, self._reset(jax.random.key_data(key)), self._state_spec)
    timestep = self._timestep(state)
    return state, restart(timestep.observation)._replace(info=timestep.info)

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    del key  # A task keeps its own, from the reset's.
    after = self._step(state, jnp.asarray(action, jnp.float32))
    return self._physics.guard(
      (state, self._timestep(state)),
      (after, self._timestep(after)),
      self._read(after).get('qvel', jnp.zeros(0)),
    )

  @functools.cached_property
  def render(self) -> Callable[[Tree], np.ndarray] | None:
    renderer, read = self._renderer, self._read
    return None if renderer is None else lambda state: renderer.draw(read(state))

  def _timestep(self, state: Any) -> TimeStep:
    # A slash in a name would split a metric's.
    metrics = {name.replace('/', '_'): x for name, x in state.metrics.items()}
    observation, entries = state.obs, {}
    if isinstance(observation, Mapping):
      entries = dict(observation)
      if (chosen := self._physics.observation) not in entries:
        raise UsageError(
          f'Physics.observation is {chosen!r}, but the observation of {self._name} has '
          f'{", ".join(map(repr, entries))}. Bind the one that the agent should see.'
        )
      observation = entries[chosen]
    elif self._physics.observation != 'state':
      raise UsageError(
        f'Physics.observation is {self._physics.observation!r}, but the observation of '
        f'{self._name} is one array, with no entries to choose from.'
      )
    info = {**self._read(state), **entries, **state.info, **metrics}
    timestep = transition(
      state.reward, observation, cost=info.get('cost', 0.0), terminated=state.done != 0
    )
    return timestep._replace(info=info)


def _cast(leaf: jax.Array, like: Any) -> jax.Array:
  return leaf if leaf.dtype == like.dtype else leaf.astype(like.dtype)
