"""An actor's episodes, kept as a dataset."""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from acmelike import interrupts
from acmelike.components import Count, check
from acmelike.core import Actor, HostEnvironment, Key, Step, Tree
from acmelike.core.compiling import compiler_options
from acmelike.datasets.episodes import Episodes
from acmelike.errors import UsageError
from acmelike.sources.rollout import make_rollout
from acmelike.storage import limits

_UNROLL_LENGTH = 100
# Every copy plays on until the last episode that is wanted ends. With this many steps
# for each, that waste is small. The count must not depend on the machine.
_STEPS_PER_COPY = 4000
_MOST_HOST_COPIES, _MOST_PURE_COPIES = 16, 64
_BOOKKEEPING_BYTES = 40  # For each step: its reward, its cost, and where it belongs.


def record_episodes(
  environment: Any,
  actor: Actor,
  params: Tree,
  key: Key,
  *,
  steps: int | None = None,
  episodes: int | None = None,
  explore: bool = True,
  max_episode_steps: int = 30_000,
  on_progress: Callable[[int], None] | None = None,
) -> Episodes:
  """Plays an actor in a pure or host environment. One key always gives one result.

  Copies of the environment play side by side, and episodes are kept in the order in
  which they began. Keeping those that end first would favour short ones.

  Args:
    environment: an `Environment` or a `HostEnvironment`.
    actor: what plays.
    params: the actor's.
    key: of the actions and of the environment.
    steps: exactly how many to keep. The last episode is cut to fit, as a truncation;
      all the others are whole.
    episodes: how many to keep, in place of `steps`.
    explore: draw actions, rather than take the policy's mode.
    max_episode_steps: a longer episode is kept in pieces of this length, each a
      truncation, with a warning.
    on_progress: is told now and then how many of the steps, or episodes, are done.
  """
  steps, episodes = check_amount(steps, episodes)
  max_episode_steps = check('max_episode_steps', max_episode_steps, Count)
  _check_memory(environment, steps or episodes or 0)
  on_host = isinstance(environment, HostEnvironment)
  useful = episodes or math.ceil((steps or 0) / _STEPS_PER_COPY)
  num_envs = min(useful, _MOST_HOST_COPIES if on_host else _MOST_PURE_COPIES)
  rollout = make_rollout(environment, actor, num_envs, explore)

  def start(key: Key) -> Tree:
    return rollout.init(jax.random.fold_in(key, 0))

  def advance(state: Tree, params: Tree, key: Key, number: int) -> Tree:
    key = jax.random.fold_in(key, number)
    state, taken = rollout.unroll(state, params, key, _UNROLL_LENGTH)
    return state, taken._replace(extras=())

  if not on_host:  # Compiled whole, which drops all that only training needs.
    start = jax.jit(start, compiler_options=compiler_options(runs_once=True))
    advance = jax.jit(advance, compiler_options=compiler_options())

  tape = _Tape(num_envs, steps, episodes, max_episode_steps)
  params, state = jax.device_put(params), start(key)
  try:
    for number in itertools.count(1):
      interrupts.raise_if_stop_requested()
      state, taken = advance(state, params, key, number)
      tape.add(jax.device_get(taken))
      if on_progress:
        on_progress(tape.progress())
      if tape.is_full():
        break
  finally:
    rollout.close()
  return tape.to_episodes(environment)


def check_amount(steps: Any, episodes: Any) -> tuple[int | None, int | None]:
  """Returns both as whole numbers or None, if just one is given."""
  if (steps is None) == (episodes is None):
    raise UsageError('Give either a number of steps or a number of episodes.')
  return check('steps', steps, Count | None), check('episodes', episodes, Count | None)


def _check_memory(environment: Any, least_steps: int) -> None:
  leaves = jax.tree.leaves((environment.observation_spec(), environment.action_spec()))
  step_bytes = sum(math.prod(x.shape) * min(x.dtype.itemsize, 4) for x in leaves)
  size = least_steps * (step_bytes + _BOOKKEEPING_BYTES)
  limits.require_memory(size, f'A recording of {least_steps:,} steps')


class _Rows(NamedTuple):
  """Values that belong to some steps, in any order. Leaves: [num_rows, ...]."""

  episode: np.ndarray
  position: np.ndarray  # In the episode, from 0.
  values: Tree


