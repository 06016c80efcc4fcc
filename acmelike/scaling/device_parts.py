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
  across,
)
from acmelike.core.division import Division, equal_share, play
from acmelike.core.metrics import pooled


def _pooled(metrics: Metrics) -> Metrics:
  as_floats = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), dict(metrics))
  return pooled(as_floats, across.total, across.count())


class SourcePart:
  """Plays this device's rows. All devices then regroup all rows, and so agree."""

  def __init__(self, source: Source, count: int):
    self.division = Division(source)
    self._part = self.division.part(equal_share(source, self.division.field, count))
    self.steps_per_call = source.steps_per_call
    self.init, self.output_spec = self._part.init, self._part.output_spec

  def produce(self, state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
    division, own_key = self.division, across.own_key(key)
    with across.alone():  # A source's own agents learn from their own steps.
      rows, items, metrics, outcomes = play(
        self._part, division.rows(state), params, own_key
      )
    metrics = _pooled(metrics)
    if division.shared_fields:
      rows, outcomes = across.all_rows((rows, outcomes))
      with across.alone():
        state, more = division.regroup(division.with_rows(state, rows), outcomes, key)
      rows, metrics = across.own_rows(division.rows(state)), {**metrics, **more}
    return division.with_rows(state, rows), items, metrics


@dataclasses.dataclass(frozen=True)
class TablePart:
  """Holds what this device's rows have produced, and gives its share of a batch."""

  table: Table

  def with_dataset(self, dataset: Tree) -> 'TablePart':
    table: Any = self.table
    return TablePart(table.with_dataset(dataset))

  def init(self, item_spec: Items | None) -> Tree:
    return self.table.init(item_spec)

  def insert(self, state: Tree, items: Items) -> Tree:
    return self.table.insert(state, items)

  def can_sample(self, state: Tree) -> jax.Array:
    return across.total(jnp.int32(self.table.can_sample(state))) == across.count()

  def sample(self, state: Tree, key: Key) -> tuple[Tree, Sample]:
    return self.table.sample(state, across.own_key(key))

  def update_priorities(
    self, state: Tree, keys: jax.Array, priorities: jax.Array
  ) -> Tree:
    return self.table.update_priorities(state, keys, priorities)


class LearnerPart:
  """A learner reduces its own gradients; this pools what it reports."""

  def __init__(self, learner: Learner):
    self._step, self.init, self.params = learner.step, learner.init, learner.params

  def step(self, state: Tree, sample: Sample, key: Key) -> tuple[Tree, Metrics, Any]:
    state, metrics, priorities = self._step(state, sample, key)
    return state, _pooled(metrics), priorities
