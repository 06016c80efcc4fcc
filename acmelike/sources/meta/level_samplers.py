"""Which level an agent gets when its lifetime ends."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, Fraction, Positive, component
from acmelike.core import Key, Mean, Metrics, Tree
from acmelike.core.trees import batch_where, take
from acmelike.errors import UsageError
from acmelike.sources.meta.level_scores import AlgorithmicRegret, LevelScore
from acmelike.sources.meta.lifetimes import Task

DrawTask = Callable[[Key], Task]


@runtime_checkable
class LevelSampler(Protocol):
  """Assigns tasks, each a level and a lifetime, to B agents."""

  @property
  def score(self) -> LevelScore | None:
    """What the source computes for each agent that finishes."""

  def init(self, key: Key, draw: DrawTask, num_agents: int) -> tuple[Tree, Task]:
    """The first state, and the first tasks [B]."""

  def renew(
    self, state: Tree, draw: DrawTask, finished: jax.Array, scores: jax.Array, key: Key
  ) -> tuple[Tree, Task, Metrics]:
    """Returns tasks [B], of which only those of the `finished` [B] agents are used.

    `scores` [B] is NaN for a life that was not scored, or has not ended.
    """


class Ranked(Protocol):
  def ranked(self, state: Tree) -> tuple[Task, np.ndarray]:
    """A sampler's scored tasks and their scores, best first."""


def _draw_many(draw: DrawTask, key: Key, count: int) -> Task:
  return jax.vmap(draw)(jax.random.split(key, count))


@component
class RandomSampler:
  """A fresh level for every lifetime, as in LPG."""

  score = None

  def init(self, key: Key, draw: DrawTask, num_agents: int) -> tuple[Tree, Task]:
    return (), _draw_many(draw, key, num_agents)

  def renew(
    self, state: Tree, draw: DrawTask, finished: jax.Array, scores: jax.Array, key: Key
  ) -> tuple[Tree, Task, Metrics]:
    return state, _draw_many(draw, key, len(finished)), {}


@component
class FrozenSampler:
  """Uniform draws, with replacement, from `size` levels that never change."""

  score = None

  size: Count = 4000

  def init(self, key: Key, draw: DrawTask, num_agents: int) -> tuple[Key, Task]:
    """The state is the key from which the levels follow."""
    state, key = jax.random.split(key)
    return state, self._choose(state, draw, key, num_agents)

  def renew(
    self, state: Key, draw: DrawTask, finished: jax.Array, scores: jax.Array, key: Key
  ) -> tuple[Key, Task, Metrics]:
    return state, self._choose(state, draw, key, len(finished)), {}

  def _choose(self, state: Key, draw: DrawTask, key: Key, count: int) -> Task:
    numbers = jax.random.randint(key, (count,), 0, self.size)
    return jax.vmap(lambda number: draw(jax.random.fold_in(state, number)))(numbers)


class LevelBuffer(NamedTuple):
  tasks: Task  # [size, ...]
  scores: Any  # [size]
  scored: Any  # [size], bool.
  drawn_at: Any  # [size]: `draws` when each was last assigned.
  draws: Any  # Tasks assigned so far.
  slots: Any  # [B]: the entry that each agent is on.


