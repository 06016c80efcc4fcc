"""An actor at play in copies of an environment, for training and for evaluation.

Pure and host environments differ only in who steps them. Both draw the same noise
from the same key, so one task written both ways gives the same steps.
"""

import abc
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike import interrupts
from acmelike.core import (
  Actor,
  EpisodeTotals,
  HostEnvironment,
  Key,
  Simulators,
  Step,
  TimeStep,
  Tree,
  restart,
  zeros_like_spec,
)
from acmelike.core.keys import drawing
from acmelike.core.trees import select_rows

# In shorter unrolls, moving parameters to `_inline_device` costs more than it saves.
_MIN_INLINE_LENGTH = 16


class _Copies(NamedTuple):
  """Where each copy stands. Leaves: [num_envs, ...]."""

  environment: Tree  # Empty for simulators, which keep their own state.
  timestep: TimeStep  # To act on next.
  memory: Tree


class _Taken(NamedTuple):
  observation: Tree
  action: Any
  extras: Tree
  after: TimeStep


class RolloutState(NamedTuple):
  copies: _Copies
  episode: EpisodeTotals


class Rollout(abc.ABC):
  """Plays `num_envs` copies. Without `explore`, the actor takes the policy's mode."""

  def __init__(self, environment: Any, actor: Actor, num_envs: int, explore: bool):
    self.num_envs = num_envs
    self._environment = environment
    self._actor = actor
    self._explore = explore

  @abc.abstractmethod
  def init(self, key: Key) -> RolloutState:
    """Every copy at the start of an episode."""

  @abc.abstractmethod
  def unroll(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Step]:
    """Takes `length` steps in each copy. The steps' leaves: [length, num_envs, ...]."""

  @abc.abstractmethod
  def render(self, state: RolloutState) -> np.ndarray:
    """A picture of the first copy."""

  @abc.abstractmethod
  def close(self) -> None:
    """Ends whatever runs outside XLA."""

  def step_spec(self, params: Tree) -> Step:
    """The shapes and dtypes of one step of one copy."""

    def blank_step(params: Tree, key: Key) -> Step:
      timestep = restart(zeros_like_spec(self._environment.observation_spec()))
      noise, memory = self._actor.draw_noise(key, ()), self._actor.initial_memory()
      action, extras, _ = self._actor.select_action(params, memory, timestep, noise)
      taken = _Taken(timestep.observation, action, extras, timestep)
      return _as_steps(taken, _no_totals(()))

    return jax.eval_shape(blank_step, params, jax.random.key(0))

  def _initial_memory(self) -> Tree:
    return jax.vmap(self._actor.initial_memory, axis_size=self.num_envs)()

  def _draw(self, key: Key, length: int) -> tuple[Tree, Key]:
    """The actor's noise [length, num_envs, ...], and keys [length, num_envs + 1]."""
    keys = drawing(jax.random.split, key, (length, self.num_envs + 2))
    noise = self._actor.draw_noise(keys[0, 0], (length, self.num_envs))
    return noise if self._explore else None, keys[:, 1:]

  def _act(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree
  ) -> tuple[jax.Array, Tree, Tree]:
    memory = select_rows(timestep.first(), self._initial_memory(), memory)
    select_actions = jax.vmap(self._actor.select_action, in_axes=(None, 0, 0, 0))
    return select_actions(params, memory, timestep, noise)


class PureRollout(Rollout):
  """For an `Environment`. `init` and `unroll` are pure, and compiled."""

  def __init__(self, environment: Any, actor: Actor, num_envs: int, explore: bool):
    super().__init__(environment, actor, num_envs, explore)
    self._reset = jax.jit(self._reset_all)
    self._compiled_unroll = jax.jit(self._unroll, static_argnames='length')

  def _reset_all(self, key: Key) -> tuple[Tree, TimeStep]:
    return jax.vmap(self._environment.reset)(jax.random.split(key, self.num_envs))

  def init(self, key: Key) -> RolloutState:
    environment, timestep = self._reset(key)
    copies = _Copies(environment, timestep, self._initial_memory())
    return RolloutState(copies, _no_totals((self.num_envs,)))

  def unroll(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Step]:
    return self._compiled_unroll(state, params, key, length=length)

  def _unroll(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Step]:
    def step(now: _Copies, randomness: Tree) -> tuple[_Copies, Tree]:
      noise, step_keys, reset_key = randomness
      action, extras, memory = self._act(params, now.memory, now.timestep, noise)
      environment, after = jax.vmap(self._environment.step)(
        now.environment, action, step_keys
      )
      # Most steps end no episode, and then need not pay for a reset.
      environment, timestep = jax.lax.cond(
        after.last().any(),
        lambda: select_rows(after.last(), self._reset(reset_key), (environment, after)),
        lambda: (environment, after),
      )
      taken = _Taken(now.timestep.observation, action, extras, after)
      return _Copies(environment, timestep, memory), taken

    noise, keys = self._draw(key, length)
    copies, taken = jax.lax.scan(step, state.copies, (noise, keys[:, 1:], keys[:, 0]))
    episode, totals = _running_totals(state.episode, taken.after)
    return RolloutState(copies, episode), _as_steps(taken, totals)

  def render(self, state: RolloutState) -> np.ndarray:
    first = jax.tree.map(lambda x: x[0], jax.device_get(state.copies.environment))
    return self._environment.render(first)

  def close(self) -> None:
    pass


