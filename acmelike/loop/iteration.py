"""One iteration: the source produces, the table stores, the learner learns."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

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
  counters,
  failure,
)
from acmelike.core.abilities import HoldsDataset, ObservesSource
from acmelike.core.composition import find
from acmelike.core.random_bits import fast_random
from acmelike.core.traits import SourceTraits
from acmelike.core.trees import strongly_typed
from acmelike.loop.accumulators import MetricAccumulators, with_prefix

Stage = Callable[..., Any]


class LoopState(NamedTuple):
  """Everything that training changes. Saving it is a checkpoint."""

  key: Key
  source: Tree
  table: Tree
  learner: Tree
  iterations: jax.Array
  updates: jax.Array
  metrics: MetricAccumulators


def repeat_in_xla(
  body: Stage, state: LoopState, times: Any, while_: Stage
) -> LoopState:
  return jax.lax.while_loop(
    lambda carry: (carry[0] < times) & while_(carry[1]),
    lambda carry: (carry[0] + 1, body(carry[1])),
    (0, state),
  )[1]


def count_iteration(so_far: Tree, metrics: Metrics) -> Tree:
  iterations, sums = so_far
  return counters.add(iterations), sums.add(with_prefix('train', metrics))


class Iteration:
  """A pure function of the state, in stages that a hosted driver may replace."""

  def __init__(
    self, source: Source | None, table: Table, learner: Learner, updates: int
  ):
    self.source, self.table, self.learner = source, table, learner
    self.updates, self._every = updates, SourceTraits.of(source).every
    # Jitted, so that finding their shapes and compiling them share one trace.
    self.init_learner = jax.jit(lambda key: strongly_typed(learner.init(key)))
    self.learner_step = jax.jit(learner.step)
    observer = find(ObservesSource, learner)
    self._observe = observer and jax.jit(observer.observe)

  @functools.cached_property
  def params_spec(self) -> Tree:
    learner = jax.eval_shape(lambda: self.init_learner(jax.random.key(0)))
    return jax.eval_shape(self.learner.params, learner)

  def __call__(
    self,
    state: LoopState,
    dataset: Tree,
    produce: Any = None,
    learn: Stage | None = None,
    repeat: Stage = repeat_in_xla,
  ) -> LoopState:
    produce = produce or (self.source and self.source.produce)
    learn = learn or self.learn
    if self._every > 1:
      # A loop of one turn or none: `cond` would copy the table at each iteration.
      is_due = jnp.int32(state.iterations[0] % self._every == 0)
      refill = functools.partial(self._refill, produce, dataset)
      state = repeat(refill, state, is_due, lambda _: True)
    key, params, source_key = self.for_source(state.key, state.learner)
    source, items, metrics = state.source, None, {}
    if produce and self._every == 1:
      source, items, metrics = produce(source, params, source_key)
    state = learn(state._replace(key=key, source=()), dataset, items, metrics)
    return state._replace(source=source)

  def learn(
    self,
    state: LoopState,
    dataset: Tree,
    items: Items | None,
    metrics: Metrics,
    count: Stage = count_iteration,
    step: Stage | None = None,
    repeat: Stage = repeat_in_xla,
  ) -> LoopState:
    state = self.store(state, dataset, items, metrics, count)
    return self.update(self.observed(state, metrics), dataset, step, repeat)

  def store(
    self,
    state: LoopState,
    dataset: Tree,
    items: Items | None,
    metrics: Metrics,
    count: Stage = count_iteration,
  ) -> LoopState:
    """Inserts the items, and counts the iteration."""
    table = self.table_with(dataset)
    stored = state.table if items is None else table.insert(state.table, items)
    iterations, sums = count((state.iterations, state.metrics), metrics)
    return state._replace(table=stored, iterations=iterations, metrics=sums)

  def update(
    self,
    state: LoopState,
    dataset: Tree,
    step: Stage | None = None,
    repeat: Stage = repeat_in_xla,
  ) -> LoopState:
    """An iteration's updates, while the table has a batch."""
    table = self.table_with(dataset)

    def once(state: LoopState) -> LoopState:
      key, sample_key, learner_key = _split(state.key, 3)
      stored, sample = table.sample(state.table, sample_key)
      state = state._replace(key=key, table=())
      state, priorities = (step or self.step)(state, sample, learner_key)
      if priorities is not None:
        stored = table.update_priorities(stored, sample.keys, priorities)
      return state._replace(table=stored)

    return repeat(once, state, self.updates, lambda x: table.can_sample(x.table))

  def for_source(self, key: Key, learner: Tree) -> tuple[Key, Tree, Key]:
    """The loop's next key, and the parameters and the key that the source gets."""
    key, source_key = _split(key, 2)
    return key, self.learner.params(learner), source_key

  def step(self, state: LoopState, sample: Sample, key: Key) -> tuple[LoopState, Any]:
    learner, metrics, priorities = self.learner_step(state.learner, sample, key)
    state = state._replace(
      learner=learner,
      updates=counters.add(state.updates),
      metrics=state.metrics.add(learner_metrics(metrics, priorities)),
    )
    return state, priorities

  def observed(self, state: LoopState, metrics: Metrics) -> LoopState:
    """With the source's metrics shown to a learner that observes them."""
    if not (self._observe and metrics):
      return state
    return state._replace(learner=self._observe(state.learner, metrics))

  def keys_ahead(self, key: Key, iterations: int) -> tuple[Key, Key]:
    """The loop's key before each iteration and after the last, and `sample`'s keys.

    They hold while every update takes place, and no refill does.
    """

    def update(key: Key, _: None) -> tuple[Key, Key]:
      key, sample_key = _split(key, 3)[:2]
      return key, sample_key

    def iterate(key: Key, _: None) -> tuple[Key, tuple[Key, Key]]:
      key, sample_keys = jax.lax.scan(update, _split(key, 2)[0], length=self.updates)
      return key, (key, sample_keys)

    later, sample_keys = jax.lax.scan(iterate, key, length=iterations)[1]
    return jnp.concatenate([key[None], later]), sample_keys.reshape(-1)

  def table_with(self, dataset: Tree) -> Any:
    holder = None if dataset is None else find(HoldsDataset, self.table)
    return holder.with_dataset(dataset) if holder else self.table

  def _refill(self, produce: Any, dataset: Tree, state: LoopState) -> LoopState:
    # The key changes here, or XLA would lift the work out, and do it every iteration.
    key, params, source_key = self.for_source(state.key, state.learner)
    source, items, metrics = produce(state.source, params, source_key)
    return self.observed(state, metrics)._replace(
      key=key,
      source=source,
      table=self.table_with(dataset).insert(state.table, items),
      metrics=state.metrics.add(with_prefix('train', metrics)),
    )


def learner_metrics(metrics: Metrics, priorities: Any) -> Metrics:
  if priorities is not None:
    negative = failure('The learner gave a negative priority.', (priorities < 0).any())
    metrics = {**metrics, 'priority': priorities.mean(), **negative}
  return with_prefix('learner', metrics)


@functools.partial(jax.jit, static_argnums=1)
def _split(key: Key, count: int) -> tuple[Key, ...]:
  return tuple(fast_random(jax.random.split, key, count))
