"""Evaluates an update rule by the fresh agents that it trains on held-out levels."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, Index, component, replace_given
from acmelike.core import Key, Learner, Tree, find
from acmelike.core.batching import map_in_chunks
from acmelike.core.compiling import compiler_options
from acmelike.core.trees import all_finite
from acmelike.environments.levels import LEAST_GAIN
from acmelike.errors import UsageError
from acmelike.evaluation import bootstrap
from acmelike.evaluation.protocols import Result, Subject, as_row, evaluation_key
from acmelike.networks import PolicyParams
from acmelike.sources.meta.lifetimes import Lifetimes, Task
from acmelike.utils import limits


@component
class LifetimeEvaluator:
  """When and how a rule is evaluated. Its agents sample their actions.

  Attributes:
    levels: held-out levels, on each of which one agent is trained.
    every: meta-updates between evaluations. By default, a tenth of the run.
    seed: by default the run's. Every evaluation uses the levels of this seed.
    lifetime: the agents' updates. By default, as in training.
    baseline: constructs a learner, given `policy` and `num_updates`, that trains on
      the same levels for as long.
    chunk_size: the agents that are stepped at once.
  """

  sample_actions = True

  levels: Count = 64
  every: Count | None = None
  seed: Index | None = None
  lifetime: Count | None = None
  baseline: Callable[..., Learner] | None = None
  chunk_size: Count = 64

  def __post_init__(self) -> None:
    limits.require_room(48 * self.levels, f'LifetimeEvaluator.levels = {self.levels:,}')

  def with_flags(self, **flags: Any) -> Self:
    if flags['sample_actions'] is not None:
      raise UsageError(
        'To a rule, only --episodes, which counts levels, and --seed apply.'
      )
    return replace_given(self, levels=flags['episodes'], seed=flags['seed'])

  def prepare(self, subject: Subject) -> 'LifetimeEvaluation':
    if not (population := find(_HasLifetimes, subject.source)):
      raise UsageError('A LifetimeEvaluator needs a source that learns a rule.')
    return LifetimeEvaluation(self, population.lifetimes, subject.seed)


class _HasLifetimes(Protocol):
  @property
  def lifetimes(self) -> Lifetimes: ...


class LifetimeEvaluation:
  """Holds an evaluator's levels, and trains agents on them as a source would."""

  def __init__(self, evaluator: LifetimeEvaluator, lifetimes: Lifetimes, run_seed: int):
    if evaluator.lifetime:
      lifetimes = dataclasses.replace(lifetimes, lifetime=evaluator.lifetime)
    self._levels = evaluator.levels
    key = evaluation_key(evaluator.seed, run_seed)
    self._keys = jax.random.split(key, (evaluator.levels, 3))
    compile_ = functools.partial(
      on_each_level, lifetimes, chunk_size=evaluator.chunk_size
    )
    self._by_rule, self._by_baseline = compile_(lifetimes.live_by_rule), None
    if evaluator.baseline:
      learner = lifetimes.make_learner(evaluator.baseline)
      self._by_baseline = compile_(
        lambda _, task, key: lifetimes.live_by_learner(learner, task, key)
      )
      jax.eval_shape(self._by_baseline, (), self._keys)  # So gin sees it in use.

  def run(self, params: Tree, largest_cost: Tree = 0.0) -> Result:
    found = self._by_rule(params, self._keys)
    values = {'levels': self._levels, 'uniform_return': np.mean(found['uniform'])}
    values |= summarize(found)
    if 'score' in values:
      values['score_scale'] = 1
    values |= {f'baseline_{name}': x for name, x in self._baseline.items()}
    return Result(as_row(values))

  @functools.cached_property
  def _baseline(self) -> dict[str, Any]:
    return summarize(self._by_baseline((), self._keys)) if self._by_baseline else {}


def on_each_level(
  lifetimes: Lifetimes, live: Callable[[Tree, Task, Key], PolicyParams], chunk_size: int
) -> Callable[[Tree, Key], dict[str, jax.Array]]:
  """A function from `live`'s first argument, and keys [levels, 3], to the returns."""
  family = lifetimes.family

  def on_level(weights: Tree, keys: Key) -> dict[str, jax.Array]:
    task = lifetimes.draw_task(keys[0])
    policy = live(weights, task, keys[1])
    (final,), uniform = lifetimes.beside_uniform(task.level, [policy], keys[2])
    healthy = all_finite((policy, final))
    found: Tree = {'final': jnp.where(healthy, final, uniform), 'uniform': uniform}
    if family.has_exact_returns:
      found['optimal'] = family.at_level(task.level).exact_return(None)
    return found | {'healthy': healthy}

  def on_all(weights: Tree, keys: Key) -> dict[str, jax.Array]:
    return map_in_chunks(functools.partial(on_level, weights), (keys,), chunk_size)

  return jax.jit(on_all, compiler_options=compiler_options())


def level_scores(found: dict[str, Any]) -> np.ndarray:
  """From 0 for the uniform policy to 1 for the best, of levels where the two differ."""
  found = jax.device_get(found)
  gain = found.get('optimal', found['uniform']) - found['uniform']
  counts = gain > LEAST_GAIN
  return (found['final'] - found['uniform'])[counts] / gain[counts]


def summarize(found: dict[str, Any]) -> dict[str, Any]:
  found = jax.device_get(found)
  values = {
    'return': found['final'].mean(),
    'diverged_agents': np.sum(~found['healthy']),
  }
  if len(scores := level_scores(found)):
    values['score'] = scores.mean()
    if bounds := bootstrap.interval_of_mean(scores):
      values['score_low'], values['score_high'] = bounds
  return values
