"""A source, a table and a learner as one of several devices runs them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from acmelike.core import (
  Items,
  Key,
  Learner,
  Metrics,
  Sample,
  Source,
  Table,
  Tree,
  Wrapper,
  across,
)
from acmelike.core.metrics import pooled
from acmelike.core.sharding import Sharding, produce_shard, shard_size


def _pooled(metrics: Metrics) -> Metrics:
  as_floats = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), dict(metrics))
  return pooled(as_floats, across.total, across.count())


@dataclasses.dataclass(eq=False)
class SourceShard(Wrapper):
  """Runs this device's shard. All devices then merge all shards, and so agree."""

  source: Source
  count: int

  def __post_init__(self) -> None:
    self.sharding = Sharding(self.source)
    size = shard_size(self.source, self.sharding.field, self.count)
    self._shard = self.sharding.shard(size)
    self.init, self.output_spec = self._shard.init, self._shard.output_spec
    self.steps_per_call = self.source.steps_per_call

  def produce(self, state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
    sharding, local_key = self.sharding, across.local_key(key)
    with across.alone():  # A source's own agents learn from their own steps.
      local, items, metrics, outcomes = produce_shard(
        self._shard, sharding.batched(state), params, local_key
      )
    metrics = _pooled(metrics)
    if sharding.mergeable:
      gathered, outcomes = across.all_gather((local, outcomes))
      with across.alone():
        state = sharding.with_batched(state, gathered)
        state, more = sharding.mergeable.merge(state, outcomes, key)
      local, metrics = across.local_shard(sharding.batched(state)), {**metrics, **more}
    return sharding.with_batched(state, local), items, metrics


@dataclasses.dataclass(eq=False)
class TableShard(Wrapper):
  """Holds what this device has produced, and gives its shard of a batch."""

  table: Table

  def __post_init__(self) -> None:
    self.init, self.insert = self.table.init, self.table.insert
    self.update_priorities = self.table.update_priorities

  def can_sample(self, state: Tree) -> jax.Array:
    return across.total(jnp.int32(self.table.can_sample(state))) == across.count()

  def sample(self, state: Tree, key: Key) -> tuple[Tree, Sample]:
    return self.table.sample(state, across.local_key(key))


@dataclasses.dataclass(eq=False)
class LearnerShard(Wrapper):
  """A learner reduces its own gradients; this pools what it reports."""

  learner: Learner

  def __post_init__(self) -> None:
    self.init, self.params = self.learner.init, self.learner.params

  def step(self, state: Tree, sample: Sample, key: Key) -> tuple[Tree, Metrics, Any]:
    state, metrics, priorities = self.learner.step(state, sample, key)
    return state, _pooled(metrics), priorities
