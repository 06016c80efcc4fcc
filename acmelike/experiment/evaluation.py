"""Whole episodes, played apart from training."""

import dataclasses
import functools
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from acmelike import interrupts
from acmelike.components import Count, Index, component, parameter_names
from acmelike.core import Actor, EpisodeTotals, HostEnvironment, Key, Tree
from acmelike.core.compiling import compiler_options
from acmelike.datasets.scores import Reference
from acmelike.errors import UsageError, suggest
from acmelike.experiment import intervals
from acmelike.sources.rollout import make_rollout

# Keys of different purposes come from different streams of the seed.
TRAINING, EVALUATION, CONFIRMATION, VIDEO, ACTING, DATA, VALIDATION = range(7)

RESET = 2**31 - 1  # Folded into a key, as the number of each later unroll is.
_UNROLL_LENGTH = 50  # Steps between looks at whether every episode has ended.


def stream(seed: int, purpose: int) -> Key:
  return jax.random.fold_in(jax.random.key(np.uint32(seed % 2**32)), purpose)


def evaluation_key(own_seed: int | None, run_seed: int) -> Key:
  return stream(run_seed if own_seed is None else own_seed, EVALUATION)


def as_row(values: Mapping[str, Any]) -> dict[str, float]:
  """Scalars of any kind, as the 'eval/...' values of a row of metrics."""
  return {f'eval/{name}': np.asarray(x).item() for name, x in values.items()}


@component
class Evaluator:
  """When and how a policy is evaluated. It never changes what training does.

  Attributes:
    episodes: by default 1,000 for a pure environment, and 16 for a host one.
    every: steps between evaluations; updates, offline. By default, a tenth of a phase.
    seed: by default the run's. Every evaluation plays the episodes of this seed.
    sample_actions: draw actions as in training, rather than take the mode.
    max_episode_steps: each copy of the environment gets this many steps for each of
      its episodes. What has not ended by then is cut, with a warning.
    variants: other ways to act by the same parameters, which play the same episodes.
      {'n16': {'num_candidates': 16}} changes that field of the actor, and logs
      'eval/n16/return'.
  """

  episodes: Count | None = None
  every: Count | None = None
  seed: Index | None = None
  sample_actions: bool = False
  max_episode_steps: Count = 30_000
  variants: Mapping[str, Mapping[str, Any]] | None = None

  def key(self, run_seed: int) -> Key:
    return evaluation_key(self.seed, run_seed)

  def actors_of_variants(self, actor: Any) -> dict[str, Actor]:
    actors = {}
    for name, changes in (self.variants or {}).items():
      if not re.fullmatch(r'\w+', str(name)) or not isinstance(changes, Mapping):
        raise UsageError(
          "Evaluator.variants must be like {'n16': {'num_candidates': 16}}, with "
          f'names of letters, digits and _, but has {name!r}: {changes!r}.'
        )
      fields = parameter_names(type(actor))[1:]
      for field in changes.keys() - set(fields):
        raise UsageError(
          f'Evaluator.variants changes {field!r}, which a {type(actor).__name__} does '
          f'not have.{suggest(str(field), fields)}'
        )
      actors[name] = dataclasses.replace(actor, **changes)
    return actors


class Player:
  """Plays an evaluator's episodes in one environment, with one actor."""

  def __init__(
    self,
    evaluator: Evaluator,
    environment: Any,
    actor: Actor,
    reference: Reference | None = None,
  ):
    on_host = isinstance(environment, HostEnvironment)
    self.episodes = evaluator.episodes or (16 if on_host else 1000)
    self._has_costs = environment.cost_spec() is not None
    self._reference = reference
    self._max_steps = evaluator.max_episode_steps
    num_envs = min(self.episodes, 16 if on_host else 1000)
    rollout = make_rollout(environment, actor, num_envs, evaluator.sample_actions)

    def start(key: Key) -> Tree:
      return rollout.init(jax.random.fold_in(key, RESET))

    def advance(state: Tree, params: Tree, key: Key, number: int) -> Tree:
      key = jax.random.fold_in(key, number)
      state, steps = rollout.unroll(state, params, key, _UNROLL_LENGTH)
      return state, (steps.episode, steps.last)

    self._rollout, self._start, self._advance = rollout, start, advance
    if not on_host:  # Compiled whole, which drops all that only training needs.
      jit = functools.partial(jax.jit, compiler_options=compiler_options())
      self._start, self._advance = jit(start), jit(advance)

  def play(self, params: Tree, key: Key, episodes: int | None = None) -> EpisodeTotals:
    """The totals of each episode, as NumPy arrays [episodes].

    Each copy of the environment plays the same number. Taking whichever episodes
    end first would favour short ones.
    """
    episodes = episodes or self.episodes
    num_envs = self._rollout.num_envs
    quota = math.ceil(episodes / num_envs)
    totals = np.zeros((3, quota, num_envs))
    played = np.zeros(num_envs, int)
    state = self._start(key)
    try:
      for unroll in range(math.ceil(quota * self._max_steps / _UNROLL_LENGTH)):
        interrupts.raise_if_stop_requested()
        state, seen = self._advance(state, params, key, unroll)
        episode, last = jax.device_get(seen)
        so_far = np.stack(episode)
        for t in range(_UNROLL_LENGTH):
          (playing,) = np.nonzero(played < quota)
          totals[:, played[playing], playing] = so_far[:, t, playing]
          played += last[t]
        if played.min() >= quota:
          break
      else:
        warnings.warn(
          'Evaluation cut episodes that outlasted Evaluator.max_episode_steps. Raise '
          'it, or set make_environment.time_limit.',
          stacklevel=1,
        )
    finally:
      self._rollout.close()
    totals = totals.reshape(3, -1)[:, :episodes]
    return EpisodeTotals(*totals[:, totals[2] > 0])

  def summarize(
    self, totals: EpisodeTotals, cost_limit: float | None
  ) -> dict[str, float]:
    """The 'eval/...' values of a row of metrics."""
    values = {
      'episodes': len(totals.reward),
      'return': totals.reward.mean(),
      'return_std': totals.reward.std(),
      'length': totals.length.mean(),
    }
    if self._reference:
      values['score'] = self._reference.score(values['return'])
      values['score_scale'] = self._reference.scale
    if self._has_costs:
      values['cost'] = totals.cost.mean()
      if len(totals.cost) > 1:
        low, values['cost_high'] = intervals.interval(totals.cost)
        values['cost_low'] = max(low, 0) if totals.cost.min() >= 0 else low
      if cost_limit is not None:
        values['share_over_limit'] = np.mean(totals.cost > cost_limit)
    return as_row(values)


def players_of_variants(
  evaluator: Evaluator, environment: Any, actor: Actor, reference: Reference | None
) -> dict[str, Player]:
  return {
    name: Player(evaluator, environment, variant, reference)
    for name, variant in evaluator.actors_of_variants(actor).items()
  }


def play_variants(
  players: Mapping[str, Player], params: Tree, key: Key
) -> dict[str, float]:
  """The 'eval/<variant>/...' values of a row of metrics."""
  return {
    metric.replace('/', f'/{name}/'): value
    for name, player in players.items()
    for metric, value in player.summarize(player.play(params, key), None).items()
    if metric not in ('eval/episodes', 'eval/score_scale')
  }
