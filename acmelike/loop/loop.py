"""The loop: its first state, its counts, and the driver that suits its components."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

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
  find,
)
from acmelike.core.abilities import Closeable, CountsSteps, HoldsDataset, RateLimited
from acmelike.core.compiling import compiler_options
from acmelike.core.traits import LearnerTraits, SourceTraits
from acmelike.core.trees import first_difference, strongly_typed
from acmelike.errors import UsageError
from acmelike.loop import accumulators, divergence
from acmelike.loop.drivers import FusedDriver, HostedDriver, OverlappingDriver
from acmelike.loop.iteration import Iteration, LoopState, learner_metrics


class Counts(NamedTuple):
  iterations: int
  steps: int  # Of environments.
  updates: int  # Of the learner.


class Loop:
  """Runs a source, a table and a learner together.

  When all three are pure, any number of iterations is one compiled program. When the
  source or the table is on the host, Python calls it, and the rest is compiled. A
  learner that tolerates a lag updates while such a source produces.

      loop = Loop(source, table, learner)
      state = loop.run(loop.init(jax.random.key(0)), iterations=100)
      state, metrics = loop.report(state)

  Args:
    source: makes the items; None if the table starts full.
    table: holds them: a replay buffer, a queue or a dataset.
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
    self.host_table, traits = find(HostTable, table), SourceTraits.of(source)
    self.on_host: bool = traits.on_host or self.host_table is not None
    self.lag, self._source_every = traits.lag, traits.every
    self.steps_per_call: int = source.steps_per_call if source else 0
    self.iteration = Iteration(source, table, learner, self.updates_per_iteration)
    self.overlaps = (
      traits.on_host
      and traits.every == 1
      and self.host_table is None
      and LearnerTraits.of(learner).max_lag >= 1
    )
    holder = find(HoldsDataset, table)
    self._dataset = jax.device_put(holder.dataset if holder else None)
    # Jitted, so that finding its shapes and compiling it share one trace.
    self._init = jax.jit(self._first_state)

  @functools.cached_property
  def driver(self) -> FusedDriver | HostedDriver:
    hosted = OverlappingDriver if self.overlaps else HostedDriver
    return (hosted if self.on_host else FusedDriver)(self.iteration)

  def init(self, key: Key) -> LoopState:
    """The state before the first iteration."""
    if isinstance(key, jax.core.Tracer) or jax.config.values['jax_disable_jit']:
      return self._init(key)
    return self._init.lower(key).compile(compiler_options(runs_once=True))(key)

  def iterate(self, state: LoopState) -> LoopState:
    """One iteration, as a pure function to `jax.jit`, `jax.lax.scan` or `jax.vmap`."""
    if self.on_host:
      raise UsageError('A loop with a host source or table is not pure. Call run.')
    return self.iteration(state, self._dataset)

  def run(
    self,
    state: LoopState,
    iterations: int,
    keep: Callable[[LoopState], None] = lambda state: None,
  ) -> LoopState:
    """Runs that many iterations. `state` is used up: keep only the result.

    A host source may cut this short, between iterations, when asked to stop. If
    the learner overlaps with it, `keep` gets the state to save should the source fail.

    Raises:
      DivergenceError: a metric or the parameters are no longer finite.
    """
    return self.driver.run(state, self._dataset, iterations, self.checked, keep)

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
    steps = self.source_calls(iterations) * self.steps_per_call
    if counter := find(CountsSteps, self.source):
      steps = counter.steps_taken(state.source)
    return Counts(iterations, steps, counters.read(state.updates))

  def lower(self, state: LoopState) -> jax.stages.Lowered:
    """What `run` compiles at its first call, to compile it sooner or to read it."""
    return self.driver.lower(state, self._dataset, self._produced)

  def most_updates(self, iterations: int) -> int:
    """The learner steps that so many iterations allow."""
    iterations = max(iterations - self.overlaps, 0)  # The last items come too late.
    updates = iterations * self.updates_per_iteration
    if limit := find(RateLimited, self.table):
      inserts = self.source_calls(iterations)
      return min(updates, limit.most_batches(self._produced[0], inserts))
    return updates

  def source_calls(self, iterations: int) -> int:
    return -(-iterations // self._source_every)

  @property
  def item_spec(self) -> Items | None:
    """The shapes and dtypes of one insert."""
    return self._produced[0]

  @property
  def batch_spec(self) -> Sample:
    """The shapes and dtypes of one batch."""
    return self._sample_spec(jax.eval_shape(lambda: self.table.init(self.item_spec)))

  def _sample_spec(self, table_state: Tree) -> Sample:
    if self.host_table:
      return self.host_table.sample_spec(table_state)
    table_with = self.iteration.table_with
    return jax.eval_shape(
      lambda state, dataset: table_with(dataset).sample(state, jax.random.key(0)),
      *jax.eval_shape(lambda *x: x, table_state, self._dataset),
    )[1]

  def close(self) -> None:
    """Ends whatever the source and the table started outside XLA."""
    with contextlib.ExitStack() as stack:
      for component in (self.table, self.source):
        if resource := find(Closeable, component):
          stack.callback(resource.close)

  def checked(self, state: LoopState) -> LoopState:
    """The state, unless it has diverged."""
    if divergence.has_diverged(state, self.params(state)):
      raise divergence.error(self.counts(state), self.readable(state))
    return state

  @functools.cached_property
  def _produced(self) -> tuple[Any, Metrics]:
    """The shapes of the source's items and metrics."""
    params = self.iteration.params_spec
    return self.source.output_spec(params) if self.source else (None, {})

  def _first_state(self, key: Key) -> LoopState:
    key, source_key, learner_key = jax.random.split(key, 3)
    item_spec, source_metrics = self._produced
    table = strongly_typed(self.table.init(item_spec))
    learner = self.iteration.init_learner(learner_key)
    if self.host_table:
      batches = self.updates_per_iteration * self._source_every
      self.host_table.check_pace(item_spec, batches, self.lag)
    sample = self._sample_spec(table)
    result = jax.eval_shape(self.iteration.learner_step, learner, sample, key)
    _check_step(learner, sample, result, type(self.learner).__name__)
    metrics = {
      **accumulators.with_prefix('train', source_metrics),
      **jax.eval_shape(learner_metrics, *result[1:]),
    }
    params = self.learner.params(learner)
    return LoopState(
      key=key,
      source=strongly_typed(
        self.source.init(source_key, params) if self.source else ()
      ),
      table=table,
      learner=learner,
      iterations=counters.new(),
      updates=counters.new(),
      metrics=accumulators.MetricAccumulators.empty(metrics),
    )


def _check_step(before: Tree, sample: Sample, result: Any, learner: str) -> None:
  if not (type(result) is tuple and len(result) == 3 and isinstance(result[1], dict)):
    raise UsageError(
      f'{learner}.step must return three things: the new state, a dictionary of '
      'metrics, and priorities or None.'
    )
  if difference := first_difference(before, result[0]):
    raise UsageError(
      f'{learner}.step must return a state like the one it takes, but {difference}.'
    )
  if result[2] is not None and result[2].shape != sample.keys.shape:
    raise UsageError(
      f'{learner}.step must return None or a priority for each item, of shape '
      f'{sample.keys.shape}, but they have shape {result[2].shape}.'
    )
