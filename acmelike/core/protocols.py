"""The contracts between components.

A component is immutable, and its methods are pure functions of a state pytree, so
that it can be compiled, batched and checkpointed. The exception is what lives
outside XLA: a `HostEnvironment`'s simulators, and the source that steps them.
Implement a protocol by having its methods; there is nothing to inherit.
"""

import pathlib
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
from dm_env import specs

from acmelike.core.metrics import Metrics
from acmelike.core.types import Items, Key, Sample, Step, TimeStep, Tree


class _HasSpecs(Protocol):
  def observation_spec(self) -> Tree:
    """dm_env specs, nested in dictionaries and tuples."""

  def action_spec(self) -> specs.BoundedArray:
    """Integers for discrete actions, floats for continuous ones."""

  def cost_spec(self) -> specs.Array | None:
    """A scalar spec, or None where the task has no costs."""


@runtime_checkable
class Environment(_HasSpecs, Protocol):
  """One copy of a task, in pure JAX. The caller batches it and resets it.

  It may also have `render(state)`, which takes a state of NumPy arrays and returns
  a uint8 image [H, W, 3]; `default_time_limit`, which `make_environment` applies;
  `episode_steps`, if updates must fall evenly within episodes of that length; and
  `state_at(observation)`, a state with that observation, to judge synthetic steps by.
  """

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    """Returns the state and first time step of a new episode."""

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    """Returns the next state and time step."""


@runtime_checkable
class LevelFamily(Environment, Protocol):
  """An environment that can also draw other levels, all with its specs.

  It may also have `render_level(level)`, which is like `render`, and
  `held_out_levels(count)`: levels [count, ...] that `draw_level` never gives.
  """

  @property
  def max_episode_steps(self) -> int:
    """No episode of any level is longer."""

  @property
  def has_exact_returns(self) -> bool:
    """Whether what `at_level` returns has `exact_return(policy)`.

    That is the mean return of a function from observations [S, ...] to the chances of
    the actions [S, A]; or with None, the highest that any behaviour reaches.
    """

  def draw_level(self, key: Key) -> Tree:
    """Arrays, of the same shapes for every level."""

  def at_level(self, level: Tree) -> Any:
    """The `Environment` of one level, whose arrays may be traced."""


class Simulators(Protocol):
  """Running copies of a host environment. Arrays are NumPy's, [num_envs, ...]."""

  def reset(self) -> Tree:
    """Starts a new episode in every copy, and returns the first observations."""

  def step(self, actions: np.ndarray) -> tuple[TimeStep, Tree]:
    """Steps every copy, and resets those whose episode ends.

    Returns:
      The time steps, which hold the true next observations, and the observations
      to act on next, which differ from those only where an episode ended. Later
      calls overwrite neither.
    """

  def render(self) -> np.ndarray:
    """The first copy as a uint8 image [H, W, 3]."""

  def close(self) -> None:
    """Ends the copies and their workers. May be called more than once."""


@runtime_checkable
class HostEnvironment(_HasSpecs, Protocol):
  """A recipe for simulators that run outside XLA and keep their own state.

  To judge synthetic steps by, it may have `successors(observations, actions)`: the next
  observations [B, ...], or None if a simulator cannot be set to an observation.
  """

  def open(self, num_envs: int, seed: int, render: bool = False) -> Simulators:
    """Starts `num_envs` copies, each with its own seed derived from `seed`."""