@component
class ReplaySampler:
  """Prioritised level replay (Jiang et al. 2021): replays the highest-scoring levels.

  A finished agent replays with `replay_probability`, once there are B scored levels
  that no agent is on. Otherwise it gets a fresh level, which takes the place of an
  unscored one or else of the lowest. Replays are drawn, without replacement, from

      (1 - staleness) * distribution + staleness * (draws since each was last used)

  Attributes:
    size: the levels kept: at least 3 B, for B agents.
    score: is computed at the end of each lifetime.
    score_rate: how far a replay moves the level's score to the new one. At 1, an agent
      that is lucky once takes a hard level out of the replays for good.
    replay_probability: for each finished agent.
    distribution: 'top_k' is uniform over the B best; 'softmax' is proportional to
      exp(score / temperature); and 'rank', to rank ** (-1 / temperature).
    temperature: see `distribution`.
    staleness: see above.
  """

  size: Count = 4000
  score: LevelScore = dataclasses.field(default_factory=AlgorithmicRegret)
  replay_probability: Fraction = 0.5
  distribution: Literal['top_k', 'softmax', 'rank'] = 'top_k'
  temperature: Positive = 1.0
  staleness: Fraction = 0.0
  score_rate: Fraction = 1.0

  def init(self, key: Key, draw: DrawTask, num_agents: int) -> tuple[LevelBuffer, Task]:
    if self.size < 3 * num_agents:
      raise UsageError(
        f'ReplaySampler.size = {self.size} is too small for {num_agents} agents. It '
        f'must be at least {3 * num_agents}: for each agent a level in use, one to '
        'replay and one to replace.'
      )
    tasks = _draw_many(draw, key, num_agents)
    zeros = jnp.zeros(self.size, jnp.int32)
    buffer = LevelBuffer(
      tasks=take(tasks, jnp.arange(self.size) % num_agents),
      scores=zeros.astype(jnp.float32),
      scored=zeros.astype(bool),
      drawn_at=zeros,
      draws=jnp.int32(0),
      slots=jnp.arange(num_agents, dtype=jnp.int32),
    )
    return buffer, tasks

  def renew(
    self,
    state: LevelBuffer,
    draw: DrawTask,
    finished: jax.Array,
    scores: jax.Array,
    key: Key,
  ) -> tuple[LevelBuffer, Task, Metrics]:
    coin_key, replay_key, fresh_key = jax.random.split(key, 3)
    num_agents, has_score = len(finished), finished & jnp.isfinite(scores)
    was_replay = state.scored[state.slots]
    metrics = {
      f'{name}_level_score': Mean(jnp.sum(scores, where=chosen), chosen.sum())
      for name, chosen in (
        ('replayed', has_score & was_replay),
        ('fresh', has_score & ~was_replay),
      )
    }
    kept = (1 - self.score_rate) * was_replay
    scores = kept * state.scores[state.slots] + (1 - kept) * scores
    state = state._replace(
      scores=self._put(state.scores, state.slots, has_score, scores),
      scored=self._put(state.scored, state.slots, has_score, True),
    )
    in_use = self._put(jnp.zeros(self.size, bool), state.slots, ~finished, True)

    ready = state.scored & ~in_use
    coins = jax.random.bernoulli(coin_key, self.replay_probability, finished.shape)
    replays = finished & coins & (ready.sum() >= num_agents)
    noisy = self.log_probabilities(state, ready) + jax.random.gumbel(
      replay_key, ready.shape
    )
    slots = jnp.where(replays, _best(noisy, replays), state.slots)
    in_use = self._put(in_use, slots, replays, True)

    starts_fresh = finished & ~replays
    worthlessness = jnp.where(state.scored, -state.scores, jnp.inf)
    replaced = _best(jnp.where(in_use, -jnp.inf, worthlessness), starts_fresh)
    slots = jnp.where(starts_fresh, replaced, slots)
    kept = take(state.tasks, slots)
    tasks = batch_where(starts_fresh, _draw_many(draw, fresh_key, num_agents), kept)

    draws = state.draws + jnp.cumsum(finished, dtype=jnp.int32)
    state = LevelBuffer(
      tasks=jax.tree.map(lambda old, new: old.at[slots].set(new), state.tasks, tasks),
      scores=state.scores,
      scored=self._put(state.scored, slots, starts_fresh, False),
      drawn_at=self._put(state.drawn_at, slots, finished, draws),
      draws=draws[-1],
      slots=slots,
    )
    return state, tasks, metrics

  def log_probabilities(self, state: LevelBuffer, ready: jax.Array) -> jax.Array:
    """Of each entry being the next to be replayed, given those that may be [size]."""
    scores = jnp.where(ready, state.scores, -jnp.inf)
    ranks = 1 + jnp.argsort(jnp.argsort(-scores))
    logits = {
      'top_k': jnp.where(ranks <= len(state.slots), 0, -jnp.inf),
      'softmax': scores / self.temperature,
      'rank': -jnp.log(ranks) / self.temperature,
    }[self.distribution]
    by_score = jax.nn.log_softmax(logits, where=ready)
    waited = jnp.log(1 + state.draws - state.drawn_at)
    by_wait = jax.nn.log_softmax(waited, where=ready)
    return jnp.logaddexp(
      by_score + jnp.log1p(-self.staleness), by_wait + jnp.log(self.staleness)
    )

  def ranked(self, state: LevelBuffer) -> tuple[Task, np.ndarray]:
    state = jax.device_get(state)
    order = np.argsort(-state.scores, kind='stable')
    order = order[state.scored[order]]
    return take(state.tasks, order), state.scores[order]

  def _put(
    self, entries: jax.Array, slots: jax.Array, chosen: jax.Array, values: Any
  ) -> jax.Array:
    return entries.at[jnp.where(chosen, slots, self.size)].set(values, mode='drop')


def _best(merits: jax.Array, takers: jax.Array) -> jax.Array:
  """The best entry for the first of the `takers` [B], the next for the second..."""
  _, best = jax.lax.top_k(merits, len(takers))
  return best[jnp.cumsum(takers) - 1]
