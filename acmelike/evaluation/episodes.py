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
from acmelike.core import Actor, EpisodeTotals, HostEnvironment, Key, Tree, costs
from acmelike.core.compiling import compiler_options
from acmelike.datasets.scores import Reference
from acmelike.errors import UsageError, suggest
from acmelike.evaluation import intervals, protocols
from acmelike.evaluation.allowance import USUAL_EPISODES
from acmelike.evaluation.protocols import (
  UNROLL_LENGTH,
  Result,
  Size,
  Subject,
  as_row,
  count_dropped,
  evaluation_key,
  whole,
)
from acmelike.evaluation.safe_policy import limited_values
from acmelike.sources.rollout.rollouts import make_rollout, refuse_strays
from acmelike.utils import interrupts, limits
from acmelike.utils.progress import say

RESET = 2**31 - 1  # Folded into a key, as the number of each later unroll is.
_AGAIN = RESET - 1


@component
class Evaluator:
  """When and how a policy is evaluated. It never changes what training does.

  Attributes:
    episodes: by default `pure_episodes`; or 16 for a host environment, which in
      training gets fewer, or none, where they would take too many steps.
    every: steps between evaluations; updates, offline. By default, a tenth of a phase.
    seed: by default the run's. Every evaluation runs the episodes of this seed.
    sample_actions: draw actions as in training, rather than take the mode.
    max_episode_steps: each parallel environment gets this many steps for each of its
      episodes. What has not ended by then is cut, with a warning.
    variants: other ways to act by the same parameters, run on the same episodes.
      {'n16': {'num_candidates': 16}} changes that field of the actor, and logs
      'eval/n16/return'.
    pure_episodes: the default for an environment in JAX.
  """

  episodes: Count | None = None
  every: Count | None = None
  seed: Index | None = None
  sample_actions: bool = False
  max_episode_steps: Count = 30_000
  variants: Mapping[str, Mapping[str, Any]] | None = None
  pure_episodes: Count = 1000

  def __post_init__(self) -> None:
    episodes = self.episodes or self.pure_episodes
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
    runs_briefly: bool = False,
  ):
    self.on_host = isinstance(environment, HostEnvironment)
    self._most_envs = USUAL_EPISODES if self.on_host else 1000
    usual = USUAL_EPISODES if self.on_host else evaluator.pure_episodes
    self.episodes = evaluator.episodes or usual
    self.steps_taken = 0
    self._evaluator, self._environment, self._actor = evaluator, environment, actor
    self._reference, self._runs_briefly = reference, runs_briefly
    self._program = functools.cache(self._make_program)

  def _make_program(self, num_envs: int, sample_actions: bool) -> tuple[Any, Any, Any]:
    rollout = make_rollout(self._environment, self._actor, num_envs, sample_actions)

    def start(key: Key) -> Tree:
      return rollout.init(jax.random.fold_in(key, RESET))

    def advance(state: Tree, params: Tree, key: Key, number: int) -> Tree:
      key = jax.random.fold_in(key, number)
      state, (steps, _, drops) = rollout.collect(state, params, key, UNROLL_LENGTH)
      totals = steps.episode._replace(dropped=None)
      return state, (totals, steps.last, steps.completes(), drops)

    if self.on_host:
      return rollout, start, advance

    # Compiled whole, which drops all that only training needs.
    def jit(function: Any, runs_briefly: bool) -> Any:
      options = compiler_options(runs_briefly=runs_briefly)
      return jax.jit(function, compiler_options=options)

    return rollout, jit(start, True), jit(advance, self._runs_briefly)

  def play(
    self,
    params: Tree,
    key: Key,
    size: Size | None = None,
    sample_actions: bool | None = None,
  ) -> EpisodeTotals:
    """The totals of each episode, as NumPy arrays [episodes].

    Each parallel environment runs the same number. Taking whichever episodes
    end first would favour short ones. One that a restart drops keeps its place, and is
    marked, so that a test can allow for it.
    """
    episodes, most_steps = size or Size(self.episodes)
    num_envs = min(episodes if self.on_host else self.episodes, self._most_envs)
    if sample_actions is None:
      sample_actions = self._evaluator.sample_actions
    rollout, start, advance = self._program(num_envs, sample_actions)
    quota, finished = math.ceil(episodes / num_envs), np.zeros(num_envs, int)
    state, envs = start(key), np.arange(num_envs)
    leaves, structure = jax.tree.flatten(state.episode)
    totals = np.zeros((len(leaves), quota, num_envs))
    dropped = np.zeros((quota, num_envs), bool)
    most_unrolls = math.ceil(quota * self._evaluator.max_episode_steps / UNROLL_LENGTH)
    try:
      for unroll in range(most_unrolls):
        steps = (unroll + 1) * UNROLL_LENGTH * num_envs
        if most_steps is not None and steps > most_steps:
          totals, dropped = totals[:, : finished.min()], dropped[: finished.min()]
          break
        interrupts.raise_if_stop_requested()
        state, seen = advance(state, params, key, unroll)
        self.steps_taken += UNROLL_LENGTH * num_envs
        episode, last, completes, drops = jax.device_get(seen)
        refuse_strays(self._environment.observation_spec(), state)
        so_far = np.stack(jax.tree.leaves(episode))
        # Totals stand at each episode's end, and at the last step of one under way.
        drops = np.zeros(last.shape, int) if drops is None else drops
        for t in sorted({*np.nonzero(last + drops)[0], UNROLL_LENGTH - 1}):
          for i in np.flatnonzero(drops[t]):
            dropped[finished[i] : finished[i] + drops[t, i], i] = True
          finished += drops[t]
          active = envs[finished < quota]
          totals[:, finished[active], active] = so_far[:, t, active]
          finished += completes[t]
        if finished.min() >= quota:
          break
      else:
        warnings.warn(
          'Evaluation cut episodes that outlasted Evaluator.max_episode_steps. Raise '
          'it, or set make_environment.time_limit.',
          stacklevel=1,
        )
    finally:
      rollout.close()
    found = jax.tree.unflatten(structure, totals.reshape(len(leaves), -1)[:, :episodes])
    dropped = dropped.ravel()[:episodes]
    found = found._replace(dropped=dropped if dropped.any() else None)
    return jax.tree.map(lambda x: x[(found.length > 0) | dropped], found)

  def play_some(
    self, params: Tree, key: Key, size: Size | None, sample_actions: bool | None
  ) -> EpisodeTotals:
    """`play`, again while all episodes are dropped, which the restarts' budget ends."""
    lost: list[EpisodeTotals] = []
    found = self.play(params, key, size, sample_actions)
    while found.dropped is not None and found.dropped.all():
      lost.append(found)
      key = jax.random.fold_in(key, _AGAIN)
      found = self.play(params, key, size, sample_actions)
    if not (lost and len(found.length)):
      return found
    if found.dropped is None:
      found = found._replace(dropped=np.zeros(len(found.length), bool))
    return jax.tree.map(lambda *x: np.concatenate(x), *lost, found)

  def summarize(
    self, totals: EpisodeTotals, limits: costs.Limits | None, largest_cost: Tree = 0.0
  ) -> dict[str, float]:
    """The 'eval/...' values of a row of metrics. `largest_cost` is that of any episode
    that the run has evaluated, which the cost's interval allows for."""
    dropped, totals = count_dropped(totals), whole(totals)
    values = {
      'episodes': len(totals.reward),
      **dropped,
      'return': totals.reward.mean(),
      'return_std': totals.reward.std(),
      'length': totals.length.mean(),
      **{f'info/{name}': x.mean() for name, x in (totals.logged or {}).items()},
    }
    if self._reference:
      values['score'] = self._reference.score(values['return'])
      values['score_scale'] = self._reference.scale
    if self._environment.cost_spec() is None:
      return as_row(values)
    for suffix, own in costs.by_suffix(totals.cost).items():
      found = {'cost': own.mean()}
      if len(own) > 1 and np.isfinite(own).all():
        largest = costs.by_suffix(largest_cost).get(suffix, 0.0)
        found['cost_low'], found['cost_high'] = intervals.interval(own, largest)
      if limits:
        limit = costs.by_suffix(limits.values)[suffix]
        found['share_over_limit'] = np.mean(own > limit)
        found[limits.statistic] = limited_values(own, limit, limits).mean()
      values |= {name + suffix: x for name, x in found.items()}
    return as_row(values)


