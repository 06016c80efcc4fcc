"""Rollouts of an actor in parallel environments, for training and for evaluation.

Pure and host environments differ only in who steps them. Both draw the same noise
from the same key, so one task written both ways gives the same steps.
"""

import abc
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import (
  Actor,
  EpisodeTotals,
  HostEnvironment,
  Key,
  Simulators,
  Step,
  TimeStep,
  Tree,
  costs,
  find,
  inline,
  restart,
  strays,
  zeros_like_spec,
)
from acmelike.core.abilities import Renderable
from acmelike.core.compiling import compiler_options
from acmelike.core.random_bits import fast_random
from acmelike.core.restarts import Restarted, restarts_of
from acmelike.core.traits import EnvironmentTraits
from acmelike.core.trees import batch_where, take
from acmelike.errors import UsageError
from acmelike.utils import interrupts

# In shorter unrolls, placing the parameters on a device costs more than it saves.
_MIN_PLACED_LENGTH = 16
_LAST = int(dm_env.StepType.LAST)


class _Envs(NamedTuple):
  """Where each environment stands. Leaves: [num_envs, ...]."""

  environment: Tree  # Empty for simulators, which keep their own state.
  timestep: TimeStep  # To act on next.
  memory: Tree


class _Interaction(NamedTuple):
  observation: Tree
  action: Any
  extras: Tree
  after: TimeStep


class RolloutState(NamedTuple):
  envs: _Envs
  episode: EpisodeTotals  # Of raw rewards.


class Collected(NamedTuple):
  """The same steps twice. Leaves: [length, num_envs, ...]."""

  raw: Step  # With the rewards that the task paid, to report and to record.
  to_learn: Step  # With those that its wrappers made of them.
  # If simulators may be restarted, the episodes dropped just before each step.
  # `episode.dropped` misses those that had no step here.
  drops: Any = None


def refuse_strays(spec: Tree, state: Tree) -> None:
  """Raises if any rollout within `state` has met an observation outside `spec`."""

  def on_this_host(x: Any) -> np.ndarray:
    return np.concatenate([shard.data for shard in jnp.asarray(x).addressable_shards])

  if not strays.are_possible(spec):
    return
  for leaf in jax.tree.leaves(state, lambda x: isinstance(x, RolloutState)):
    if isinstance(leaf, RolloutState):
      seen = jax.tree.map(on_this_host, leaf.envs.timestep.observation)
      _refuse(strays.find(spec, seen))


def _refuse(stray: strays.Stray | None) -> None:
  if stray:
    raise UsageError(f'The environment returned {stray.words}. Correct the space.')