class HostRollout(Rollout):
  """For a `HostEnvironment`. Python steps the simulators; the actor is compiled.

  The simulators start at the first `unroll` after construction or `close`, seeded
  from its key. All episodes then begin anew, whatever the state says.
  """

  def __init__(
    self, environment: Any, actor: Actor, num_envs: int, explore: bool, render: bool
  ):
    super().__init__(environment, actor, num_envs, explore)
    self._render = render
    self._simulators: Simulators | None = None
    self._compiled_start = jax.jit(self._start)
    self._compiled_draw = jax.jit(self._draw, static_argnames='length')
    self._compiled_act = jax.jit(self._restart_and_act)

  def _start(self, observations: Tree) -> RolloutState:
    copies = _Copies((), jax.vmap(restart)(observations), self._initial_memory())
    return RolloutState(copies, _no_totals((self.num_envs,)))

  def _restart_and_act(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree
  ) -> tuple[jax.Array, Tree, Tree]:
    """A last time step holds the next episode's observation, and is made its first.

    That is done here, where it costs nothing unless the actor reads the other fields.
    """
    rest = timestep._replace(observation=())
    first = jax.vmap(restart, axis_size=self.num_envs)(())
    rest = select_rows(rest.last(), first, rest)
    timestep = rest._replace(observation=timestep.observation)
    return self._act(params, memory, timestep, noise)

  def init(self, key: Key) -> RolloutState:
    del key
    spec = self._environment.observation_spec()
    return self._start(zeros_like_spec(spec, (self.num_envs,)))

  def unroll(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Step]:
    noise, keys = self._compiled_draw(key, length=length)
    if self._simulators is None:
      seed = int(np.asarray(jax.random.key_data(keys)).flat[-1]) >> 1
      self._simulators = self._environment.open(self.num_envs, seed, self._render)
      state = self._compiled_start(self._simulators.reset())
    noise, timestep = jax.device_get((noise, state.copies.timestep))
    memory = state.copies.memory
    if length >= _MIN_INLINE_LENGTH and (device := _inline_device()):
      params, memory = jax.device_put(jax.device_get((params, memory)), device)
    # Sliced ahead: between steps, with cold caches, Python is several times slower.
    noises = [jax.tree.map(operator.itemgetter(t), noise) for t in range(length)]
    history = []
    for noise in noises:
      interrupts.raise_if_stop_requested()
      action, extras, memory = self._compiled_act(params, memory, timestep, noise)
      action = np.asarray(action)
      after, observation = self._simulators.step(action)
      history.append(_Taken(timestep.observation, action, extras, after))
      timestep = after._replace(observation=observation)
    taken = jax.tree.map(lambda *x: np.stack(x), *history)
    episode, totals = _running_totals(state.episode, taken.after)
    copies = _Copies((), timestep, jax.device_get(memory))
    return RolloutState(copies, episode), _as_steps(taken, totals)

  def render(self, state: RolloutState) -> np.ndarray:
    del state
    assert self._simulators is not None
    return self._simulators.render()

  def close(self) -> None:
    simulators, self._simulators = self._simulators, None
    if simulators is not None:
      simulators.close()


def make_rollout(
  environment: Any, actor: Actor, num_envs: int, explore: bool, render: bool = False
) -> Rollout:
  if isinstance(environment, HostEnvironment):
    return HostRollout(environment, actor, num_envs, explore, render)
  return PureRollout(environment, actor, num_envs, explore)


def _no_totals(shape: tuple[int, ...]) -> EpisodeTotals:
  zeros = jnp.zeros(shape, jnp.float32)
  return EpisodeTotals(reward=zeros, cost=zeros, length=zeros.astype(jnp.int32))


@jax.jit
def _running_totals(
  before: EpisodeTotals, timesteps: TimeStep
) -> tuple[EpisodeTotals, EpisodeTotals]:
  """The totals that carry over [N], and those at each of the time steps [T, N]."""

  def add(totals: EpisodeTotals, timestep: TimeStep) -> tuple[Tree, Tree]:
    totals = EpisodeTotals(
      totals.reward + timestep.reward, totals.cost + timestep.cost, totals.length + 1
    )
    return jax.tree.map(lambda x: jnp.where(timestep.last(), 0, x), totals), totals

  return jax.lax.scan(add, before, timesteps._replace(observation=()))


def _as_steps(taken: _Taken, totals: EpisodeTotals) -> Step:
  return Step(
    observation=taken.observation,
    action=taken.action,
    reward=taken.after.reward,
    cost=taken.after.cost,
    discount=taken.after.discount,
    last=taken.after.last(),
    next_observation=taken.after.observation,
    episode=totals,
    extras=taken.extras,
  )


@functools.cache
def _inline_device() -> Any:
  """A CPU that runs programs in the calling thread, or None if there can be none.

  JAX's own hands each call to another thread, which makes a small actor's half as
  slow again. The switch for that is global, and only read as JAX starts, so this is
  a second client. Arrays pass between the two as NumPy's.
  """
  if jax.default_backend() != 'cpu':
    return None
  try:
    from jaxlib.xla_client import make_cpu_client

    client: Any = make_cpu_client(asynchronous=False)
    return client.devices()[0]
  except (ImportError, TypeError):  # jaxlib does not promise to keep it.
    return None
