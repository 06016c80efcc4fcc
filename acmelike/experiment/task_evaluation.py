"""Judges an agent with memory by its trials on tasks that it has not trained on."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike import interrupts
from acmelike.actors import RandomActor
from acmelike.components import Count, component
from acmelike.core import Actor, Key, Tree, make_environment_spec
from acmelike.core.compiling import compiler_options
from acmelike.core.trees import select_rows
from acmelike.environments.trials import Trials
from acmelike.errors import UsageError
from acmelike.experiment.evaluation import Evaluator, as_row

_AT_ONCE = 1024  # Tasks.


@component
class TaskEvaluator(Evaluator):
  """Each episode is some trials of one task. Every evaluation has the same tasks.

  They are the family's `held_out_levels(count)`, or else fresh draws. Each is
  also played with the memory wiped before every trial, and by a random policy.

  Attributes:
    episodes: the tasks; by default 1,000.
    trials: of each. By default `Trials.trials`, or else 10.
  """

  sample_actions: bool = True
  trials: Count | None = None

  def __post_init__(self) -> None:
    if self.variants or self.max_episode_steps != Evaluator.max_episode_steps:
      raise UsageError('A TaskEvaluator takes no variants and no max_episode_steps.')


class TaskExaminer:
  """Holds an evaluator's tasks, and plays them."""

  def __init__(
    self, evaluator: TaskEvaluator, environment: Any, actor: Actor, run_seed: int
  ):
    if not isinstance(environment, Trials):
      raise UsageError('A TaskEvaluator needs Phase.environment = @Trials.')
    if environment.cost_spec() is not None:
      warnings.warn('A TaskEvaluator does not measure costs.', stacklevel=1)
    trials = evaluator.trials or environment.trials or 10
    if environment.show_progress and trials != environment.trials:
      raise UsageError(
        f'With Trials.show_progress, TaskEvaluator.trials must be {environment.trials}.'
      )
    self._trials = dataclasses.replace(environment, steps=None, trials=trials)
    self._count, self._explore = evaluator.episodes or 1000, evaluator.sample_actions
    self._key, self._by_actor = evaluator.key(run_seed), self._compile(actor)

  def assess(self, params: Tree) -> dict[str, float]:
    """The 'eval/...' values of a row of metrics."""
    returns, lengths = self._play(self._by_actor, params, wipe=False)
    wiped, _ = self._play(self._by_actor, params, wipe=True)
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
    return as_row(values)

  @functools.cached_property
  def _random_return(self) -> float:
    actor = RandomActor(make_environment_spec(self._trials))
    returns, _ = self._play(self._compile(actor, explore=True), (), wipe=False)
    return returns.sum(axis=1).mean()

  @functools.cached_property
  def _levels(self) -> Tree:
    family = self._trials.family
    if hasattr(family, 'held_out_levels'):
      return family.held_out_levels(self._count)
    keys = jax.random.split(jax.random.fold_in(self._key, 0), self._count)
    return jax.jit(jax.vmap(family.draw_level))(keys)

  @property
  def _chunks(self) -> np.ndarray:
    """Rows of task numbers. The last row may repeat the last task."""
    num_chunks = -(-self._count // _AT_ONCE)
    numbers = np.arange(num_chunks * -(-self._count // num_chunks))
    return np.minimum(numbers, self._count - 1).reshape(num_chunks, -1)

  def _play(self, compiled: Any, params: Tree, wipe: bool) -> tuple[Any, Any]:
    """Returns [tasks, trials] and lengths [tasks]."""
    results = []
    for number, rows in enumerate(self._chunks):
      interrupts.raise_if_stop_requested()
      levels = jax.tree.map(lambda x, rows=rows: np.asarray(x)[rows], self._levels)
      key = jax.random.fold_in(self._key, 1 + number)
      results.append(jax.device_get(compiled(params, levels, key, wipe)))
    return jax.tree.map(
      lambda *x: np.concatenate(x, dtype=float)[: self._count], *results
    )

  def _compile(self, actor: Actor, explore: bool = False) -> Callable[..., Any]:
    environment, size = self._trials, self._chunks.shape[1]
    num_trials: Any = environment.trials

    def play(params: Tree, levels: Tree, key: Key, wipe: jax.Array) -> Tree:
      def step(carry: Tree) -> Tree:
        key, state, timestep, memory, returns, lengths = carry
        key, noise_key, step_key = jax.random.split(key, 3)
        forgets = wipe & state.is_new_trial
        timestep = timestep._replace(reward=jnp.where(forgets, 0, timestep.reward))
        noise = (
          actor.draw_noise(noise_key, (size,)) if explore or self._explore else None
        )
        action, _, memory = jax.vmap(actor.select_action, (None, 0, 0, 0))(
          params, select_rows(forgets, blank, memory), timestep, noise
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
      return jax.lax.while_loop(
        lambda carry: (carry[1].trials < num_trials).any(),
        step,
        (key, *begun, blank, *totals),
      )[-2:]

    return jax.jit(play, compiler_options=compiler_options())