class Rollout(abc.ABC):
  """Steps `num_envs` environments. Without `explore`, actions are the policy's mode."""

  def __init__(self, environment: Any, actor: Actor, num_envs: int, explore: bool):
    self._environment, self._actor = environment, actor
    self.num_envs, self._explore = num_envs, explore
    self._may_restart = restarts_of(environment).allowed > 0

  @abc.abstractmethod
  def init(self, key: Key) -> RolloutState:
    """Every environment at the start of an episode."""

  @abc.abstractmethod
  def collect(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Collected]:
    """Takes `length` steps in each environment."""

  def unroll(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Step]:
    """`collect`, with the raw steps alone."""
    state, collected = self.collect(state, params, key, length)
    return state, collected.raw

  @abc.abstractmethod
  def render(self, state: RolloutState) -> np.ndarray:
    """A picture of the first environment."""

  @abc.abstractmethod
  def close(self) -> None:
    """Ends whatever runs outside XLA."""

  def step_spec(self, params: Tree) -> Step:
    """The shapes and dtypes of one step of one environment."""

    def blank_step(params: Tree, key: Key) -> Step:
      timestep = self._restart(zeros_like_spec(self._environment.observation_spec()))
      noise, memory = self._actor.draw_noise(key, ()), self._actor.initial_memory()
      action, extras, _ = self._actor.select_action(params, memory, timestep, noise)
      taken = _Interaction(timestep.observation, action, extras, timestep)
      dropped = jnp.bool_(False) if self._may_restart else None
      return _as_steps(taken, self._no_totals(()), dropped)

    return jax.eval_shape(blank_step, params, jax.random.key(0))

  def _restart(self, observation: Tree) -> TimeStep:
    return self._as_first(restart(observation))

  def _as_first(self, timestep: TimeStep) -> TimeStep:
    """With costs in the structure of later steps'."""
    return timestep._replace(cost=costs.zeros(self._environment.cost_spec()))

  def _no_totals(self, shape: tuple[int, ...]) -> EpisodeTotals:
    names = EnvironmentTraits.of(self._environment).logged_names
    return EpisodeTotals(
      reward=jnp.zeros(shape, jnp.float32),
      cost=costs.zeros(self._environment.cost_spec(), shape),
      length=jnp.zeros(shape, jnp.int32),
      logged=costs.zeros(dict.fromkeys(names), shape) or None,
    )

  def _initial_memory(self) -> Tree:
    return jax.vmap(self._actor.initial_memory, axis_size=self.num_envs)()

  def _draw(self, key: Key, length: int) -> tuple[Tree, Key]:
    """The actor's noise [length, num_envs, ...], and keys [length, num_envs + 1]."""
    keys = fast_random(jax.random.split, key, (length, self.num_envs + 2))
    noise = self._actor.draw_noise(keys[0, 0], (length, self.num_envs))
    return noise if self._explore else None, keys[:, 1:]

  def _act(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree
  ) -> tuple[jax.Array, Tree, Tree]:
    memory = batch_where(timestep.first(), self._initial_memory(), memory)
    select_actions = jax.vmap(self._actor.select_action, in_axes=(None, 0, 0, 0))
    return select_actions(params, memory, timestep, noise)


class PureRollout(Rollout):
  """For an `Environment`. `init` and `collect` are pure, and compiled."""

  def __init__(self, environment: Any, actor: Actor, num_envs: int, explore: bool):
    super().__init__(environment, actor, num_envs, explore)
    self._reset = jax.jit(self._reset_all)
    self._compiled_collect = jax.jit(self._collect, static_argnames='length')

  def _reset_all(self, key: Key) -> tuple[Tree, TimeStep]:
    def reset(key: Key) -> tuple[Tree, TimeStep]:
      environment, timestep = self._environment.reset(key)
      return environment, self._as_first(timestep).for_actor()

    return jax.vmap(reset)(jax.random.split(key, self.num_envs))

  def init(self, key: Key) -> RolloutState:
    environment, timestep = self._reset(key)
    envs = _Envs(environment, timestep, self._initial_memory())
    return RolloutState(envs, self._no_totals((self.num_envs,)))

  def collect(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Collected]:
    return self._compiled_collect(state, params, key, length=length)

  def _collect(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Collected]:
    spec = self._environment.observation_spec()

    def reset_ended(environment: Tree, after: TimeStep, key: Key) -> Tree:
      environment, timestep = batch_where(
        after.last(), self._reset(key), (environment, after)
      )
      # No value follows a termination, so its observation may be anything.
      kept = strays.keep(
        spec, after.observation, timestep.observation, after.discount != 0
      )
      return environment, timestep._replace(observation=kept)

    def step(now: _Envs, randomness: Tree) -> tuple[_Envs, Tree]:
      noise, step_keys, reset_key = randomness
      action, extras, memory = self._act(params, now.memory, now.timestep, noise)
      environment, after = jax.vmap(self._environment.step)(
        now.environment, action, step_keys
      )
      going_on = environment, after.for_actor()
      # Most steps end no episode, and then need not pay for a reset.
      environment, timestep = jax.lax.cond(
        after.last().any(),
        lambda: reset_ended(*going_on, reset_key),
        lambda: going_on,
      )
      kept = strays.keep(spec, now.timestep.observation, timestep.observation)
      timestep = timestep._replace(observation=kept)  # For `refuse_strays`.
      taken = _Interaction(
        now.timestep.observation, action, extras, after._replace(info=None)
      )
      return _Envs(environment, timestep, memory), taken

    noise, keys = self._draw(key, length)
    envs, taken = jax.lax.scan(step, state.envs, (noise, keys[:, 1:], keys[:, 0]))
    episode, raw = _raw_steps(state.episode, taken)
    to_learn = raw._replace(reward=taken.after.reward)
    return RolloutState(envs, episode), Collected(raw, to_learn)

  def render(self, state: RolloutState) -> np.ndarray:
    first = take(jax.device_get(state.envs.environment), 0)
    renderable = find(Renderable, self._environment)
    assert renderable
    return renderable.render(first)

  def close(self) -> None:
    pass


