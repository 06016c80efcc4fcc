"""One iteration: the source produces, the table stores, the learner learns."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, check
from acmelike.core import (
  HostTable,
  Items,
  Key,
  Learner,
  Metrics,
  Sample,
  Source,
  Table,
  Tree,
  counters,
)
from acmelike.core.compiling import compiler_options
from acmelike.core.keys import drawing
from acmelike.core.trees import first_difference, is_key
from acmelike.errors import Interrupted, UsageError
from acmelike.loop import divergence, tallies


class LoopState(NamedTuple):
  """Everything that training changes. Saving it is a checkpoint."""

  key: Key
  source: Tree
  table: Tree
  learner: Tree
  iterations: jax.Array
  updates: jax.Array
  metrics: tallies.Tallies


class Counts(NamedTuple):
  iterations: int
  steps: int  # Of environments.
  updates: int  # Of the learner.


class Loop:
  """Runs a source, a table and a learner together.

  When every part is pure, any number of iterations is one compiled program. When the
  source or the table is on the host, Python calls it, and the rest is compiled.

      loop = Loop(source, table, learner)
      state = loop.run(loop.init(jax.random.key(0)), iterations=100)
      state, metrics = loop.report(state)

  Args:
    source: makes the items; None if the table starts full.
    table: holds them.
    learner: learns from them.
    updates_per_iteration: the most learner steps in an iteration. There are fewer
      when the table has no batch ready.
  """

  def __init__(
    self,
    source: Source | None,
    table: Table,
    learner: Learner,
    updates_per_iteration: int = 1,
  ):
    self.source = check('source', source, Source | None)
    self.table = check('table', table, Table)
    self.learner = check('learner', learner, Learner)
    self.updates_per_iteration = check(
      'updates_per_iteration', updates_per_iteration, Count
    )
    self.host_table = table if isinstance(table, HostTable) else None
    self._dataset = jax.device_put(getattr(table, 'dataset', None))
    self._source_every: int = getattr(source, 'every', 1)
    self._source_on_host = getattr(source, 'on_host', False)
    self.on_host: bool = self._source_on_host or self.host_table is not None
    self.lag: int | None = getattr(source, 'lag', None)  # If workers insert.
    # Jitted, so that finding their shapes and compiling them share one trace.
    self._init_learner = jax.jit(lambda key: _strong(self.learner.init(key)))
    self._learner_step = jax.jit(self.learner.step)
    self._init = jax.jit(self._first_state)
    # To find a NaN's origin, JAX runs a program again, and needs its inputs intact.
    donated = () if jax.debug_nans.value else 0
    options = compiler_options(
      only_batches=source is None, batch_size=getattr(table, 'batch_size', None)
    )
    jit = functools.partial(jax.jit, compiler_options=options)
    donating = functools.partial(jit, donate_argnums=donated)
    self._compiled_run = donating(self._run_fused)
    # Otherwise, the largest stages that hold no host part are compiled.
    self._produce: Any = source and source.produce
    self.host_source_seconds = 0.0
    if self._source_on_host:
      self._produce = self._produce_on_host
    if self.host_table:
      self._count = donating(self._count)  # type: ignore[method-assign]
      self._step = donating(self._step)  # type: ignore[method-assign]
      if source and not self._source_on_host:
        self._produce = jit(source.produce)
    elif self.on_host:
      self._learn = donating(self._learn)  # type: ignore[method-assign]

  def init(self, key: Key) -> LoopState:
    """The state before the first iteration."""
    if isinstance(key, jax.core.Tracer) or jax.config.values['jax_disable_jit']:
      return self._init(key)
    return self._init.lower(key).compile(compiler_options(runs_once=True))(key)

  def run(self, state: LoopState, iterations: int) -> LoopState:
    """Runs that many iterations. `state` is used up: keep only the result.

    A host source may cut this short, between iterations, when asked to stop.

    Raises:
      DivergenceError: a metric or the parameters are no longer finite.
    """
    if not self.on_host:
      return self._checked(self._compiled_run(state, self._dataset, iterations))
    with contextlib.suppress(Interrupted):
      for _ in range(iterations):
        state = self._checked(self._iterate(state, self._dataset))
    if self.lag:  # So that the state is whole, and every step taken is counted.
      source, metrics = self.source.settle(state.source)
      metrics = state.metrics.add(tallies.with_prefix('train', metrics))
      state = state._replace(source=source, metrics=metrics)
    return state

  def report(self, state: LoopState) -> tuple[LoopState, dict[str, float]]:
    """Returns the state to go on from, and the metrics since the last report."""
    metrics, values = state.metrics.drain()
    return state._replace(metrics=metrics), values

  def params(self, state: LoopState) -> Tree:
    return self.learner.params(state.learner)

  def readable(self, state: LoopState) -> LoopState:
    """The state, in arrays that this process can read whole."""
    return state

  def counts(self, state: LoopState) -> Counts:
    iterations = counters.read(state.iterations)
    steps = self.source_calls(iterations) * getattr(self.source, 'steps_per_call', 0)
    if hasattr(self.source, 'steps_taken'):
      steps = self.source.steps_taken(state.source)
    return Counts(iterations, steps, counters.read(state.updates))

  def lower(self, state: LoopState) -> jax.stages.Lowered:
    """What `run` compiles at its first call, to compile it sooner or to read it."""
    if not self.on_host:
      return self._compiled_run.lower(state, self._dataset, 1)
    stage: Any = self._step if self.host_table else self._learn
    rest = state._replace(source=())
    if self.host_table:
      sample = self.host_table.sample_spec(state.table)
      return stage.lower(rest._replace(table=()), sample, state.key)
    return stage.lower(rest, self._dataset, *self._produced)

  def most_updates(self, iterations: int) -> int:
    """The learner steps that so many iterations allow."""
    updates = iterations * self.updates_per_iteration
    if hasattr(self.table, 'most_batches'):
      inserts = self.source_calls(iterations)
      return min(updates, self.table.most_batches(self._produced[0], inserts))
    return updates

  def source_calls(self, iterations: int) -> int:
    return -(-iterations // self._source_every)

  @property
  def item_spec(self) -> Items | None:
    """The shapes and dtypes of one insert."""
    return self._produced[0]

  def close(self) -> None:
    """Ends whatever the source and the table started outside XLA."""
    try:
      if self._source_on_host:
        self.source.close()
    finally:
      if self.host_table:
        self.host_table.close()

  def _iterate(self, state: LoopState, dataset: Tree) -> LoopState:
    if self._source_every > 1:
      # A loop of one turn or none: `cond` would copy the table at each iteration.
      state = _repeat(
        functools.partial(self._refill, dataset=dataset),
        state,
        times=jnp.int32(state.iterations[0] % self._source_every == 0),
        while_=lambda _: True,
        in_python=self.on_host,
      )
    key, source_key = _split(state.key, 2)
    source, items, metrics = state.source, None, {}
    if self.source and self._source_every == 1:
      source, items, metrics = self._produce(source, self.params(state), source_key)
    state = self._learn(state._replace(key=key, source=()), dataset, items, metrics)
    return state._replace(source=source)

  def _produce_on_host(self, *arguments: Any) -> Any:
    began = time.monotonic()
    produced = self.source.produce(*arguments)
    self.host_source_seconds += time.monotonic() - began
    return produced

  def _refill(self, state: LoopState, dataset: Tree) -> LoopState:
    # The key changes here, or XLA would lift the work out, and do it every iteration.
    key, source_key = _split(state.key, 2)
    source, items, metrics = self._produce(state.source, self.params(state), source_key)
    return state._replace(
      key=key,
      source=source,
      table=self._table_with(dataset).insert(state.table, items),
      metrics=state.metrics.add(tallies.with_prefix('train', metrics)),
    )

  def _learn(
    self, state: LoopState, dataset: Tree, items: Items | None, metrics: Metrics
  ) -> LoopState:
    table = self._table_with(dataset)
    stored = state.table if items is None else table.insert(state.table, items)
    counted = self._count((state.iterations, state.metrics), metrics)
    return _repeat(
      functools.partial(self._update, table),
      state._replace(table=stored, iterations=counted[0], metrics=counted[1]),
      times=self.updates_per_iteration,
      while_=lambda state: table.can_sample(state.table),
      in_python=self.host_table is not None,
    )

  def _count(self, so_far: Tree, metrics: Metrics) -> Tree:
    iterations, sums = so_far
    return counters.add(iterations), sums.add(tallies.with_prefix('train', metrics))

  def _update(self, table: Table, state: LoopState) -> LoopState:
    key, sample_key, learner_key = _split(state.key, 3)
    stored, sample = table.sample(state.table, sample_key)
    state, priorities = self._step(
      state._replace(key=key, table=()), sample, learner_key
    )
    if priorities is not None:
      stored = table.update_priorities(stored, sample.keys, priorities)
    return state._replace(table=stored)

  def _step(self, state: LoopState, sample: Sample, key: Key) -> tuple[LoopState, Any]:
    learner, metrics, priorities = self._learner_step(state.learner, sample, key)
    state = state._replace(
      learner=learner,
      updates=counters.add(state.updates),
      metrics=state.metrics.add(_learner_metrics(metrics, priorities)),
    )
    return state, priorities

  def _table_with(self, dataset: Tree) -> Table:
    table: Any = self.table
    return table if dataset is None else table.with_dataset(dataset)

  def _run_fused(self, state: LoopState, dataset: Tree, iterations: Any) -> LoopState:
    # The count is an argument, so chunks of any length share one program. Watching
    # the metrics costs next to nothing, and stops at the iteration that diverged.
    return _repeat(
      functools.partial(self._iterate, dataset=dataset),
      state,
      times=iterations,
      while_=lambda state: jnp.isfinite(state.metrics.sums).all(),
    )

  def _checked(self, state: LoopState) -> LoopState:
    if divergence.has_diverged(state.metrics, self.params(state), state.learner):
      parts = self.readable(state)._asdict()
      raise divergence.error(self.counts(state), state.metrics, parts)
    return state

  @functools.cached_property
  def _produced(self) -> tuple[Any, Metrics]:
    """The shapes of the source's items and metrics."""
    learner = jax.eval_shape(self._init_learner, jax.random.key(0))
    params = jax.eval_shape(self.learner.params, learner)
    return self.source.output_spec(params) if self.source else (None, {})

  def _first_state(self, key: Key) -> LoopState:
    key, source_key, learner_key = jax.random.split(key, 3)
    item_spec, source_metrics = self._produced
    table, learner = (
      _strong(self.table.init(item_spec)),
      self._init_learner(learner_key),
    )
    if self.host_table:
      batches = self.updates_per_iteration * self._source_every
      self.host_table.check_pace(item_spec, batches, self.lag)
      sample = self.host_table.sample_spec(table)
    else:
      _, sample = jax.eval_shape(
        lambda dataset: self._table_with(dataset).sample(table, key),
        jax.eval_shape(lambda x: x, self._dataset),
      )
    result = jax.eval_shape(self._learner_step, learner, sample, key)
    _check_step(learner, result, type(self.learner).__name__)
    metrics = {
      **tallies.with_prefix('train', source_metrics),
      **jax.eval_shape(_learner_metrics, *result[1:]),
    }
    params = self.learner.params(learner)
    return LoopState(
      key=key,
      source=_strong(self.source.init(source_key, params)) if self.source else (),
      table=table,
      learner=learner,
      iterations=counters.new(),
      updates=counters.new(),
      metrics=tallies.Tallies.empty(metrics),
    )


