"""One level of a grid world (Oh et al. 2020): its steps, and its exact returns.

A level lies in the top left of a square of C cells, numbered row by row. What is
outside the level is wall, and of the n objects some may not exist, so that all levels
of a family have one shape.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Key, TimeStep, Tree, restart, transition
from acmelike.core.random_bits import fast_random
from acmelike.environments.wrappers import InnerSpecs

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])  # Up, down, left, right.
_TIME_SCALE = 0.001


class GridLevel(NamedTuple):
  size: Any
  walls: Any  # [C], bool.
  start: Any
  horizon: Any
  exists: Any  # [n], bool. The rest are [n] too.
  cells: Any
  kinds: Any
  rewards: Any
  end_chances: Any  # The probability that collecting the object ends the episode.
  respawn_chances: Any  # The probability in each step, once it has been collected.


class GridState(NamedTuple):
  cell: Any
  present: Any  # [n], bool.
  object_cells: Any  # [n], or None where they stay in the level's cells.
  time: Any


def take_cells(
  key: Key, free: jax.Array, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Distinct free cells, one for each of `wanted` [n], and the cells that stay free."""

  def take(free: jax.Array, each: Tree) -> tuple[jax.Array, jax.Array]:
    is_wanted, uniform = each
    counts = jnp.cumsum(free)
    rank = jnp.minimum((uniform * counts[-1]).astype(jnp.int32), counts[-1] - 1)
    cell = jnp.sum(counts <= rank, dtype=jnp.int32)
    return jnp.where(is_wanted, free & (jnp.arange(len(free)) != cell), free), cell

  uniforms = jax.random.uniform(key, wanted.shape)
  free, cells = jax.lax.scan(take, free, (wanted, uniforms))
  return cells, free


@dataclasses.dataclass(frozen=True, eq=False)
class Grid(InnerSpecs):
  """The `Environment` of one level. Its horizon is a termination."""

  family: Any
  level: GridLevel  # Its arrays may be traced.
  # None if objects keep their cells. Otherwise they take random free cells at each
  # reset and respawn, and are observed as one plane for each kind.
  num_kinds: int | None

  def reset(self, key: Key) -> tuple[GridState, TimeStep]:
    level = self.level
    present = jnp.array(level.exists)
    state = GridState(jnp.int32(level.start), present, None, jnp.int32(0))
    if self.num_kinds:
      state = state._replace(object_cells=jnp.array(level.cells))
      state = self._scatter(state, state.present, key)
    return state, restart(self._observe(state))

  def step(
    self, state: GridState, action: jax.Array, key: Key
  ) -> tuple[GridState, TimeStep]:
    level = self.level
    cell = self._move(state.cell, action)
    object_cells = state.object_cells if self.num_kinds else level.cells
    collected = state.present & (object_cells == cell)
    # One draw serves both probabilities, since an object is either there or not.
    uniform = fast_random(jax.random.uniform, key, collected.shape, jnp.float32)
    respawned = level.exists & ~state.present & (uniform < level.respawn_chances)
    present = state.present & ~collected | respawned
    state = state._replace(cell=cell, present=present, time=state.time + 1)
    if self.num_kinds:
      state = self._scatter(state, respawned, jax.random.fold_in(key, 1))
    is_fatal = (collected & (uniform < level.end_chances)).any()
    ends = is_fatal | (state.time >= level.horizon)
    reward = jnp.sum(jnp.asarray(level.rewards), where=collected)
    return state, transition(reward, self._observe(state), terminated=ends)

  def exact_return(self, policy: Callable[[Tree], jax.Array] | None) -> jax.Array:
    """By backward induction over (time, cell, objects present). See `LevelFamily`."""
    level = jax.tree.map(jnp.asarray, self.level)
    cells, sets = jnp.arange(len(level.walls)), jnp.arange(2 ** len(level.cells))
    bits = 1 << jnp.arange(len(level.cells))
    holds = (sets[:, None] & bits) > 0  # [sets, n]
    stays_or_returns = jnp.where(holds, 1, level.respawn_chances * level.exists)
    transitions = jnp.where(  # [set before, set after], if nothing is collected.
      holds[None], stays_or_returns[:, None], 1 - stays_or_returns[:, None]
    ).prod(axis=-1)
    lies_on = (level.cells == cells[:, None]) & level.exists  # [C, n]
    collects = (lies_on[:, None] & holds).any(axis=-1)  # [C, sets]
    without_it = sets & ~jnp.sum(lies_on * bits, axis=1, keepdims=True)
    reward = jnp.sum(lies_on * level.rewards, axis=1, keepdims=True)
    goes_on = 1 - jnp.sum(lies_on * level.end_chances, axis=1, keepdims=True)
    reached = self._move(cells[:, None], jnp.arange(len(MOVES)))  # [C, actions]
    if policy:
      cell, objects = (x.ravel() for x in jnp.meshgrid(cells, sets, indexing='ij'))
      probs = policy({'cell': cell, 'objects': objects})
      probs = probs.reshape(len(cells), len(sets), -1).swapaxes(1, 2)

    def step_back(_: Any, values: jax.Array) -> jax.Array:
      after = jnp.take_along_axis(values, without_it, axis=1)
      on_arrival = jnp.where(
        collects, reward + goes_on * (after @ transitions.T), values @ transitions.T
      )
      q = on_arrival[reached]  # [C, actions, sets]
      return jnp.sum(probs * q, axis=1) if policy else q.max(axis=1)

    with jax.default_matmul_precision('highest'):
      values = jax.lax.fori_loop(0, level.horizon, step_back, jnp.zeros(collects.shape))
    return values[level.start, jnp.sum(level.exists * bits)]

  def _move(self, cell: jax.Array, action: jax.Array) -> jax.Array:
    side = math.isqrt(len(self.level.walls))
    move = jnp.asarray(MOVES, jnp.int32)[action]
    row = jnp.clip(cell // side + move[..., 0], 0, side - 1)
    column = jnp.clip(cell % side + move[..., 1], 0, side - 1)
    target = row * side + column
    return jnp.where(jnp.asarray(self.level.walls)[target], cell, target)

  def _scatter(self, state: GridState, chosen: jax.Array, key: Key) -> GridState:
    """Puts the chosen objects [n] on cells that hold nothing else."""
    cells = jnp.arange(len(self.level.walls))
    taken = (state.object_cells == cells[:, None]) & state.present & ~chosen
    free = ~(self.level.walls | taken.any(axis=1) | (cells == state.cell))
    new, _ = take_cells(key, free, chosen)
    return state._replace(object_cells=jnp.where(chosen, new, state.object_cells))

  def _observe(self, state: GridState) -> Tree:
    if not self.num_kinds:
      bits = state.present << jnp.arange(len(state.present))
      return {'cell': state.cell, 'objects': jnp.sum(bits, dtype=jnp.int32)}
    num_cells = len(self.level.walls)
    places = jnp.arange((1 + self.num_kinds) * num_cells)
    object_places = (1 + self.level.kinds) * num_cells + state.object_cells
    planes = ((places[:, None] == object_places) & state.present).any(axis=1)
    planes |= places == state.cell
    return jnp.append(planes, _TIME_SCALE * state.time).astype(jnp.float32)