class HostRollout(Rollout):
  """For a `HostEnvironment`. Python steps the simulators; the actor is compiled.

  The simulators start at the first `collect` after construction or `close`, seeded
  from its key. All episodes then begin anew, whatever the state says.

  A step at which a simulator fails is left out. The one before it becomes a truncation,
  and the first step of a new episode takes its place.
  """

  def __init__(
    self, environment: Any, actor: Actor, num_envs: int, explore: bool, render: bool
  ):
    super().__init__(environment, actor, num_envs, explore)
    self._render = render
    self._simulators: Simulators | None = None
    # Of the rewards to learn from. Like the simulators, they end with this process.
    self._totals: EpisodeTotals | None = None
    self._compiled_start = jax.jit(self._start)
    self._compiled_draw = jax.jit(self._draw, static_argnames='length')
    self._compiled_act = jax.jit(
      self._restart_and_act, compiler_options=compiler_options()
    )

  def _start(self, observations: Tree) -> RolloutState:
    envs = _Envs((), jax.vmap(self._restart)(observations), self._initial_memory())
    return RolloutState(envs, self._no_totals((self.num_envs,)))

  def _restart_and_act(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree
  ) -> tuple[jax.Array, Tree, Tree]:
    """A last time step holds the next episode's observation, and is made its first.

    That is done here, where it costs nothing unless the actor reads the other fields.
    """
    rest = timestep._replace(observation=())
    first = jax.vmap(self._restart, axis_size=self.num_envs)(())
    rest = batch_where(rest.last(), first, rest)
    timestep = rest._replace(observation=timestep.observation)
    return self._act(params, memory, timestep, noise)

  def init(self, key: Key) -> RolloutState:
    spec = self._environment.observation_spec()
    return self._start(zeros_like_spec(spec, (self.num_envs,)))

  def collect(
    self, state: RolloutState, params: Tree, key: Key, length: int
  ) -> tuple[RolloutState, Collected]:
    noise, keys = self._compiled_draw(key, length=length)
    if self._simulators is None:
      seed = int(np.asarray(jax.random.key_data(keys)).flat[-1]) >> 1
      self._simulators = self._environment.open(self.num_envs, seed, self._render)
      state = self._compiled_start(self._simulators.reset())
      self._totals = None
    noise, timestep = jax.device_get((noise, state.envs.timestep))
    memory = state.envs.memory
    if length >= _MIN_PLACED_LENGTH and (device := inline.device()):
      params, memory = jax.device_put(jax.device_get((params, memory)), device)
    # Sliced ahead: between steps, with cold caches, Python is several times slower.
    noises = [take(noise, t) for t in range(length)]
    history: list[_Interaction] = []
    drops = np.zeros((length, self.num_envs), np.int32)
    while (t := len(history)) < length:
      interrupts.raise_if_stop_requested()
      action, extras, kept = self._compiled_act(params, memory, timestep, noises[t])
      action = np.asarray(action)
      try:
        after, observation = self._simulators.step(action)
      except Restarted as restarted:
        drops[t] += restarted.dropped
        lost = jnp.asarray(restarted.dropped)
        # With the same noise, the action that broke a simulator could come again.
        fresh, _ = self._compiled_draw(
          jax.random.fold_in(key, drops.sum()), length=length
        )
        first = timestep._replace(
          step_type=np.full_like(timestep.step_type, _LAST),
          observation=restarted.observations,
        )
        timestep, noises[t] = jax.device_get(
          batch_where(lost, (first, take(fresh, t)), (timestep, noises[t]))
        )
        continue
      history.append(_Interaction(timestep.observation, action, extras, after))
      timestep = after._replace(observation=observation, withheld=None, logged=None)
      memory = kept
    taken, dropped = jax.tree.map(lambda *x: np.stack(x), *history), None
    if self._may_restart:
      taken, dropped = _cut_before(drops, taken)
      state = state._replace(episode=_cleared(drops[0], state.episode))
      self._totals = _cleared(drops[0], self._totals)
    spec = self._environment.observation_spec()
    _refuse(strays.find(spec, taken.observation))
    _refuse(strays.find(spec, taken.after.observation, taken.after.discount != 0))
    episode, raw = _raw_steps(state.episode, taken, dropped)
    to_learn = raw
    if self._totals or np.any(taken.after.withheld):  # Until then, the two are one.
      self._totals, totals = _running_totals(self._totals or state.episode, taken.after)
      to_learn = _as_steps(taken, totals, dropped)
    envs = _Envs((), timestep, jax.device_get(memory))
    collected = Collected(raw, to_learn, drops if self._may_restart else None)
    return RolloutState(envs, episode), collected

  def render(self, state: RolloutState) -> np.ndarray:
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