def _repeat(
  body: Callable[[LoopState], LoopState],
  state: LoopState,
  times: Any,
  while_: Callable[[LoopState], Any],
  in_python: bool = False,
) -> LoopState:
  if in_python:
    for _ in range(times):
      if not while_(state):
        break
      state = body(state)
    return state
  return jax.lax.while_loop(
    lambda carry: (carry[0] < times) & while_(carry[1]),
    lambda carry: (carry[0] + 1, body(carry[1])),
    (0, state),
  )[1]


@functools.partial(jax.jit, static_argnums=1)
def _split(key: Key, count: int) -> tuple[Key, ...]:
  return tuple(drawing(jax.random.split, key, count))


def _learner_metrics(metrics: Metrics, priorities: Any) -> Metrics:
  if priorities is not None:  # A negative one stops the run, as NaN does.
    mean = jnp.mean(jnp.where(priorities >= 0, priorities, jnp.nan))
    metrics = {**metrics, 'priority': mean}
  return tallies.with_prefix('learner', metrics)


def _check_step(before: Tree, result: Any, learner: str) -> None:
  if not (type(result) is tuple and len(result) == 3 and isinstance(result[1], dict)):
    raise UsageError(
      f'{learner}.step must return three things: the new state, a dictionary of '
      'metrics, and priorities or None.'
    )
  if difference := first_difference(before, result[0]):
    raise UsageError(
      f'{learner}.step must return a state like the one it takes, but {difference}.'
    )


def _strong(tree: Tree) -> Tree:
  """Gives Python scalars a fixed dtype, or the second call would compile anew."""

  def fix(x: Any) -> jax.Array:
    x = jnp.asarray(x)
    return x if is_key(x) else x.astype(x.dtype)

  return jax.tree.map(fix, tree)