class EpisodeEvaluation:
  """Every evaluation, and every variant of the actor, runs the same episodes."""

  def __init__(self, evaluator: Evaluator, subject: Subject):
    def runner(actor: Actor) -> EpisodeRunner:
      return EpisodeRunner(evaluator, subject.environment, actor, subject.reference)

    self._key = evaluation_key(evaluator.seed, subject.seed)
    self._runner, self._limits = runner(subject.actor), subject.limits
    variants = evaluator.actors_of_variants(subject.actor)
    self._variants = {name: runner(actor) for name, actor in variants.items()}
    self.play = self._runner.play
    self.is_rationed = self._runner.on_host and not evaluator.episodes

  def steps_taken(self) -> int:
    return sum(x.steps_taken for x in (self._runner, *self._variants.values()))

  def run(self, params: Tree, largest_cost: Tree = 0.0) -> Result:
    return self.run_on(params, largest_cost, None, None)

  def run_on(
    self,
    params: Tree,
    largest_cost: Tree,
    size: Size | None,
    sample_actions: bool | None,
  ) -> Result:
    episodes = self._runner.play_some(params, self._key, size, sample_actions)
    if not len(episodes.reward):
      return Result({})
    values = self._runner.summarize(episodes, self._limits, largest_cost)
    for name, runner in self._variants.items():
      size = Size(len(episodes.reward))
      own = runner.play_some(params, self._key, size, sample_actions)
      values |= as_variant(name, runner.summarize(own, None))
    return Result(values, episodes)


def as_variant(name: str, values: Mapping[str, float]) -> dict[str, float]:
  """'eval/return' as 'eval/<name>/return', and so on."""
  return {
    metric.replace('/', f'/{name}/', 1): x
    for metric, x in values.items()
    if metric not in ('eval/episodes', 'eval/score_scale')
  }


class _OfflineEvaluation:
  def __init__(self, evaluator: Evaluator, subject: Subject):
    if evaluator.actors_of_variants(subject.actor):
      say('Evaluator.variants are not evaluated, since there is no environment.')
    self._subject, self._sample_actions = subject, evaluator.sample_actions
    self._key = evaluation_key(evaluator.seed, subject.seed)

  def run(self, params: Tree, largest_cost: Tree = 0.0) -> Result:
    if (estimate := self._subject.estimate) is None:
      return Result({})
    say("Estimating the policy's value from the data, by fitted Q evaluation.")
    values = estimate(self._subject.actor, params, self._key, self._sample_actions)
    return Result(values)
