"""What the sources that learn a rule share: a population of agents on levels."""

import functools
from typing import Any

import jax
import numpy as np

from acmelike.core import Actor, Adder, Items, Key, Metrics, Tree
from acmelike.core.trees import by_path
from acmelike.learners import RuleAgent
from acmelike.sources.level_samplers import LevelSampler
from acmelike.sources.lifetimes import Lifetime, Lifetimes

_NUM_PICTURES = 12


class Population:
  """Its parameters are a rule's weights, and `state.sampler` is the sampler's.

  `play` takes each agent forward, and `regroup` deals new levels. They get the same
  key, and each uses its own part of it.
  """

  environment: Any
  agent: RuleAgent
  actor: Actor
  adder: Adder
  num_envs: int
  lifetime: Lifetime
  sampler: LevelSampler
  init: Any
  play: Any
  regroup: Any

  @functools.cached_property
  def lifetimes(self) -> Lifetimes:
    return Lifetimes(
      self.environment, self.agent, self.actor, self.adder, self.num_envs, self.lifetime
    )

  def produce(self, state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
    return self._traced_once(state, params, key)

  @functools.cached_property
  def _traced_once(self) -> Any:
    def produce(state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
      state, items, metrics, outcomes = self.play(state, params, key)
      state, more = self.regroup(state, outcomes, key)
      return state, items, metrics | more

    return jax.jit(produce)

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(self.init, key, params)
    return jax.eval_shape(self.produce, state, params, key)[1:]

  def artifacts(self, state: Tree) -> dict[str, Any]:
    """The sampler's scored levels, and pictures of the highest."""
    if not hasattr(self.sampler, 'ranked'):
      return {}
    tasks, scores = self.sampler.ranked(state.sampler)
    files: dict[str, Any] = {
      'levels.npz': by_path({'level_score': scores, **tasks._asdict()})
    }
    if len(scores) and hasattr(self.environment, 'render_level'):
      kind = type(self.sampler.score).__name__
      files['levels.png'] = [
        (f'{kind} {score:.3g}', self.environment.render_level(_row(tasks.level, i)))
        for i, score in enumerate(scores[:_NUM_PICTURES])
      ]
    return files


def _row(tree: Tree, index: int) -> Tree:
  return jax.tree.map(lambda x: np.asarray(x[index]), tree)
