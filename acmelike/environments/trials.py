"""The trials of one hidden task as one episode, for RL² (Duan et al. 2016)."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, component
from acmelike.core import (
  Key,
  LevelFamily,
  TimeStep,
  Tree,
  Wrapper,
  find,
  restart,
  transition,
)
from acmelike.core.abilities import Renderable
from acmelike.core.batching import sparse_cond
from acmelike.environments.wrappers import InnerSpecs
from acmelike.errors import UsageError


class TrialsState(NamedTuple):
  level: Tree
  inner: Tree
  steps: jax.Array
  trials: jax.Array  # That have ended.
  is_new_trial: jax.Array


@component
class Trials(InnerSpecs, Wrapper):
  """Draws a level for each episode, and starts it again whenever a trial ends.

  So memory and returns cross trials, and never tasks. The observation is a dictionary:
  the level's own, or that under 'observation', and what is asked for below.

  Attributes:
    family: of levels. See `TaskEvaluator` for held-out ones.
    steps: truncate the episode after this many.
    trials: terminate it after this many.
    show_new_trial: add 'new_trial', which is 1 on each trial's first observation.
    show_progress: add 'progress', the fraction of `trials` that have ended.
  """

  state_at = None  # An observation does not tell the level.

  family: Any
  steps: Count | None = None
  trials: Count | None = None
  show_new_trial: bool = True
  show_progress: bool = False

  def __post_init__(self) -> None:
    if not isinstance(self.family, LevelFamily):
      raise UsageError(
        "Trials need a family of tasks, such as ENV='Bandits', 'xland:R1-9x9' or "
        "'grid:tiny', with no time limit, action repeat or cost function added. For "
        f'memory on {type(self.family).__name__}, see gin/ppo_recurrent.gin.'
      )
    if not (self.trials or (self.steps and not self.show_progress)):
      raise UsageError(
        'Bind Trials.steps or Trials.trials. Trials.show_progress needs the second.'
      )
    if self.steps and self.steps < (self.trials or 0):
      raise UsageError(
        f'Trials.steps = {self.steps:,} ends an episode before its {self.trials:,} '
        'trials. In gin/rl2_bandit.gin, PULLS sets both.'
      )
    if self.steps and self.steps < self.family.max_episode_steps:
      warnings.warn(
        f'Trials.steps = {self.steps:,} may end an episode within its first trial, '
        f'which takes up to {self.family.max_episode_steps:,} steps.',
        stacklevel=1,
      )

  @property
  def episode_steps(self) -> int | None:
    return self.steps

  @property
  def render(self) -> Any:
    def render(state: TrialsState) -> np.ndarray:
      return self.family.at_level(state.level).render(state.inner)

    return find(Renderable, self.family) and render

  def for_evaluation(self, trials: int | None) -> 'Trials':
    """With episodes of that many whole trials; by default its own number, or 10."""
    trials = trials or self.trials or 10
    if self.show_progress and trials != self.trials:
      raise UsageError(
        f'With Trials.show_progress, TaskEvaluator.trials must be {self.trials}.'
      )
    return dataclasses.replace(self, steps=None, trials=trials)

  def observation_spec(self) -> Tree:
    number = specs.Array((), np.float32)
    return self._augment(self.family.observation_spec(), number, number)

  def reset(self, key: Key) -> tuple[TrialsState, TimeStep]:
    level_key, key = jax.random.split(key)
    return self.begin(self.family.draw_level(level_key), key)

  def begin(self, level: Tree, key: Key) -> tuple[TrialsState, TimeStep]:
    """`reset`, on a given level."""
    inner, observation = self._new_trial(level, key)
    state = TrialsState(level, inner, jnp.int32(0), jnp.int32(0), jnp.bool(True))
    return state, restart(self._observe(state, observation))

  def step(
    self, state: TrialsState, action: jax.Array, key: Key
  ) -> tuple[TrialsState, TimeStep]:
    step_key, reset_key = jax.random.split(key)
    inner, after = self.family.at_level(state.level).step(state.inner, action, step_key)
    is_rare = self.family.max_episode_steps > 1
    inner, observation = (sparse_cond if is_rare else _plain_cond)(
      after.last(),
      self._new_trial,
      (state.level, reset_key),
      (inner, after.observation),
    )
    steps, trials = state.steps + 1, state.trials + after.last()
    state = TrialsState(state.level, inner, steps, trials, after.last())
    return state, transition(
      after.reward,
      self._observe(state, observation),
      cost=after.cost,
      terminated=trials >= self.trials if self.trials else False,
      truncated=steps >= self.steps if self.steps else False,
      discount=jnp.where(after.last(), 1, after.discount),
    )

  def _new_trial(self, level: Tree, key: Key) -> tuple[Tree, Tree]:
    inner, timestep = self.family.at_level(level).reset(key)
    return inner, timestep.observation

  def _observe(self, state: TrialsState, observation: Tree) -> Tree:
    progress = (state.trials / (self.trials or 1)).astype(jnp.float32)
    return self._augment(observation, state.is_new_trial.astype(jnp.float32), progress)

  def _augment(self, observation: Tree, new_trial: Any, progress: Any) -> Tree:
    if not isinstance(observation, Mapping):
      observation = {'observation': observation}
    return {
      **observation,
      **({'new_trial': new_trial} if self.show_new_trial else {}),
      **({'progress': progress} if self.show_progress else {}),
    }


def _plain_cond(flag: jax.Array, function: Any, args: Any, otherwise: Tree) -> Tree:
  return jax.lax.cond(flag, lambda: function(*args), lambda: otherwise)