class _Tape:
  """Sorts the steps of many copies into episodes, numbered as they begin."""

  def __init__(
    self, num_envs: int, steps: int | None, episodes: int | None, max_length: int
  ):
    self._steps, self._episodes, self._max_length = steps, episodes, max_length
    self._playing = np.zeros(num_envs, np.int64)  # Each copy's episode.
    self._lengths = np.zeros(0, np.int64)  # So far, of each episode that has begun.
    self._ended = self._terminated = np.zeros(0, bool)
    self._observations: list[_Rows] = []
    self._outcomes: list[_Rows] = []

  def add(self, taken: Step) -> None:
    """Takes the next steps of every copy, [T, num_envs, ...]."""
    position = (taken.episode.length - 1) % self._max_length
    first = position == 0
    too_long = (position == self._max_length - 1) & ~taken.last
    numbers = len(self._lengths) + np.cumsum(first).reshape(first.shape) - 1
    episode = np.maximum.accumulate(np.where(first, numbers, self._playing))
    self._playing = episode[-1]

    self._lengths, self._ended, self._terminated = (
      np.pad(x, (0, first.sum()))
      for x in (self._lengths, self._ended, self._terminated)
    )
    np.add.at(self._lengths, episode, 1)
    self._ended[episode[taken.last | too_long]] = True
    self._terminated[episode[taken.last & (taken.discount == 0)]] = True

    wanted = episode < self._num_wanted()
    if (too_long & wanted).any():
      warnings.warn(
        f'Episodes that outlast {self._max_length:,} steps are recorded in pieces of '
        'that length. To have them begin anew, set make_environment.time_limit.',
        stacklevel=1,
      )

    def rows(keep: np.ndarray, position: np.ndarray, values: Tree) -> _Rows:
      return jax.tree.map(lambda x: x[keep], _Rows(episode, position, values))

    self._observations += [
      rows(wanted & first, position, taken.observation),
      rows(wanted, position + 1, taken.next_observation),
    ]
    outcome = taken.action, taken.reward, taken.cost
    self._outcomes.append(rows(wanted, position, outcome))

  def is_full(self) -> bool:
    count = self._num_wanted()
    if count > len(self._lengths):
      return False
    return bool(self._ended[: count if self._episodes else count - 1].all())

  def progress(self) -> int:
    if self._steps is None:
      return int(self._ended[: self._episodes].sum())
    return min(int(self._lengths.sum()), self._steps - (not self.is_full()))

  def to_episodes(self, environment: Any) -> Episodes:
    """Empties the tape, which must be full."""
    count = self._num_wanted()
    lengths, terminated = self._lengths[:count], self._terminated[:count]
    if self._steps and (excess := lengths.sum() - self._steps):
      lengths[-1] -= excess
      terminated[-1] = False
    actions, rewards, costs = _in_order(self._outcomes, lengths)
    spec, bounds = environment.action_spec(), None
    is_real = np.issubdtype(spec.dtype, np.floating)
    if is_real:
      actions = actions.reshape(-1, *spec.shape or (1,))
      low, high = (
        np.broadcast_to(getattr(spec, name, unbounded), actions.shape[1:])
        for name, unbounded in (('minimum', -np.inf), ('maximum', np.inf))
      )
      bounds = low, high
    return Episodes(
      observations=_in_order(self._observations, lengths + 1),
      actions=actions.astype(np.float32 if is_real else np.int32, copy=False),
      rewards=rewards.astype(np.float64),
      lengths=lengths,
      terminated=terminated,
      has_final_observation=np.ones(count, bool),
      costs=None if environment.cost_spec() is None else costs.astype(np.float64),
      action_bounds=bounds,
      origin='the recorded episodes',
      format='recorded episodes',
    )

  def _num_wanted(self) -> int:
    """At most this many episodes are needed. It falls as the earlier ones grow."""
    if self._steps is None:
      return self._episodes or 0
    return int(np.searchsorted(np.cumsum(self._lengths), self._steps)) + 1


def _in_order(pieces: list[_Rows], sizes: np.ndarray) -> Tree:
  """The first `sizes[e]` values of each episode `e`. Frees `pieces` as it goes."""
  starts = np.cumsum(sizes) - sizes
  whole = jax.tree.map(
    lambda x: np.empty((sizes.sum(), *x.shape[1:]), x.dtype), pieces[0].values
  )
  while pieces:
    episode, position, values = pieces.pop()
    keep = (episode < len(sizes)) & (position < sizes.take(episode, mode='clip'))
    places = starts[episode[keep]] + position[keep]
    for out, x in zip(jax.tree.leaves(whole), jax.tree.leaves(values), strict=True):
      out[places] = x[keep]
  return whole
