"""A family whose levels come from families with different states and actions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Index, Positive, component
from acmelike.core import (
  ACTION_MASK,
  Key,
  LevelFamily,
  TimeStep,
  Tree,
  find,
  zeros_like_spec,
)
from acmelike.core.abilities import RendersLevels
from acmelike.environments import drawing
from acmelike.environments.levels import Family
from acmelike.environments.wrappers import InnerSpecs
from acmelike.errors import UsageError
from acmelike.networks.observations import to_table_rows


class MixedLevel(NamedTuple):
  family: Any  # The one whose level counts.
  levels: tuple[Tree, ...]  # One of each, so that all levels have one shape.


@component
class LevelMixture(Family):
  """Draws each level from one of several families with discrete states and actions.

  The observation is the number of the level's `state`, and an action mask that forbids
  the actions which its family lacks.

  Attributes:
    families: whose observations are bounded integers, with no masks of their own.
    weights: how often each is drawn, in proportion. By default, equally.
    seed: picks the level when it is used as an ordinary environment.
  """

  families: Sequence[LevelFamily]
  weights: Sequence[Positive] | None = None
  seed: Index = 0

  def __post_init__(self) -> None:
    if not self.families or len(self.weights or self.families) != len(self.families):
      raise UsageError('LevelMixture needs at least one family, and a weight for each.')
    for family in self.families:
      observations = family.observation_spec()
      leaves = jax.tree.leaves((observations, family.action_spec()))
      is_masked = isinstance(observations, dict) and ACTION_MASK in observations
      if is_masked or family.cost_spec() or any(x.dtype.kind != 'i' for x in leaves):
        raise UsageError(
          'LevelMixture takes families whose observations and actions are integers, '
          f'with no action mask or cost. This {type(family).__name__} is not one.'
        )

  @property
  def max_episode_steps(self) -> int:
    return max(family.max_episode_steps for family in self.families)

  @property
  def has_exact_returns(self) -> bool:
    return all(family.has_exact_returns for family in self.families)

  @functools.cached_property
  def num_actions(self) -> np.ndarray:
    """Of each family."""
    return np.array([x.action_spec().maximum + 1 for x in self.families], np.int32)

  def observation_spec(self) -> Tree:
    def count(spec: Tree) -> int:
      return jax.eval_shape(
        lambda: to_table_rows(spec, zeros_like_spec(spec, (1,)))
      ).count

    states = max(count(family.observation_spec()) for family in self.families)
    mask = specs.Array((self.num_actions.max(),), bool)
    return {'state': specs.DiscreteArray(states), ACTION_MASK: mask}

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(self.num_actions.max())

  def draw_level(self, key: Key) -> MixedLevel:
    choice_key, key = jax.random.split(key)
    weights = np.array(self.weights or [1] * len(self.families), np.float32)
    family = jax.random.categorical(choice_key, np.log(weights)).astype(jnp.int32)
    return MixedLevel(family, tuple(each.draw_level(key) for each in self.families))

  def at_level(self, level: MixedLevel) -> '_Mixed':
    return _Mixed(self, level)

  def render_level(self, level: MixedLevel) -> np.ndarray:
    if family := find(RendersLevels, self.families[int(level.family)]):
      return family.render_level(level.levels[int(level.family)])
    return drawing.Canvas(1).image()


@dataclasses.dataclass(frozen=True, eq=False)
class _Mixed(InnerSpecs):
  """Steps a level of every family, as `switch` would under `vmap`, and shows one."""

  mixture: LevelMixture
  level: MixedLevel

  @property
  def _each(self) -> list[Any]:
    pairs = zip(self.mixture.families, self.level.levels, strict=True)
    return [family.at_level(level) for family, level in pairs]

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return self._chosen([each.reset(key) for each in self._each])

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    return self._chosen(
      [
        each.step(own, jnp.minimum(action, count - 1), key)
        for each, own, count in zip(
          self._each, state, self.mixture.num_actions, strict=True
        )
      ]
    )

  def exact_return(self, policy: Callable[[Tree], jax.Array] | None) -> jax.Array:
    def own_policy(i: int, observations: Tree) -> jax.Array:
      assert policy
      allowed = policy(self._observe(i, observations))[:, : self.mixture.num_actions[i]]
      return allowed / allowed.sum(axis=1, keepdims=True)

    returns = [
      each.exact_return(policy and functools.partial(own_policy, i))
      for i, each in enumerate(self._each)
    ]
    return jnp.stack(returns)[self.level.family]

  def _observe(self, i: int, observations: Tree) -> Tree:
    """Of family i's observations [S, ...]."""
    rows = to_table_rows(self.mixture.families[i].observation_spec(), observations).rows
    mask = np.arange(self.mixture.num_actions.max()) < self.mixture.num_actions[i]
    return {'state': rows, ACTION_MASK: jnp.broadcast_to(mask, (len(rows), len(mask)))}

  def _chosen(self, results: list[tuple[Tree, TimeStep]]) -> tuple[Tree, TimeStep]:
    def shown(i: int, timestep: TimeStep) -> TimeStep:
      batch = self._observe(i, jax.tree.map(lambda x: x[None], timestep.observation))
      observation = jax.tree.map(lambda x: x[0], batch)
      return timestep._replace(observation=observation, info=None)

    states, timesteps = zip(*results, strict=True)
    select = functools.partial(jax.lax.select_n, jnp.int32(self.level.family))
    return states, jax.tree.map(select, *map(shown, range(len(states)), timesteps))
