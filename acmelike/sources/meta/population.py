"""What the sources that learn a rule share: a population of agents on levels."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from acmelike.core import Actor, Adder, Items, Key, Metrics, Tree, find
from acmelike.core.abilities import RendersLevels
from acmelike.core.trees import by_path, take
from acmelike.learners import RuleAgent
from acmelike.sources.meta.level_samplers import LevelSampler, Ranked
from acmelike.sources.meta.lifetimes import Lifetime, Lifetimes

_NUM_PICTURES = 12


class Population:
  """Its parameters are a rule's weights, and `state.sampler` is the sampler's.

  `produce_shard` advances each agent, and `merge` assigns new levels. They get the
  same key, and each uses its own split of it.
  """

  environment: Any
  agent: RuleAgent
  actor: Actor
  adder: Adder
  num_envs: int
  lifetime: Lifetime
  sampler: LevelSampler
  init: Any
  produce_shard: Any
  merge: Any

  @functools.cached_property
  def lifetimes(self) -> Lifetimes:
    return Lifetimes(
      self.environment, self.agent, self.actor, self.adder, self.num_envs, self.lifetime
    )

  @functools.cached_property
  def produce(self) -> Callable[[Tree, Tree, Key], tuple[Tree, Items, Metrics]]:
    def produce(state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
      state, items, metrics, outcomes = self.produce_shard(state, params, key)
      state, more = self.merge(state, outcomes, key)
      return state, items, metrics | more

    return jax.jit(produce)  # So that finding shapes and compiling share one trace.

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(self.init, key, params)
    return jax.eval_shape(self.produce, state, params, key)[1:]

  def artifacts(self, state: Tree) -> dict[str, Any]:
    """The sampler's scored levels, and pictures of the highest."""
    if not (sampler := find(Ranked, self.sampler)):
      return {}
    tasks, scores = sampler.ranked(state.sampler)
    files: dict[str, Any] = {
      'levels.npz': by_path({'level_score': scores, **tasks._asdict()})
    }
    if len(scores) and (family := find(RendersLevels, self.environment)):
      kind = type(self.sampler.score).__name__
      files['levels.png'] = [
        (f'{kind} {score:.3g}', family.render_level(take(tasks.level, i)))
        for i, score in enumerate(scores[:_NUM_PICTURES])
      ]
    return files
