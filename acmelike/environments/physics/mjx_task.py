"""A task made of a user's MJCF model and a few pure functions."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, TimeStep, Tree, costs, restart, transition
from acmelike.environments.checks import explain_tracing
from acmelike.environments.physics import mjcf
from acmelike.environments.physics.rendering import Renderer, names_of
from acmelike.environments.physics.settings import INSTABILITY, UNSTABLE, Physics
from acmelike.environments.physics.simulator import Simulator
from acmelike.errors import UsageError, import_extra

_USUAL_PERIOD = 0.02  # Seconds between actions.
_NUMBERS = jax.Array, np.ndarray, np.generic, float, int
_ARGUMENTS = {
  'reward_fn': ('model', 'data', 'action', 'next_data'),
  'cost_fn': ('model', 'data', 'action', 'next_data'),
  'observation_fn': ('model', 'data'),
  'termination_fn': ('model', 'data'),
  'reset_fn': ('model', 'data', 'key'),
}


@component
class MJXTask:
  """Your own MuJoCo model, on MJX. Actions are its controls, within their ctrlrange.

  JAX traces the functions. In each, `model` is the `mujoco.MjModel`, for looking up
  names, and `data` is an `mjx.Data` in which positions and sensors are up to date.

  Attributes:
    path: of the MJCF file; from the working directory, or from `reward_fn`'s module.
    reward_fn: `(model, data, action, next_data) -> reward`.
    observation_fn: `(model, data) ->` an array or a dictionary of them. By default
      `qpos`, `qvel`, `act` and `mocap_pos`, in one vector.
    termination_fn: `(model, data) -> bool`. By default only the time limit ends it.
    cost_fn: as `reward_fn`, for a cost or a dictionary of named ones.
    reset_fn: `(model, data, key) -> data`, which changes an episode's first state.
    frame_skip: physics steps for each action. By default those nearest to 20 ms.
    keyframe: the name of the one that episodes start from, in place of `qpos0`.
    reset_noise: the most that is added to each velocity, hinge and slide at the start.
  """

  default_time_limit = 1000
  logged_names = (UNSTABLE,)
  nan_reward_means = f"{INSTABILITY} One of MJXTask's functions may also be giving NaN."

  path: str
  reward_fn: Callable[..., Any]
  observation_fn: Callable[..., Any] | None = None
  termination_fn: Callable[..., Any] | None = None
  cost_fn: Callable[..., Any] | None = None
  reset_fn: Callable[..., Any] | None = None
  frame_skip: Count | None = None
  keyframe: str | None = None
  reset_noise: NonNegative = 0.01
  physics: Physics = dataclasses.field(default_factory=Physics)
  _simulator: Simulator = dataclasses.field(init=False)
  _renderer: Renderer = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    for name, arguments in _ARGUMENTS.items():
      if function := vars(self)[name]:
        _check_signature(name, function, arguments)
    simulator = Simulator(*mjcf.load(mjcf.find_file(self.path, self.reward_fn)))
    keyframes = names_of(simulator.model.key, simulator.model.nkey)
    if self.keyframe is not None and self.keyframe not in keyframes:
      raise UsageError(
        f'MJXTask.keyframe is {self.keyframe!r}, but {self.path} has '
        f'{", ".join(map(repr, keyframes)) or "none with a name"}.'
      )
    object.__setattr__(self, '_simulator', simulator)
    object.__setattr__(self, '_renderer', Renderer(simulator.model, self.physics))

  def observation_spec(self) -> Tree:
    observation = self._timestep_spec.observation
    return jax.tree.map(lambda x: specs.Array(x.shape, x.dtype), observation)

  def action_spec(self) -> specs.BoundedArray:
    model = self._simulator.model
    is_limited = model.actuator_ctrllimited.astype(bool)[:, None]
    low, high = np.where(is_limited, model.actuator_ctrlrange, [-np.inf, np.inf]).T
    return specs.BoundedArray(low.shape, np.float32, low, high)

  def cost_spec(self) -> Tree:
    return costs.spec_of(self._timestep_spec.cost) if self.cost_fn else None

  def reset(self, key: Key) -> tuple[jax.Array, TimeStep]:
    simulator, (noise_key, own_key) = self._simulator, jax.random.split(key)
    state = simulator.first_state(self.keyframe, self.reset_noise, noise_key)
    if self.reset_fn:
      data = self._call('reset_fn', simulator.forward(state), own_key)
      if not isinstance(data, import_extra('mujoco.mjx', 'mjx').Data):
        raise UsageError(
          'MJXTask.reset_fn must return the data, as in data.replace(qpos=…), but '
          f'returns {type(data).__name__}.'
        )
      state = simulator.state_of(data)
    return state, self._first_timestep(simulator.forward(state))

  def step(
    self, state: jax.Array, action: jax.Array, key: Key
  ) -> tuple[jax.Array, TimeStep]:
    simulator, action = self._simulator, jnp.asarray(action, jnp.float32)
    usual = max(1, round(_USUAL_PERIOD / simulator.model.opt.timestep))
    next_state = simulator.advance(state, action, self.frame_skip or usual)
    data, next_data = simulator.forward(state), simulator.forward(next_state)
    step = data, action, next_data
    timestep = transition(
      self._scalars('reward_fn', *step),
      self._observe(next_data),
      cost=self._scalars('cost_fn', *step),
      terminated=self._scalars('termination_fn', next_data) != 0,
    )
    return self.physics.guard(
      (state, self._first_timestep(data)),
      (next_state, timestep._replace(info=mjcf.read_data(next_data))),
      next_data.qvel,
    )

  def render(self, state: jax.Array) -> np.ndarray:
    return self._renderer.draw(self._simulator.pose(state))

  @functools.cached_property
  def _timestep_spec(self) -> TimeStep:
    def first_step(key: Key) -> TimeStep:
      action = jnp.zeros(self._simulator.model.nu)
      return self.step(self.reset(key)[0], action, key)[1]

    return jax.eval_shape(first_step, jax.eval_shape(jax.random.key, 0))

  def _first_timestep(self, data: Any) -> TimeStep:
    return restart(self._observe(data))._replace(info=mjcf.read_data(data))

  def _observe(self, data: Any) -> Tree:
    if not self.observation_fn:
      return jnp.concatenate([data.qpos, data.qvel, data.act, data.mocap_pos.ravel()])
    observation = self._call('observation_fn', data)
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), observation)

  def _scalars(self, name: str, *arguments: Any) -> Any:
    """What that function returns, or 0 if there is none. Only a cost may be several."""
    if not vars(self)[name]:
      return 0.0
    result = self._call(name, *arguments)
    for each in costs.by_suffix(result).values() if name == 'cost_fn' else [result]:
      if not isinstance(each, _NUMBERS) or jnp.shape(each):
        found = jax.tree.map(lambda x: f'shape {jnp.shape(x)}', each)
        raise UsageError(f'MJXTask.{name} must return a scalar, but returns {found}.')
    return result

  def _call(self, name: str, *arguments: Any) -> Any:
    with explain_tracing(f'MJXTask.{name}'):
      return vars(self)[name](self._simulator.model, *arguments)


def _check_signature(
  name: str, function: Callable[..., Any], arguments: tuple[str, ...]
) -> None:
  try:
    inspect.signature(function).bind_partial(*arguments)
  except TypeError:
    raise UsageError(
      f'MJXTask.{name} must take ({", ".join(arguments)}), but takes '
      f'{inspect.signature(function)}.'
    ) from None