@runtime_checkable
class Actor(Protocol):
  """Turns parameters and one time step into an action. The caller batches it.

  One that looks at the time step's reward has `reads_rewards = True`.
  """

  def initial_memory(self) -> Tree:
    """The memory at the start of an episode."""

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    """The randomness for `batch_shape` decisions: random numbers, or just keys.

    It is apart from `select_action` because one large draw before a rollout is
    much faster than a small one at each step.
    """

  def select_action(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    """Returns an action that the environment accepts, extras, and the new memory.

    Without noise, the action is the policy's mode.
    """


@runtime_checkable
class Adder(Protocol):
  """Turns one environment's stream of steps into items. The caller batches it."""

  @property
  def period(self) -> int:
    """`add` takes a multiple of this many steps."""

  def init(self, step_spec: Step) -> Tree:
    """The state before any step, given one step's shapes and dtypes."""

  def add(self, state: Tree, steps: Step) -> tuple[Tree, Items]:
    """Takes consecutive steps [T, ...]; the number of items depends on T alone."""


@runtime_checkable
class Source(Protocol):
  """Turns parameters into items.

  One that cannot be compiled has `on_host = True` and a `close()` method. One whose
  calls differ in length has `steps_taken(state)`. One with something to show has
  `artifacts(state)`: by file name, arrays by name for an '.npz', and (caption, image)
  pairs for a '.png'. One that is not due at each iteration has `every`, the iterations
  from one call to the next. One that generates from a model has
  `with_model(state, params)`, and `synthetic_steps(state)`: its latest few, [B, ...].

  One that can be split among devices or workers is a dataclass whose `row_count_field`
  names the field that counts its rows: the first axis of its state's leaves. If some
  fields of that state belong to all rows, `shared_fields` names them, and `produce` is
  `play(state, params, key)`, which also returns outcomes [rows, ...] and leaves those
  fields alone, and then `regroup(state, outcomes, key) -> (state, metrics)`.
  """

  @property
  def steps_per_call(self) -> int:
    """The environment steps that one `produce` takes."""

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    """The shapes and dtypes of `produce`'s items and metrics, given those of params."""

  def init(self, key: Key, params: Tree) -> Tree:
    """The first state."""

  def produce(self, state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
    """Returns the new state, items, and metrics."""


@runtime_checkable
class Table(Protocol):
  """Stores items, whatever they mean, and hands out batches.

  One that limits the learner's rate also has `most_batches(item_spec, inserts)`, so
  that schedules can end with the run. One that holds arrays which never change has
  them as `dataset`, and `with_dataset(dataset)` gives a copy that holds others. The
  loop passes them in that way, so they are neither compiled in nor checkpointed.
  One that can be split among devices has `part(count)`: one of that many equal tables.
  An integer `batch_size`, if it has one, helps the loop to choose compiler options.
  """

  def init(self, item_spec: Items | None) -> Tree:
    """The empty table, given the shapes and dtypes of one insert; None if none come."""

  def insert(self, state: Tree, items: Items) -> Tree:
    """Adds the valid items."""

  def can_sample(self, state: Tree) -> jax.Array:
    """Whether a batch is ready."""

  def sample(self, state: Tree, key: Key) -> tuple[Tree, Sample]:
    """Draws a batch. Call it only when one is ready."""

  def update_priorities(
    self, state: Tree, keys: jax.Array, priorities: jax.Array
  ) -> Tree:
    """Sets the priorities of sampled items. Tables without any ignore them."""


@runtime_checkable
class HostTable(Table, Protocol):
  """A table whose items live outside XLA. Only its `init` is pure."""

  def sample_spec(self, state: Tree) -> Sample:
    """The shapes and dtypes of a batch."""

  def check_pace(self, item_spec: Items | None, batches: int, lag: int | None) -> None:
    """Refuses a loop that could wait for ever on this table.

    It takes up to `batches` after each insert. `lag` is None if the loop inserts, and
    otherwise the inserts by which workers may be ahead.
    """

  def open(self, state: Tree, saved: pathlib.Path | None) -> None:
    """Gets ready. To resume, it is given the folder that `save` filled."""

  def save(self, folder: pathlib.Path) -> None:
    """Keeps the items, in an empty folder or elsewhere."""

  def close(self) -> None:
    """Ends whatever it started. May be called more than once."""


@runtime_checkable
class Learner(Protocol):
  """Improves parameters from batches, wherever those come from.

  It may also have `cost_limit`, which reports and plots then show;
  `learning_rate_at(updates)`, the rate after that many steps, which is logged;
  `losses(state, items, key)`, the metrics of held-out items;
  `validated_params(best, latest)`, if validation picks only some of its parameters;
  `with_params(state, params)`, if starting from a policy takes more than a swap;
  `params_spec()`, the shapes of its parameters, if `init` reads files; and `max_lag`,
  the iterations by which actors' parameters may trail its own, if that is not 0.
  """

  def init(self, key: Key) -> Tree:
    """The first state."""

  def params(self, state: Tree) -> Tree:
    """The parameters that actors need, observation statistics included."""

  def step(
    self, state: Tree, sample: Sample, key: Key
  ) -> tuple[Tree, Metrics, jax.Array | None]:
    """One update: returns the new state, metrics, and new priorities or None."""
