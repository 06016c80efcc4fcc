"""The source for LPG's meta-gradient: a few updates of each of many agents."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Actor, Adder, Items, Key, Mean, Metrics, Total, Tree
from acmelike.core.batching import agents_at_once, map_in_chunks, map_where
from acmelike.core.trees import all_finite, batch_where, take
from acmelike.errors import UsageError
from acmelike.learners import PlainCritic, RuleAgent
from acmelike.learners.common import trajectories
from acmelike.learners.meta.lpg import Window
from acmelike.learners.meta.rule_agent import RuleAgentState
from acmelike.sources.meta.level_samplers import LevelSampler, RandomSampler
from acmelike.sources.meta.level_scores import FinishedLife
from acmelike.sources.meta.lifetimes import Lifetime, Task
from acmelike.sources.meta.population import Population


class _Life(NamedTuple):
  task: Task
  agent: RuleAgentState
  critic: Tree
  playing: Tree  # The state of its `EnvironmentSource`.
  best_return: Any
  is_whole: Any  # Unlike a first life, which is shortened.


class _State(NamedTuple):
  lives: _Life  # [agents, ...]
  sampler: Tree


@component
class MetaGradientSource(Population):
  """Each agent takes K updates by the current rule, and one more rollout.

  An agent whose lifetime is over, or that has diverged, starts afresh on a new level.
  First lifetimes are shortened by different amounts, so that they do not end together.

  Attributes:
    environment: a `LevelFamily`.
    agent: how each learns.
    actor: how each acts.
    adder: a `SequenceAdder`, whose length is that of a rollout.
    num_agents: each gives one item.
    num_envs: parallel environments for each agent.
    lifetime: an agent's updates; or (shortest, longest), to draw them log-uniformly.
    window: K.
    critic: each agent has one. It serves the meta-gradient alone.
    sampler: assigns the levels.
    chunk_size: the agents that are stepped at once. By default, what suits the device.
  """

  row_count_field = 'num_agents'
  shared_fields = ('sampler',)

  environment: Any
  agent: RuleAgent
  actor: Actor
  adder: Adder
  num_agents: Count = 16
  num_envs: Count = 16
  lifetime: Lifetime = 50
  window: Count = 5
  critic: PlainCritic = dataclasses.field(default_factory=PlainCritic)
  sampler: LevelSampler = dataclasses.field(default_factory=RandomSampler)
  chunk_size: Count | None = None

  def __post_init__(self) -> None:
    if self.lifetimes.span[0] < self.window:
      raise UsageError(
        f'A lifetime of {self.lifetimes.span[0]} updates is shorter than the '
        f'{self.window} that the meta-gradient goes through. Raise LIFETIME, or lower '
        'MetaGradientSource.window.'
      )

  @property
  def steps_per_call(self) -> int:
    return self.num_agents * (self.window + 1) * self.lifetimes.steps_per_update

  @property
  def _chunk_size(self) -> int:
    return self.chunk_size or agents_at_once(self.lifetimes.steps_per_update)

  def init(self, key: Key, params: Tree) -> _State:
    sampler_key, key = jax.random.split(key)
    sampler, tasks = self.sampler.init(
      sampler_key, self.lifetimes.draw_task, self.num_agents
    )
    lives = self._begin(tasks, key)
    windows = tasks.lifetime // self.window
    ages = self.window * (windows * jnp.arange(self.num_agents) // self.num_agents)
    agents = lives.agent._replace(age=ages.astype(jnp.int32))
    return _State(lives._replace(agent=agents, is_whole=ages == 0), sampler)

  def produce_shard(self, state: _State, params: Tree, key: Key) -> Any:
    rollout_key, score_key, _, _ = jax.random.split(key, 4)
    lives, windows, endings, returns = map_in_chunks(
      functools.partial(self._advance, params),
      (state.lives, jax.random.split(rollout_key, self.num_agents)),
      self._chunk_size,
    )
    healthy = jax.vmap(all_finite)((lives.agent, lives.critic, windows))
    # Blank, since a weight of 0 would not keep NaN out of the gradient.
    blank = jax.tree.map(jnp.zeros_like, windows)
    blank = blank._replace(agent=blank.agent._replace(lifetime=lives.agent.lifetime))
    items = Items(batch_where(healthy, windows, blank), jnp.ones(self.num_agents, bool))

    ended = healthy & (lives.agent.age >= lives.agent.lifetime)
    scores = self._scores(endings, ended & lives.is_whole, score_key)
    diverged = jnp.sum(~healthy)
    metrics = {
      'return': jax.tree.map(lambda x: jnp.sum(x, where=healthy), returns),
      'lifetimes': Total(ended.sum()),
      'diverged_agents': Total(diverged),
      'warning/an_agent_diverged_and_was_reset': Mean(diverged, diverged),
    }
    return state._replace(lives=lives), items, metrics, (ended | ~healthy, scores)

  def merge(self, state: _State, outcomes: Tree, key: Key) -> tuple[_State, Metrics]:
    _, _, sampler_key, birth_key = jax.random.split(key, 4)
    finished, scores = outcomes
    sampler, tasks, metrics = self.sampler.renew(
      state.sampler, self.lifetimes.draw_task, finished, scores, sampler_key
    )
    lives = batch_where(finished, self._begin(tasks, birth_key), state.lives)
    return _State(lives, sampler), metrics

  def _begin(self, tasks: Task, key: Key) -> _Life:
    def begin(task: Task, key: Key) -> _Life:
      agent_key, critic_key, source_key = jax.random.split(key, 3)
      agent = self.agent.init(agent_key, task.lifetime)
      return _Life(
        task=task,
        agent=agent,
        critic=self.critic.init(critic_key, self.agent.policy.blank_features()),
        playing=self.lifetimes.source_on(task.level).init(source_key, agent.policy),
        best_return=jnp.float32(-jnp.inf),
        is_whole=jnp.bool(True),
      )

    return jax.vmap(begin)(tasks, jax.random.split(key, self.num_agents))

  def _advance(
    self, rule_weights: Tree, life: _Life, key: Key
  ) -> tuple[_Life, Window, FinishedLife, Mean]:
    source = self.lifetimes.source_on(life.task.level)

    def iterate(states: Tree, number: jax.Array) -> tuple[Tree, Tree]:
      agent, critic, playing = states
      playing, items, _ = source.produce(
        playing, agent.policy, jax.random.fold_in(key, number)
      )
      batch = trajectories.make_batch(self.agent.policy, agent.policy, items.data)
      progress = agent.age / agent.lifetime
      agent = jax.lax.cond(
        number < self.window,
        lambda: self.agent.update(rule_weights, agent, batch)[0],
        lambda: agent,
      )
      if agent.return_scale:
        batch = batch.scale_rewards(agent.return_scale)
      critic, estimates = self.critic.step(critic, batch, progress)
      return (agent, critic, playing), (items.data, estimates)

    (agent, critic, playing), (steps, estimates) = jax.lax.scan(
      iterate, (life.agent, life.critic, life.playing), jnp.arange(self.window + 1)
    )
    values, advantages, *_ = take(estimates, -1)
    unit = agent.return_scale.unit if agent.return_scale else 1
    best = jnp.max(steps.episode.reward, where=steps.last, initial=-jnp.inf)
    best = jnp.maximum(best, life.best_return)
    return (
      life._replace(agent=agent, critic=critic, playing=playing, best_return=best),
      Window(life.agent, steps, advantages, jnp.float32(1)),
      FinishedLife(life.task, agent.policy, unit * values, unit * advantages, best),
      Mean(jnp.sum(steps.episode.reward, where=steps.last), steps.last.sum()),
    )

  def _scores(self, lives: FinishedLife, wanted: jax.Array, key: Key) -> jax.Array:
    unscored = jnp.full(self.num_agents, jnp.nan)
    if self.sampler.score is None:
      return unscored
    # A score may train a whole antagonist, so only those that are wanted are made.
    usual = self.num_agents * self.window // self.lifetimes.span[1]
    return map_where(
      functools.partial(self.sampler.score, self.lifetimes),
      (lives, jax.random.split(key, self.num_agents)),
      wanted,
      chunk_size=min(max(usual, 1), self._chunk_size),
      results=unscored,
    )
