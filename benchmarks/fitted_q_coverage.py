"""The table of results.py on how often fitted Q evaluation's intervals hold the truth.

The tasks are tiny and the networks small, so that there can be hundreds of logs.
"""

import dataclasses
import functools
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from trainer import Options
from workloads.report import line

from acmelike.core import Key, Sample, TimeStep, Tree
from acmelike.core.compiling import compiler_options
from acmelike.datasets import Episodes, spaces
from acmelike.evaluation import FittedQEvaluator
from acmelike.learners.offline.fitted_q import Backup, FittedQLearner

_LOGS = 40
_MOST_STEPS = 8192
_TRUTH_EPISODES = 100_000

_Random = np.random.Generator


@dataclasses.dataclass(frozen=True)
class Chain:
  """Six cells. Leaving at the right ends the episode, with a chance of a prize."""

  slip: float = 0
  chance: float = 1

  def reset(self, count: int, random: _Random) -> np.ndarray:
    return np.zeros((count, 1))

  def act(self, right: float, cells: np.ndarray, random: _Random) -> np.ndarray:
    return np.int32(random.random(len(cells)) < right)

  def step(self, cells: np.ndarray, actions: np.ndarray, random: _Random) -> Tree:
    slips, wins = random.random((2, len(cells))) < [[self.slip], [self.chance]]
    cells = np.maximum(cells + np.where(actions != slips, 1, -1)[:, None], 0)
    ended = cells[:, 0] == 6
    return cells, ended * wins * 20 / self.chance - 1, ended

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return jax.random.uniform(key, batch_shape)

  def select_action(self, right: Any, memory: Tree, _: TimeStep, noise: Any) -> Tree:
    return jnp.int32(noise < right), (), memory


@dataclasses.dataclass(frozen=True)
class Tank:
  """s' = 0.8 s + 0.4 a + noise, r = -(s - 0.5)^2. A policy is a gain and a spread."""

  noise: float = 0

  def reset(self, count: int, random: _Random) -> np.ndarray:
    return random.normal(0, 0.5, (count, 1))

  def act(self, policy: Any, levels: np.ndarray, random: _Random) -> np.ndarray:
    noise = random.normal(size=levels.shape)
    return np.float32(np.tanh(policy[0] * (0.8 - levels) + policy[1] * noise))

  def step(self, levels: np.ndarray, actions: np.ndarray, random: _Random) -> Tree:
    after = 0.8 * levels + 0.4 * actions + self.noise * random.normal(size=levels.shape)
    return after, -((levels[:, 0] - 0.5) ** 2), np.zeros(len(levels), bool)

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return jax.random.normal(key, batch_shape)

  def select_action(self, policy: Any, memory: Tree, now: TimeStep, noise: Any) -> Tree:
    return jnp.tanh(policy[0] * (0.8 - now.observation) + policy[1] * noise), (), memory


@dataclasses.dataclass(frozen=True)
class Case:
  """The task is also the actor, and a policy its parameters."""

  task: Chain | Tank
  behaviour: Any
  policy: Any
  episodes: int
  length: int
  discount: float = 0.9


_RANDOM, _CONTROL, _NOISY_CONTROL = (0, 1), (1, 0), (1, 0.5)
CASES = {
  'chain, on-policy': Case(Chain(0.1), 0.7, 0.7, 100, 20),
  'chain, on-policy, few': Case(Chain(0.1), 0.7, 0.7, 12, 20),
  'chain, deterministic': Case(Chain(), 0.6, 1.0, 100, 20),
  'chain, noisy': Case(Chain(0.2), 0.5, 0.9, 400, 20),
  'chain, noisy, few': Case(Chain(0.2), 0.6, 0.9, 15, 20),
  'chain, rare prize': Case(Chain(0.1, 0.1), 0.7, 1.0, 60, 20),
  'chain, end seldom logged': Case(Chain(0.1), 0.3, 1.0, 30, 20),
  'tank, on-policy': Case(Tank(0.2), _NOISY_CONTROL, _NOISY_CONTROL, 100, 10),
  'tank, deterministic': Case(Tank(), _RANDOM, _CONTROL, 400, 20),
  'tank, noisy, few': Case(Tank(0.2), _RANDOM, _CONTROL, 12, 20),
  'tank, one episode': Case(Tank(0.2), _RANDOM, _CONTROL, 1, 1000),
  'tank, fit too short': Case(Tank(0.2), _RANDOM, _CONTROL, 200, 20, discount=0.99),
  'tank, actions not logged': Case(Tank(0.2), (-0.2, 0.1), _CONTROL, 100, 20),
}


