"""Evaluates an agent with memory by its trials on tasks that it has not trained on."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.actors import RandomActor
from acmelike.components import Count, component
from acmelike.core import Actor, Key, Tree, find, make_environment_spec
from acmelike.core.abilities import HoldsOutLevels
from acmelike.core.compiling import compiler_options
from acmelike.core.trees import batch_where
from acmelike.errors import UsageError
from acmelike.evaluation.episodes import Evaluator
from acmelike.evaluation.protocols import Result, Subject, as_row, evaluation_key
from acmelike.utils import interrupts, limits

_CHUNK_SIZE = 1024  # Tasks.


@component
class TaskEvaluator(Evaluator):
  """Each episode is some trials of one task. Every evaluation has the same tasks.

  They are the family's `held_out_levels(count)`, or else fresh draws. Each is
  also run with the memory wiped before every trial, and by a random policy.

  Attributes:
    episodes: the tasks; by default 1,000.
    trials: of each. By default `Trials.trials`, or else 10.
  """

  sample_actions: bool = True
  trials: Count | None = None

  def __post_init__(self) -> None:
    if self.variants or self.max_episode_steps != Evaluator.max_episode_steps:
      raise UsageError('A TaskEvaluator takes no variants and no max_episode_steps.')

  def prepare(self, subject: Subject) -> 'TaskEvaluation':
    return TaskEvaluation(self, subject.environment, subject.actor, subject.seed)


@runtime_checkable
class _HasTrials(Protocol):
  def for_evaluation(self, trials: int | None) -> Any: ...


class TaskEvaluation:
  def __init__(
    self, evaluator: TaskEvaluator, environment: Any, actor: Actor, run_seed: int
  ):
    if not isinstance(environment, _HasTrials):
      raise UsageError('A TaskEvaluator needs Phase.environment = @Trials.')
    self._trials = environment.for_evaluation(evaluator.trials)
    if self._trials.cost_spec() is not None:
      warnings.warn('A TaskEvaluator does not measure costs.', stacklevel=1)
    trials = self._trials.trials
    count = evaluator.episodes or 1000
    setting = f'TaskEvaluator.episodes = {count:,}, with {trials:,} trials each,'
    limits.require_room(count * (24 + 20 * trials), setting)
    self._count, self._key = count, evaluation_key(evaluator.seed, run_seed)
    self._by_actor = self._compile(actor, evaluator.sample_actions)

  def run(self, params: Tree, largest_cost: Tree = 0.0) -> Result:
    returns, lengths = self._roll_out(self._by_actor, params, wipe=False)
    wiped, _ = self._roll_out(self._by_actor, params, wipe=True)
    totals = returns.sum(axis=1)
    values = {
      'episodes': self._count,
      'return': totals.mean(),
      'return_std': totals.std(),
      'return_median': np.median(totals),
      'return_p20': np.percentile(totals, 20),
      'length': lengths.mean(),
      'length_p20': np.percentile(lengths, 20),
      'wiped_return': wiped.sum(axis=1).mean(),
      'random_return': self._random_return,
    }
    for name, each in {'return': returns, 'wiped_return': wiped}.items():
      values |= {f'{name}_trial_{n + 1}': x for n, x in enumerate(each.mean(axis=0))}
    return Result(as_row(values))

  @functools.cached_property
  def _random_return(self) -> float:
    actor = RandomActor(make_environment_spec(self._trials))
    returns, _ = self._roll_out(self._compile(actor, explore=True), (), wipe=False)
    return returns.sum(axis=1).mean()

  @functools.cached_property
  def _levels(self) -> Tree:
    family = self._trials.family
    if held_out := find(HoldsOutLevels, family):
      return held_out.held_out_levels(self._count)
    keys = jax.random.split(jax.random.fold_in(self._key, 0), self._count)
    return jax.jit(jax.vmap(family.draw_level))(keys)

  @property
  def _chunks(self) -> np.ndarray:
    """Task indices [chunks, size]. The last chunk may repeat the last task."""
    num_chunks = -(-self._count // _CHUNK_SIZE)
    numbers = np.arange(num_chunks * -(-self._count // num_chunks))
    return np.minimum(numbers, self._count - 1).reshape(num_chunks, -1)

  def _roll_out(self, compiled: Any, params: Tree, wipe: bool) -> list[np.ndarray]:
    """Returns [tasks, trials] and lengths [tasks]."""
    results = []
    for number, chunk in enumerate(self._chunks):
      interrupts.raise_if_stop_requested()
      levels = jax.tree.map(lambda x, chunk=chunk: np.asarray(x)[chunk], self._levels)
      key = jax.random.fold_in(self._key, 1 + number)
      results.append(jax.device_get(compiled(params, levels, key, wipe)))
    joined = (np.concatenate(x, dtype=float) for x in zip(*results, strict=True))
    return [x[: self._count] for x in joined]

  def _compile(self, actor: Actor, explore: bool) -> Callable[..., Any]:
    environment, size = self._trials, self._chunks.shape[1]
    num_trials: Any = environment.trials

    def roll_out(params: Tree, levels: Tree, key: Key, wipe: jax.Array) -> Tree:
      def step(carry: Tree) -> Tree:
        key, state, timestep, memory, returns, lengths = carry
        key, noise_key, step_key = jax.random.split(key, 3)
        forgets = wipe & state.is_new_trial
        timestep = timestep._replace(reward=jnp.where(forgets, 0, timestep.reward))
        noise = actor.draw_noise(noise_key, (size,)) if explore else None
        action, _, memory = jax.vmap(actor.select_action, (None, 0, 0, 0))(
          params, batch_where(forgets, blank, memory), timestep, noise
        )
        trial = state.trials
        state, timestep = jax.vmap(environment.step)(
          state, action, jax.random.split(step_key, size)
        )
        # Past its last trial, a task adds nothing.
        returns += jax.nn.one_hot(trial, num_trials) * timestep.reward[:, None]
        return key, state, timestep, memory, returns, lengths + (trial < num_trials)

      key, reset_key = jax.random.split(key)
      begun = jax.vmap(environment.begin)(levels, jax.random.split(reset_key, size))
      blank = jax.vmap(actor.initial_memory, axis_size=size)()
      totals = jnp.zeros((size, num_trials)), jnp.zeros(size, jnp.int32)
      first: Any = key, *begun, blank, *totals
      return jax.lax.while_loop(
        lambda x: (x[1].trials < num_trials).any(), step, first
      )[-2:]

    return jax.jit(roll_out, compiler_options=compiler_options())
