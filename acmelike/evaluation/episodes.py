"""Evaluation on whole episodes, apart from training."""

import dataclasses
import functools
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from acmelike.components import Count, Index, component, parameter_names, replace_given
from acmelike.core import Actor, EpisodeTotals, HostEnvironment, Key, Tree
from acmelike.core.compiling import compiler_options
from acmelike.datasets.scores import Reference
from acmelike.errors import UsageError, suggest
from acmelike.evaluation import intervals, protocols
from acmelike.evaluation.protocols import Result, Subject, as_row, evaluation_key
from acmelike.sources.rollout.rollouts import make_rollout, refuse_strays
from acmelike.utils import interrupts, limits
from acmelike.utils.progress import say

RESET = 2**31 - 1  # Folded into a key, as the number of each later unroll is.
_UNROLL_LENGTH = 50  # Steps between checks that every episode has ended.


@component
class Evaluator:
  """When and how a policy is evaluated. It never changes what training does.

  Attributes:
    episodes: by default 1,000 for a pure environment, and 16 for a host one.
    every: steps between evaluations; updates, offline. By default, a tenth of a phase.
    seed: by default the run's. Every evaluation runs the episodes of this seed.
    sample_actions: draw actions as in training, rather than take the mode.
    max_episode_steps: each parallel environment gets this many steps for each of its
      episodes. What has not ended by then is cut, with a warning.
    variants: other ways to act by the same parameters, run on the same episodes.
      {'n16': {'num_candidates': 16}} changes that field of the actor, and logs
      'eval/n16/return'.
  """

  episodes: Count | None = None
  every: Count | None = None
  seed: Index | None = None
  sample_actions: bool = False
  max_episode_steps: Count = 30_000
  variants: Mapping[str, Mapping[str, Any]] | None = None

  def __post_init__(self) -> None:
    episodes = self.episodes or 0
    limits.require_room(48 * episodes, f'Evaluator.episodes = {episodes:,}')

  def with_flags(self, **flags: Any) -> Self:
    return replace_given(self, **flags)

  def prepare(self, subject: Subject) -> protocols.Evaluation:
    if subject.actor is None:
      raise UsageError(
        'This phase trains no policy for an Evaluator to roll out. Bind another '
        'Experiment.evaluator, such as @LifetimeEvaluator().'
      )
    if subject.environment is None:
      return _OfflineEvaluation(self, subject)
    return EpisodeEvaluation(self, subject)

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


class EpisodeRunner:
  """Rolls out an evaluator's episodes in one environment, with one actor."""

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
    self._observation_spec = environment.observation_spec()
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

    Each parallel environment runs the same number. Taking whichever episodes
    end first would favour short ones.
    """
    episodes = episodes or self.episodes
    num_envs = self._rollout.num_envs
    quota = math.ceil(episodes / num_envs)
    totals = np.zeros((3, quota, num_envs))
    finished = np.zeros(num_envs, int)
    state = self._start(key)
    try:
      for unroll in range(math.ceil(quota * self._max_steps / _UNROLL_LENGTH)):
        interrupts.raise_if_stop_requested()
        state, seen = self._advance(state, params, key, unroll)
        episode, last = jax.device_get(seen)
        refuse_strays(self._observation_spec, state)
        so_far = np.stack(episode)
        for t in range(_UNROLL_LENGTH):
          (active,) = np.nonzero(finished < quota)
          totals[:, finished[active], active] = so_far[:, t, active]
          finished += last[t]
        if finished.min() >= quota:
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
    self, totals: EpisodeTotals, cost_limit: float | None, largest_cost: float = 0.0
  ) -> dict[str, float]:
    """The 'eval/...' values of a row of metrics. `largest_cost` is that of any episode
    that the run has evaluated, which the cost's interval allows for."""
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
      if len(totals.cost) > 1 and np.isfinite(totals.cost).all():
        ends = intervals.interval(totals.cost, largest_cost)
        values['cost_low'], values['cost_high'] = ends
      if cost_limit is not None:
        values['share_over_limit'] = np.mean(totals.cost > cost_limit)
    return as_row(values)


class EpisodeEvaluation:
  """Every evaluation, and every variant of the actor, runs the same episodes."""

  def __init__(self, evaluator: Evaluator, subject: Subject):
    def runner(actor: Actor) -> EpisodeRunner:
      return EpisodeRunner(evaluator, subject.environment, actor, subject.reference)

    self._key = evaluation_key(evaluator.seed, subject.seed)
    self._runner, self._limit = runner(subject.actor), subject.cost_limit
    variants = evaluator.actors_of_variants(subject.actor)
    self._variants = {name: runner(actor) for name, actor in variants.items()}
    self.play = self._runner.play

  def run(self, params: Tree, largest_cost: float = 0.0) -> Result:
    episodes = self.play(params, self._key)
    values = self._runner.summarize(episodes, self._limit, largest_cost)
    for name, runner in self._variants.items():
      for metric, x in runner.summarize(runner.play(params, self._key), None).items():
        if metric not in ('eval/episodes', 'eval/score_scale'):
          values[metric.replace('/', f'/{name}/')] = x
    return Result(values, episodes)


class _OfflineEvaluation:
  def __init__(self, evaluator: Evaluator, subject: Subject):
    if evaluator.actors_of_variants(subject.actor):
      say('Evaluator.variants are not evaluated, since there is no environment.')
    self._subject, self._sample_actions = subject, evaluator.sample_actions
    self._key = evaluation_key(evaluator.seed, subject.seed)

  def run(self, params: Tree, largest_cost: float = 0.0) -> Result:
    if (estimate := self._subject.estimate) is None:
      return Result({})
    say("Estimating the policy's value from the data, by fitted Q evaluation.")
    values = estimate(self._subject.actor, params, self._key, self._sample_actions)
    return Result(values)