def play(task: Any, policy: Any, states: np.ndarray, random: _Random) -> Iterator[Tree]:
  """For ever: actions, next states, rewards, and whether each episode has ended."""
  ended = np.zeros(len(states), bool)
  while True:
    actions = task.act(policy, states, random)
    states, rewards, ends = task.step(states, actions, random)
    rewards, ended = rewards * ~ended, ended | ends
    yield actions, states, rewards, ended


@functools.cache
def truth(case: Case, policy: Any) -> float:
  random = np.random.default_rng(0)
  states = case.task.reset(int(_TRUTH_EPISODES * 10 * (1 - case.discount)), random)
  if case.episodes == 1:  # Values are then of states all along the log.
    steps = play(case.task, case.behaviour, states, random)
    states = [next(steps) for _ in range(30)][-1][1]
  steps = play(case.task, policy, states, random)
  times = range(round(9 / (1 - case.discount)))
  return sum(case.discount**t * next(steps)[2].mean() for t in times)


def make_log(case: Case, random: _Random) -> Any:
  first = case.task.reset(case.episodes, random)
  steps = play(case.task, case.behaviour, first, random)
  columns = zip(*(next(steps) for _ in range(case.length)), strict=True)
  actions, states, rewards, ended = (np.stack(x, axis=1) for x in columns)
  lengths = np.minimum(np.sum(~ended, axis=1) + 1, case.length)
  is_logged = np.arange(case.length + 1) <= lengths[:, None]
  episodes = Episodes(
    observations=np.float32(np.hstack([first[:, None], states])[is_logged]),
    actions=actions[is_logged[:, 1:]],
    rewards=rewards[is_logged[:, 1:]],
    lengths=lengths,
    terminated=ended[:, -1],
    has_final_observation=np.ones(case.episodes, bool),
  )
  spec, _ = spaces.infer_spec(episodes, None)
  return types.SimpleNamespace(episodes=episodes, spec=spec, preparation=episodes)


class _CompiledOnce(FittedQEvaluator):
  """The same updates, by one program for all logs, where a `Loop` has one for each."""

  def _train(self, learner: FittedQLearner, items: Backup, key: Key) -> Callable:
    settings = tuple(learner.policies), learner.width, learner.num_updates
    count = len(items.state)
    items = jax.tree.map(lambda x: x[np.arange(_MOST_STEPS) % count], items)
    params = _fit(settings, learner.bounds, items, count, key)
    return functools.partial(_values, learner.bounds, params)


@functools.partial(
  jax.jit, static_argnums=0, compiler_options=compiler_options(only_batches=True)
)
def _fit(settings: Any, bounds: Any, items: Backup, count: Any, key: Key) -> Tree:
  policies, width, updates = settings
  example = jax.tree.map(lambda x: x[0], items)
  learner = FittedQLearner(example, policies, bounds, width, updates)

  def update(state: Tree, rows: jax.Array) -> Tree:
    batch = jax.tree.map(lambda x: x[rows], items)
    return learner.step(state, Sample(batch, rows, None), key)[0], None

  init_key, rows_key = jax.random.split(key)
  rows = jax.random.randint(rows_key, (updates, 256), 0, count)
  return learner.params(jax.lax.scan(update, learner.init(init_key), rows)[0])


@jax.jit
def _values(bounds: Any, *arguments: Tree) -> jax.Array:
  return FittedQLearner(None, (), bounds, 0, 0).values(*arguments)


def estimate(case: Case, seed: int) -> dict[str, float]:
  evaluator = _CompiledOnce(discount=case.discount, updates=400, width=16)
  log, key = make_log(case, np.random.default_rng(seed)), jax.random.key(seed)
  with warnings.catch_warnings(action='ignore'):
    return evaluator.estimate(log, case.task, np.float32(case.policy), key, True)


def cells(results: list[dict[str, float]], who: str, value: float) -> list[str]:
  name = f'eval/{who}_value'
  given = [x for x in results if f'{name}_low' in x]
  if not given:
    return [f'{value:.3g}', 'none given', '', '']
  middles, lows, highs = (
    np.array([x[name + end] for x in given]) for end in ('', '_low', '_high')
  )
  return [
    f'{value:.3g}',
    f'{np.sum((lows <= value) & (value <= highs))} of {len(given)}',
    f'{np.median(highs - lows) / 2:.2g}',
    f'{np.sqrt(np.mean((middles - value) ** 2)):.2g}',
  ]


def show(part: str, options: Options) -> None:
  columns = 'held', 'half width', 'RMS error'
  line('task', 'episodes', 'policy', *columns, 'logged', *columns, is_header=True)
  for name, case in CASES.items():
    results = [estimate(case, seed) for seed in options.seeds_up_to(_LOGS)]
    line(
      name,
      case.episodes,
      *cells(results, 'policy', truth(case, case.policy)),
      *cells(results, 'logged', truth(case, case.behaviour)),
    )
