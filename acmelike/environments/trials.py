"""The trials of one hidden task as one episode, for RL² (Duan et al. 2016)."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, component
from acmelike.core import Key, LevelFamily, TimeStep, Tree, restart, transition
from acmelike.core.batching import seldom
from acmelike.errors import UsageError


class TrialsState(NamedTuple):
  level: Tree
  inner: Tree
  steps: jax.Array
  trials: jax.Array  # That have ended.
  is_new_trial: jax.Array


@component
class Trials:
  """Draws a level for each episode, and starts it again whenever a trial ends.

  So memory and returns cross trials, and never tasks. The observation is a dictionary:
  the level's own, or that under 'observation', and what is asked for below.

  Attributes:
    family: of levels. See `TaskEvaluator` for held-out ones.
    steps: truncate the episode after this many.
    trials: end it for good after this many.
    show_new_trial: add 'new_trial', which is 1 on each trial's first observation.
    show_progress: add 'progress', the share of `trials` that have ended.
  """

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
    _ = self.family.render  # So that `hasattr` tells the truth.
    return lambda state: self.family.at_level(state.level).render(state.inner)

  def observation_spec(self) -> Tree:
    number = specs.Array((), np.float32)
    return self._beside(self.family.observation_spec(), number, number)

  def action_spec(self) -> specs.BoundedArray:
    return self.family.action_spec()

  def cost_spec(self) -> specs.Array | None:
    return self.family.cost_spec()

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
    inner, observation = (seldom if is_rare else _often)(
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
    )

  def _new_trial(self, level: Tree, key: Key) -> tuple[Tree, Tree]:
    inner, timestep = self.family.at_level(level).reset(key)
    return inner, timestep.observation

  def _observe(self, state: TrialsState, observation: Tree) -> Tree:
    progress = (state.trials / (self.trials or 1)).astype(jnp.float32)
    return self._beside(observation, state.is_new_trial.astype(jnp.float32), progress)

  def _beside(self, observation: Tree, new_trial: Any, progress: Any) -> Tree:
    parts = (
      observation if isinstance(observation, Mapping) else {'observation': observation}
    )
    return {
      **parts,
      **({'new_trial': new_trial} if self.show_new_trial else {}),
      **({'progress': progress} if self.show_progress else {}),
    }


def _often(
  condition: jax.Array, function: Any, arguments: Any, otherwise: Tree
) -> Tree:
  return jax.lax.cond(condition, lambda: function(*arguments), lambda: otherwise)