def _cut_before(drops: np.ndarray, taken: _Interaction) -> tuple[_Interaction, Any]:
  """Truncates the episodes that were dropped, and says at which steps. All: [T, N]."""
  dropped = (np.pad(drops[1:], [(0, 1), (0, 0)]) > 0) & ~taken.after.last()
  after = taken.after._replace(
    step_type=np.where(dropped, _LAST, taken.after.step_type)
  )
  return taken._replace(after=after), dropped


def _cleared(where: np.ndarray, totals: Tree) -> Tree:
  return (
    jax.tree.map(lambda x: jnp.where(where, 0, x), totals) if where.any() else totals
  )


@jax.jit
def _running_totals(
  before: EpisodeTotals, timesteps: TimeStep
) -> tuple[EpisodeTotals, EpisodeTotals]:
  """The totals that carry over [N], and those at each of the time steps [T, N]."""

  def add(totals: EpisodeTotals, timestep: TimeStep) -> tuple[Tree, Tree]:
    more = EpisodeTotals(timestep.reward, timestep.cost, 1, timestep.logged)
    totals = jax.tree.map(jnp.add, totals, more)
    return jax.tree.map(lambda x: jnp.where(timestep.last(), 0, x), totals), totals

  return jax.lax.scan(add, before, timesteps._replace(observation=()))


def _raw_steps(
  before: EpisodeTotals, taken: _Interaction, dropped: Any = None
) -> tuple[EpisodeTotals, Step]:
  """The totals that carry over, and the steps, with the rewards that the task paid."""
  after = taken.after
  if after.withheld is not None:
    reward = (after.reward + after.withheld).astype(np.float32)
    after = after._replace(reward=reward, withheld=None)
  episode, totals = _running_totals(before, after)
  return episode, _as_steps(taken._replace(after=after), totals, dropped)


def _as_steps(taken: _Interaction, totals: EpisodeTotals, dropped: Any) -> Step:
  return Step(
    observation=taken.observation,
    action=taken.action,
    reward=taken.after.reward,
    cost=taken.after.cost,
    discount=taken.after.discount,
    last=taken.after.last(),
    next_observation=taken.after.observation,
    episode=totals._replace(dropped=dropped),
    extras=taken.extras,
  )
