"""The source for evolving a rule: whole lifetimes under perturbed rules."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Positive, component
from acmelike.core import Actor, Adder, Items, Key, Mean, Metrics, Total, Tree, counters
from acmelike.core.batching import agents_at_once, map_in_chunks
from acmelike.core.trees import all_finite, take
from acmelike.errors import UsageError
from acmelike.learners import RuleAgent
from acmelike.learners.meta.evolution import PairedTrial, perturbed
from acmelike.sources.meta.level_samplers import LevelSampler, RandomSampler
from acmelike.sources.meta.level_scores import FinishedLife, ScoreTraits
from acmelike.sources.meta.lifetimes import Lifetime, Task
from acmelike.sources.meta.population import Population


class _State(NamedTuple):
  tasks: Task  # [pairs, ...]
  sampler: Tree
  agent_updates: jax.Array  # A counter.


@component
class EvolutionSource(Population):
  """For each pair, rule + std * noise and rule - std * noise each train an agent.

  The two start from the same weights, on the same level, with the same seed. Fitness
  is the final policy's mean return, and an agent that diverges loses. The sampler
  scores the winner.

  Attributes:
    environment: a `LevelFamily`.
    agent: how each learns.
    actor: how each acts.
    adder: a `SequenceAdder`, whose length is that of a rollout.
    num_pairs: each gives one item.
    num_envs: parallel environments for each agent.
    lifetime: an agent's updates; or (shortest, longest), to draw them log-uniformly.
    std: of the noise.
    sampler: assigns the levels.
    chunk_size: the pairs that are stepped at once. By default, what suits the device.
  """

  row_count_field = 'num_pairs'
  shared_fields = ('sampler', 'agent_updates')

  environment: Any
  agent: RuleAgent
  actor: Actor
  adder: Adder
  num_pairs: Count = 32
  num_envs: Count = 8
  lifetime: Lifetime = 20
  std: Positive = 0.1
  sampler: LevelSampler = dataclasses.field(default_factory=RandomSampler)
  chunk_size: Count | None = None

  def __post_init__(self) -> None:
    if ScoreTraits.of(self.sampler.score).needs_critic:
      raise UsageError(
        f'{type(self.sampler.score).__name__} needs a critic, and evolution trains '
        'none. Use ReplaySampler.score = @AlgorithmicRegret().'
      )

  @property
  def steps_per_call(self) -> int:
    """At most."""
    updates = 2 * self.num_pairs * self.lifetimes.span[1]
    return updates * self.lifetimes.steps_per_update

  def steps_taken(self, state: _State) -> int:
    return counters.read(state.agent_updates) * self.lifetimes.steps_per_update

  def init(self, key: Key, params: Tree) -> _State:
    sampler, tasks = self.sampler.init(key, self.lifetimes.draw_task, self.num_pairs)
    return _State(tasks, sampler, counters.new())

  def produce_shard(self, state: _State, params: Tree, key: Key) -> Any:
    _, key = jax.random.split(key)
    # A chunk lasts as long as its longest life, so like goes with like.
    order = jnp.argsort(state.tasks.lifetime)
    results = map_in_chunks(
      functools.partial(self._try_pair, params),
      take((state.tasks, jax.random.split(key, len(order))), order),
      self.chunk_size or agents_at_once(2 * self.lifetimes.steps_per_update),
    )
    trials, scores = take(results, jnp.argsort(order))
    healthy = jnp.isfinite(trials.fitness)
    diverged = jnp.sum(~healthy)
    metrics = {
      'return': Mean(jnp.sum(trials.fitness, where=healthy), healthy.sum()),
      'lifetimes': Total(healthy.sum()),
      'diverged_agents': Total(diverged),
      'warning/an_agent_diverged_and_lost_its_pair': Mean(diverged, diverged),
    }
    return state, Items(trials, jnp.ones(self.num_pairs, bool)), metrics, scores

  def merge(self, state: _State, scores: Tree, key: Key) -> tuple[_State, Metrics]:
    sampler_key, _ = jax.random.split(key)
    everyone = jnp.ones(self.num_pairs, bool)
    sampler, tasks, metrics = self.sampler.renew(
      state.sampler, self.lifetimes.draw_task, everyone, scores, sampler_key
    )
    updates = counters.add(state.agent_updates, 2 * state.tasks.lifetime.sum())
    return _State(tasks, sampler, updates), metrics

  def _try_pair(self, weights: Tree, task: Task, key: Key) -> tuple[PairedTrial, Any]:
    noise_key, life_key, test_key, score_key = jax.random.split(key, 4)
    noise_key = jax.random.key_data(noise_key)

    def live(scale: jax.Array) -> tuple[Tree, jax.Array]:
      rule = perturbed(weights, noise_key, scale)
      policy = self.lifetimes.live_by_rule(rule, task, life_key)
      fitness = self.lifetimes.mean_return(task.level, policy, test_key)
      return policy, jnp.where(all_finite((policy, fitness)), fitness, -jnp.inf)

    policies, fitness = jax.vmap(live)(jnp.array([self.std, -self.std]))
    score = jnp.float32(jnp.nan)
    if self.sampler.score is not None:
      winner = take(policies, fitness.argmax())
      score = self.sampler.score(self.lifetimes, FinishedLife(task, winner), score_key)
    return PairedTrial(noise_key, jnp.float32(self.std), fitness), score
