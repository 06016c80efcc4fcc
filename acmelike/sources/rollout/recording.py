"""An actor's episodes, kept as a dataset."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from acmelike.components import Count, check
from acmelike.core import Actor, HostEnvironment, Key, Step, Tree
from acmelike.core.compiling import compiler_options
from acmelike.core.specs import bounds
from acmelike.core.trees import take
from acmelike.datasets.episodes import Episodes
from acmelike.errors import UsageError
from acmelike.sources.rollout.rollouts import make_rollout, refuse_strays
from acmelike.utils import interrupts, limits

_UNROLL_LENGTH = 100
# Every environment runs until the last wanted episode ends. With this many steps
# for each, that waste is small. The count must not depend on the machine.
_STEPS_PER_ENV = 4000
_MOST_HOST_ENVS, _MOST_PURE_ENVS = 16, 64
_BOOKKEEPING_BYTES = 44  # For each step: reward, cost, discount, and where it belongs.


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
  """Rolls out an actor in a pure or host environment. The key decides the result.

  Environments run in parallel, and episodes are kept in the order in which they
  began. Keeping those that end first would favour short ones. Rewards are
  those that the task paid, before any clipping. An episode in which a simulator is
  restarted is left out.

  Args:
    environment: an `Environment` or a `HostEnvironment`.
    actor: takes the actions.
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
  useful = episodes or math.ceil((steps or 0) / _STEPS_PER_ENV)
  num_envs = min(useful, _MOST_HOST_ENVS if on_host else _MOST_PURE_ENVS)
  rollout = make_rollout(environment, actor, num_envs, explore)

  def advance(state: Tree, params: Tree, key: Key, number: int) -> Tree:
    key = jax.random.fold_in(key, number)
    state, taken = rollout.unroll(state, params, key, _UNROLL_LENGTH)
    return state, taken._replace(extras=())

  start: Any = rollout.init
  if not on_host:  # Compiled whole, which drops all that only training needs.
    start = jax.jit(start, compiler_options=compiler_options(runs_once=True))
    advance = jax.jit(advance, compiler_options=compiler_options())

  recorder = _Recorder(num_envs, steps, episodes, max_episode_steps)
  params, state = jax.device_put(params), start(jax.random.fold_in(key, 0))
  with contextlib.closing(rollout):
    for number in itertools.count(1):
      interrupts.raise_if_stop_requested()
      state, taken = advance(state, params, key, number)
      refuse_strays(environment.observation_spec(), state)
      recorder.add(jax.device_get(taken))
      if on_progress:
        on_progress(recorder.progress())
      if recorder.is_full():
        break
  return recorder.to_episodes(environment)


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


class _Piece(NamedTuple):
  """Values that belong to some steps, in any order. Leaves: [N, ...]."""

  episode: np.ndarray
  position: np.ndarray  # In the episode, from 0.
  values: Tree


class _Recorder:
  """Sorts the steps of parallel environments into episodes, numbered as they begin."""

  def __init__(
    self, num_envs: int, steps: int | None, episodes: int | None, max_length: int
  ):
    self._steps, self._episodes, self._max_length = steps, episodes, max_length
    self._playing = np.zeros(num_envs, np.int64)  # Each environment's episode.
    self._lengths = np.zeros(0, np.int64)  # So far, of each episode that has begun.
    self._ended = self._terminated = self._dropped = np.zeros(0, bool)
    self._observations: list[_Piece] = []
    self._outcomes: list[_Piece] = []

  def add(self, taken: Step) -> None:
    """Takes the next steps of every environment, [T, num_envs, ...]."""
    position = (taken.episode.length - 1) % self._max_length
    first = position == 0
    too_long = (position == self._max_length - 1) & ~taken.last
    numbers = len(self._lengths) + np.cumsum(first).reshape(first.shape) - 1
    episode = np.maximum.accumulate(np.where(first, numbers, self._playing))
    self._playing = episode[-1]

    self._lengths, self._ended, self._terminated, self._dropped = (
      np.pad(x, (0, first.sum()))
      for x in (self._lengths, self._ended, self._terminated, self._dropped)
    )
    np.add.at(self._lengths, episode, 1)
    self._ended[episode[taken.completes() | too_long]] = True
    self._terminated[episode[taken.last & (taken.discount == 0)]] = True
    self._dropped = ~self._ended
    self._dropped[self._playing[~taken.last[-1]]] = False
    self._lengths[self._dropped] = 0

    wanted = episode < self._num_wanted()
    if (too_long & wanted).any():
      warnings.warn(
        f'Episodes that outlast {self._max_length:,} steps are recorded in pieces of '
        'that length. To have them begin anew, set make_environment.time_limit.',
        stacklevel=1,
      )

    wanted |= taken.episode.dropped is not None  # A later one may have to fill in.
    self._observations += [
      take(_Piece(episode, position, taken.observation), wanted & first),
      take(_Piece(episode, position + 1, taken.next_observation), wanted),
    ]
    outcome = taken.action, taken.reward, taken.cost, taken.discount
    self._outcomes.append(take(_Piece(episode, position, outcome), wanted))

  def is_full(self) -> bool:
    count = self._num_wanted()
    if count > len(self._lengths):
      return False
    is_over = self._ended | self._dropped
    return bool(is_over[: count if self._episodes else count - 1].all())

  def progress(self) -> int:
    if self._steps is None:
      return int(self._ended[: self._num_wanted()].sum())
    return min(int(self._lengths.sum()), self._steps - (not self.is_full()))

  def to_episodes(self, environment: Any) -> Episodes:
    """Empties the recorder, which must be full."""
    count = self._num_wanted()
    lengths, terminated = self._lengths[:count], self._terminated[:count]
    if self._steps and (excess := lengths.sum() - self._steps):
      lengths[-1] -= excess
      terminated[-1] = False
    actions, rewards, costs, discounts = _in_order(self._outcomes, lengths)
    kept = ~self._dropped[:count]
    observations = _in_order(self._observations, lengths + kept)
    lengths, terminated = lengths[kept], terminated[kept]
    discounts[np.cumsum(lengths)[terminated] - 1] = 1  # `terminated` tells of those.
    spec, action_bounds = environment.action_spec(), None
    is_real = np.issubdtype(spec.dtype, np.floating)
    if is_real:
      actions = actions.reshape(-1, *spec.shape or (1,))
      low, high = (np.broadcast_to(x, actions.shape[1:]) for x in bounds(spec))
      action_bounds = low, high
    return Episodes(
      observations=observations,
      actions=actions.astype(np.float32 if is_real else np.int32, copy=False),
      rewards=rewards.astype(np.float64),
      lengths=lengths,
      terminated=terminated,
      has_final_observation=np.ones(len(lengths), bool),
      costs=None
      if environment.cost_spec() is None
      else jax.tree.map(np.float64, costs),
      discounts=None if (discounts == 1).all() else discounts.astype(np.float64),
      action_bounds=action_bounds,
      origin='the recorded episodes',
      format='recorded episodes',
    )

  def _num_wanted(self) -> int:
    """At most this many episodes are needed. It falls as the earlier ones grow, and
    rises when one is dropped."""
    if self._steps is None:
      return int(np.searchsorted(np.cumsum(~self._dropped), self._episodes or 0)) + 1
    return int(np.searchsorted(np.cumsum(self._lengths), self._steps)) + 1


def _in_order(pieces: list[_Piece], sizes: np.ndarray) -> Tree:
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
