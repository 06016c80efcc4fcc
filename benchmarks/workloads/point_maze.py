"""A ball in a maze, and aimless data of it, in the manner of D4RL's Maze2d.

Lengths are in cells. A step here covers about five of Maze2d's.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from scipy.sparse import csgraph

from acmelike import component, core

_PLAN = (
  '#####',
  '#G..#',
  '###.#',
  '#...#',
  '#####',
)
_IS_WALL = np.array([[*row] for row in _PLAN]) == '#'
_CELLS = np.argwhere(~_IS_WALL).astype(np.float32)  # Their centres.
_GOAL = np.argwhere(np.array([[*row] for row in _PLAN]) == 'G')[0]
_EPISODES, _LENGTH = 500, 200  # Of the data.


def _is_in_wall(position: jax.Array) -> jax.Array:
  row, column = jnp.round(position).astype(int).clip(0, len(_PLAN) - 1)
  return jnp.asarray(_IS_WALL)[row, column]


@component
class PointMaze:
  """Actions are forces. Each step within half a cell of the goal pays 1.

  An observation is the position and the velocity. Episodes start in any cell.
  """

  default_time_limit = 60

  def observation_spec(self) -> specs.Array:
    return specs.Array((4,), np.float32)

  def action_spec(self) -> specs.BoundedArray:
    return specs.BoundedArray((2,), np.float32, -1, 1)

  def cost_spec(self) -> None:
    return None

  def state_at(self, observation: jax.Array) -> jax.Array:
    return observation

  def reset(self, key: core.Key) -> tuple[jax.Array, core.TimeStep]:
    cell_key, key = jax.random.split(key)
    offset = jax.random.uniform(key, (2,), minval=-0.25, maxval=0.25)
    state = jnp.append(jax.random.choice(cell_key, _CELLS) + offset, jnp.zeros(2))
    return state, core.restart(state)

  def step(
    self, state: jax.Array, action: jax.Array, key: core.Key
  ) -> tuple[jax.Array, core.TimeStep]:
    position, velocity = state[:2], 0.8 * state[2:] + 0.05 * action
    reward = jnp.float32(jnp.linalg.norm(position - _GOAL) < 0.5)
    for axis in np.eye(2, dtype=np.float32):  # So that the ball slides along a wall.
      velocity *= 1 - axis * _is_in_wall(position + axis * velocity)
      position += axis * velocity
    after = jnp.append(position, velocity)
    return after, core.transition(reward, after)


def _steer(state: jax.Array, target: Any) -> jax.Array:
  """The force toward the next cell on the shortest way to that cell of `_CELLS`."""
  are_neighbours = np.abs(_CELLS[:, None] - _CELLS).sum(axis=2) == 1
  toward = csgraph.shortest_path(are_neighbours, return_predecessors=True)[1]
  np.fill_diagonal(toward, range(len(_CELLS)))
  here = jnp.abs(_CELLS - state[:2]).sum(axis=1).argmin()
  waypoint = jnp.asarray(_CELLS[toward])[target, here]
  return (2 * (waypoint - state[:2]) - 4 * state[2:]).clip(-1, 1)


def aimless_play() -> dict[str, np.ndarray]:
  """Noisy trips from one random cell to another, as arrays under D4RL's names."""
  maze = PointMaze()

  def step(carry: Any, key: core.Key) -> Any:
    (state, target), (noise_key, target_key) = carry, jax.random.split(key)
    has_arrived = jnp.linalg.norm(jnp.asarray(_CELLS)[target] - state[:2]) < 0.3
    another = jax.random.randint(target_key, (), 0, len(_CELLS))
    target = jnp.where(has_arrived | (target < 0), another, target)
    action = jnp.tanh(jax.random.normal(noise_key, (2,)))
    after, timestep = maze.step(state, action, key)
    return (after, target), (state, action, timestep.reward, after)

  def episode(key: core.Key) -> Any:
    keys = jax.random.split(key, _LENGTH + 1)
    return jax.lax.scan(step, (maze.reset(keys[0])[0], -1), keys[1:])[1]

  played = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), _EPISODES))
  names = 'observations', 'actions', 'rewards', 'next_observations'
  return {
    **dict(zip(names, map(np.concatenate, jax.device_get(played)), strict=True)),
    'timeouts': np.arange(1, _EPISODES * _LENGTH + 1) % _LENGTH == 0,
  }


def planner_return(episodes: int = 1000) -> float:
  """The mean return of the data's controller, without noise and bound for the goal."""
  maze, goal = PointMaze(), np.abs(_CELLS - _GOAL).sum(axis=1).argmin()

  def episode(key: core.Key) -> jax.Array:
    def step(state: jax.Array, _: None) -> tuple[jax.Array, Any]:
      after, timestep = maze.step(state, _steer(state, goal), key)
      return after, timestep.reward

    start = maze.reset(key)[0]
    return jax.lax.scan(step, start, length=maze.default_time_limit)[1].sum()

  keys = jax.random.split(jax.random.key(0), episodes)
  return float(jax.jit(jax.vmap(episode))(keys).mean())
