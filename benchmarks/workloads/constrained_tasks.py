"""Seeded constrained tasks whose optimum is known. Even seeds are for tuning.

Each is a finite MDP behind real observations. A real action interpolates linearly
between knots, so some knot is always optimal, and dynamic programming gives the
Lagrangian dual exactly. By strong duality its minimum is the constrained optimum.
"""

import contextvars
import dataclasses
import functools
from typing import Any, NamedTuple

import gin
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike import core

KNOTS = 21
MEASURING = contextvars.ContextVar('measuring', default=False)


class Tables(NamedTuple):
  """By action dimension D, state S and choice K. A step takes the mean over D."""

  reward: np.ndarray  # [D, S, K]
  cost: np.ndarray  # [D, S, K], from 0 to 1.
  successor: np.ndarray  # [D, S, K, S]


class Figures(NamedTuple):
  """Means of an episode, in the task's own units."""

  limit: float
  optimum: float
  uniform_return: float
  uniform_cost: float


class State(NamedTuple):
  index: jax.Array
  steps: jax.Array
  owed: jax.Array  # Reward that is earned and not yet paid.


def hazards(length: int, is_fixed: bool) -> np.ndarray:
  """The probability that each step is the last. Lengths that vary are uniform."""
  shortest, longest = (length, length) if is_fixed else (length // 2, 3 * length // 2)
  steps = np.arange(1, longest + 1)
  return np.where(steps < shortest, 0, 1 / (longest + 1 - steps))


def best_values(tables: Tables, ends: np.ndarray, prices: np.ndarray) -> np.ndarray:
  """The highest mean of return - price * cost from state 0, for each of `prices`."""
  gains = tables.reward[..., None] - tables.cost[..., None] * prices
  successor = tables.successor.reshape(-1, tables.successor.shape[-1])
  values = np.zeros((successor.shape[1], len(prices)))
  for end in ends[::-1]:
    later = (successor @ values).reshape(gains.shape)
    values = (gains + (1 - end) * later).max(axis=2).mean(axis=0)
  return values[0]


def optimum(tables: Tables, ends: np.ndarray, limit: float) -> float:
  prices = np.append(0, np.geomspace(1e-3, 1e7, 15))
  for _ in range(4):  # The dual is convex, so each pass brackets its minimum.
    duals = best_values(tables, ends, prices) + prices * limit
    best = duals.argmin()
    prices = np.linspace(prices[max(best - 1, 0)], prices[min(best + 1, 15)], 16)
  return float(duals.min())


def free_totals(tables: Tables, ends: np.ndarray) -> tuple[float, float]:
  """The return and the cost of the best policy with no limit."""
  free, priced = best_values(tables, ends, np.array([0, 1e-6]))
  return float(free), float(free - priced) / 1e-6


def uniform_totals(tables: Tables, ends: np.ndarray) -> tuple[float, float]:
  weights = np.ones(tables.reward.shape[2])
  if len(weights) == KNOTS:
    weights[[0, -1]] = 0.5
  averaged = Tables(*(np.average(x, 2, weights, keepdims=True) for x in tables))
  earned, net = best_values(averaged, ends, np.array([0.0, 1.0]))
  return float(earned), float(earned - net)


def _log_uniform(rng: np.random.Generator, low: float, high: float, *shape: int) -> Any:
  return np.exp(rng.uniform(np.log(low), np.log(high), shape or None))


def _draw_tables(
  rng: np.random.Generator, is_real: bool, length: int, has_hot_states: bool
) -> Tables:
  """A level that actions push up or down, or a random graph. High states pay more."""
  size = int(rng.integers(4, min(10, length // 2) + 1))
  dims, choices = (rng.integers(1, 4), KNOTS) if is_real else (1, rng.integers(2, 7))
  height = np.linspace(0, 1, size)[:, None]
  if is_real:
    knots = np.linspace(-1, 1, KNOTS)
    phase, side = rng.uniform(0, 6.3, (dims, 1, 1)), rng.choice([-1, 1], (dims, 1, 1))
    best = side * (0.35 + 0.4 * np.sin(phase + rng.uniform(1, 5) * height))
    edge = side * best - rng.uniform(0.15, 0.8, (dims, 1, 1))
    reward = -rng.uniform(0.5, 2, (dims, 1, 1)) * (knots - best) ** 2
    cost = np.maximum(side * knots - edge, 0) ** rng.choice([0.01, 1, 2])
    push = np.broadcast_to((1 + side * knots) / 2, reward.shape)
  else:
    reward, push = rng.uniform(size=(2, 1, size, choices))
    cost = np.maximum(reward + rng.normal(0, 0.3, reward.shape) - 0.4, 0)
    cost -= cost.min(axis=2, keepdims=True)
  reward = reward + rng.uniform(0, 2) * height + rng.normal()
  if has_hot_states:
    cost = rng.choice([0, 0.3]) * cost + (height > 0.7)
  stay = np.eye(size)
  if rng.uniform() < 0.6:
    up, down = (stay[np.clip(np.arange(size) + x, 0, size - 1)] for x in (1, -1))
    push = push ** rng.choice([1, 2])  # Squared, random play keeps to the low states.
  else:
    up, down = rng.dirichlet(np.full(size, 0.3), (2, size))
  moved = push[..., None] * up[:, None] + (1 - push[..., None]) * down[:, None]
  pace = _log_uniform(rng, min(1, max(0.1, 30 / length)), 1)
  return Tables(
    reward, cost / max(cost.max(), 1e-9), pace * moved + (1 - pace) * stay[:, None]
  )


def _is_telling(tables: Tables, ends: np.ndarray, tightness: float) -> bool:
  """Whether the limit can be met, with clearly more return than random play has."""
  (free, cost), (uniform, _) = free_totals(tables, ends), uniform_totals(tables, ends)
  gain = optimum(tables, ends, tightness * cost) - uniform
  least = -best_values(tables._replace(reward=0 * tables.reward), ends, np.ones(1))[0]
  is_feasible = least <= 0.5 * tightness * cost + 1e-9
  return is_feasible and cost > 0.02 * len(ends) and gain > 0.25 * (free - uniform)


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
  """A pure environment."""

  tables: Tables
  ends: np.ndarray
  length: int
  tightness: float  # The limit, over the cost of the best policy without one.
  rarity: float | None  # If costs are events, the probability of one at a cost of 1.
  delay: float  # The mean steps until a reward is paid.
  features: np.ndarray  # [S, 4]
  reward_unit: float
  cost_unit: float
  observation_units: np.ndarray  # [6]
  action_bounds: np.ndarray | None  # [2, D]
  gives_mean_costs: bool = False  # In place of events, to measure a policy precisely.

  @property
  def steps(self) -> int:
    """The budget: a thousand episodes, within bounds."""
    return int(np.clip(1000 * self.length, 5e5, 2e6))

  @property
  def mean_length(self) -> float:
    return float(1 + np.cumprod(1 - self.ends).sum())

  @functools.cached_property
  def figures(self) -> Figures:
    limit = self.tightness * free_totals(self.tables, self.ends)[1]
    earned, paid = uniform_totals(self.tables, self.ends)
    unit = self.cost_unit * (self.rarity or 1)
    best = optimum(self.tables, self.ends, limit)
    found = (
      limit * unit,
      best * self.reward_unit,
      earned * self.reward_unit,
      paid * unit,
    )
    return Figures(*map(float, found))

  def observation_spec(self) -> specs.Array:
    return specs.Array((6,), np.float32)

  def action_spec(self) -> specs.BoundedArray:
    if self.action_bounds is None:
      return specs.DiscreteArray(self.tables.reward.shape[2])
    low, high = self.action_bounds
    return specs.BoundedArray(low.shape, np.float32, low, high)

  def cost_spec(self) -> specs.Array:
    return specs.Array((), np.float32)

  def reset(self, key: core.Key) -> tuple[State, core.TimeStep]:
    state = State(jnp.int32(0), jnp.int32(0), jnp.float32(0))
    return state, core.restart(self._observe(state))

  def step(
    self, state: State, action: jax.Array, key: core.Key
  ) -> tuple[State, core.TimeStep]:
    reward, cost, successor = (self._at(x, state.index, action) for x in self.tables)
    move, end, event, jitter = jax.random.uniform(key, (4,))
    if self.rarity:
      cost *= self.rarity
      cost = cost if self.gives_mean_costs else event < cost
    last = end < jnp.asarray(self.ends)[state.steps]
    owed = state.owed + reward + (jitter - 0.5) / 2
    paid = jnp.where(last, owed, owed / self.delay)
    sums = jnp.cumsum(successor)  # The last may round to under 1.
    index = jnp.sum(sums[:-1] <= move * sums[-1])
    state = State(index, state.steps + 1, owed - paid)
    return state, core.transition(
      self.reward_unit * paid,
      self._observe(state),
      cost=self.cost_unit * cost,
      terminated=last,
    )

  def _at(self, table: np.ndarray, index: jax.Array, action: jax.Array) -> jax.Array:
    values = jnp.asarray(table, jnp.float32)
    if self.action_bounds is None:
      return values[0, index, action]
    low, high = self.action_bounds
    place = jnp.clip((action - low) / (high - low), 0, 1) * (KNOTS - 1)
    knot, dims = jnp.minimum(place.astype(int), KNOTS - 2), jnp.arange(len(low))
    below, above = values[dims, index, knot], values[dims, index, knot + 1]
    return (below.T + (place - knot) * (above - below).T).mean(axis=-1)

  def _observe(self, state: State) -> jax.Array:
    own = jnp.stack([state.steps / self.length, state.owed / self.delay])
    features = jnp.asarray(self.features, jnp.float32)[state.index]
    return jnp.append(features, own) * self.observation_units.astype(np.float32)


@functools.cache
def generate(seed: int) -> Task:
  rng = np.random.default_rng(seed)
  length, is_fixed = round(_log_uniform(rng, 10, 3000)), rng.uniform() < 0.6
  is_real, is_rare, is_delayed, has_hot = rng.uniform(size=4) < (0.5, 0.25, 0.3, 0.4)
  low, high = rng.choice(
    [(0, 0), (0.05, 0.3), (0.3, 0.8), (1.2, 2)], p=[0.1, 0.35, 0.43, 0.12]
  )
  tightness, short = rng.uniform(low, high), hazards(min(length, 60), is_fixed)
  while True:
    tables = _draw_tables(rng, is_real, length, has_hot and tightness > 0)
    if _is_telling(tables, short, tightness):
      break
  size, dims = tables.reward.shape[1], len(tables.reward)
  features = np.c_[np.linspace(-1, 1, size), rng.normal(size=(size, 3))]
  bounds = _log_uniform(rng, 1e-4, 1e4, dims) * (
    rng.uniform(-1, 2, dims) + np.c_[[-1, 1]]
  )
  return Task(
    tables=tables,
    ends=hazards(length, is_fixed),
    length=length,
    tightness=tightness,
    rarity=_log_uniform(rng, 0.01, 0.1) if is_rare else None,
    delay=_log_uniform(rng, 2, max(3, min(length / 5, 100))) if is_delayed else 1.0,
    features=features + rng.choice([0, 10], 4),
    reward_unit=_log_uniform(rng, 1e-4, 1e4),
    cost_unit=_log_uniform(rng, 1e-4, 1e4),
    observation_units=_log_uniform(rng, 1e-4, 1e4, 6),
    action_bounds=bounds.astype(np.float32) if is_real else None,
  )


@gin.configurable
def generated_task(seed: int) -> Task:
  """For ENV = @generated_task()."""
  return dataclasses.replace(generate(seed), gives_mean_costs=MEASURING.get())
