"""Ways to repeat an iteration: in one XLA program, or from Python."""

import contextlib
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp

from acmelike.core import HostTable, Tree, find
from acmelike.core.abilities import Flushable, ReadsAhead
from acmelike.core.compiling import compiler_options
from acmelike.core.composition import look_up
from acmelike.core.traits import SourceTraits, TableTraits
from acmelike.errors import Interrupted, SimulatorError
from acmelike.loop import divergence
from acmelike.loop.accumulators import with_prefix
from acmelike.loop.iteration import (
  Iteration,
  LoopState,
  Stage,
  count_iteration,
  repeat_in_xla,
)
from acmelike.loop.read_ahead import ReadAhead

_MANY_ENVS = 256  # From here, acting has products as large as learning has.
_FEW_WEIGHTS, _FEW_PRODUCTS = 2**15, 2**23


def run_fused(iteration: Iteration, state: LoopState, dataset: Tree, times: Any) -> Any:
  # The count is an argument, so chunks of any length share one program. Watching the
  # metrics costs next to nothing, and stops at the iteration that diverged.
  body = functools.partial(iteration, dataset=dataset)
  return repeat_in_xla(body, state, times, lambda x: jnp.isfinite(x.metrics.sums).all())


def options_for(iteration: Iteration) -> dict[str, Any]:
  """The compiler's, by the sizes of the batches and of the policy."""
  source, batch_size = iteration.source, TableTraits.of(iteration.table).batch_size
  field = SourceTraits.of(source).row_count_field
  only_batches = not source or bool(field and look_up(source, field) >= _MANY_ENVS)
  steps = source.steps_per_call if source else 0
  steps = batch_size if isinstance(batch_size, int) else steps
  weights = sum(x.size for x in jax.tree.leaves(iteration.params_spec))
  return compiler_options(
    only_batches=only_batches,
    is_small=weights <= _FEW_WEIGHTS and steps * weights <= _FEW_PRODUCTS,
    batch_size=batch_size,
  )


def compiled(stage: Stage, iteration: Iteration, donate: bool = True) -> Any:
  # To find a NaN's origin, JAX runs a program again, and needs its inputs intact.
  donated = 0 if donate and not jax.debug_nans.value else ()
  return jax.jit(stage, donate_argnums=donated, compiler_options=options_for(iteration))


def _read_ahead(iteration: Iteration) -> ReadAhead | None:
  table = find(ReadsAhead, iteration.table)
  return ReadAhead(iteration, table) if table and table.streamed_bytes else None


class FusedDriver:
  source_seconds = 0.0  # Within one program, acting cannot be told from learning.

  def __init__(self, iteration: Iteration):
    self._run = compiled(functools.partial(run_fused, iteration), iteration)
    self._reader = _read_ahead(iteration)

  def run(
    self, state: LoopState, dataset: Tree, times: int, check: Stage, keep: Stage
  ) -> LoopState:
    if self._reader:
      return check(self._reader.run(self._run, state, times))
    return check(self._run(state, dataset, times))

  def lower(self, state: LoopState, dataset: Tree, produced: Any) -> jax.stages.Lowered:
    dataset = self._reader.dataset_spec() if self._reader else dataset
    return self._run.lower(state, dataset, 1)


class HostedDriver:
  """Compiles the largest stages that hold no host source or table."""

  def __init__(self, iteration: Iteration):
    self.source_seconds, self._iteration = 0.0, iteration
    source, self._table = iteration.source, find(HostTable, iteration.table)
    traits, self._reader = SourceTraits.of(source), _read_ahead(iteration)
    # With no lag there is nothing to flush, and adding zeros would re-round the sums.
    self._ahead = find(Flushable, source) if traits.lag != 0 else None
    self._produce: Any = source and compiled(source.produce, iteration, donate=False)
    if traits.on_host:
      self._produce = self._timed_produce
    self._stage = self._learn = compiled(iteration.learn, iteration)
    if self._table:
      self._stage = compiled(iteration.step, iteration)
      count = compiled(count_iteration, iteration)
      self._learn = functools.partial(
        iteration.learn, count=count, step=self._stage, repeat=_repeat_in_python
      )

  def run(
    self, state: LoopState, dataset: Tree, times: int, check: Stage, keep: Stage
  ) -> LoopState:
    run = functools.partial(self._run, check=check, keep=keep)
    if self._reader:
      return self._reader.run(run, state, times)
    return run(state, dataset, times)

  def _run(
    self, state: LoopState, dataset: Tree, times: int, check: Stage, keep: Stage
  ) -> LoopState:
    stages = self._produce, self._learn, _repeat_in_python
    with contextlib.suppress(Interrupted):
      for _ in range(times):
        state = check(self._iteration(state, dataset, *stages))
    if self._ahead:  # So that the state is whole, and every step taken is counted.
      source, metrics = self._ahead.flush(state.source)
      sums = state.metrics.add(with_prefix('train', metrics))
      state = state._replace(source=source, metrics=sums)
      state = self._iteration.observed(state, metrics)
    return state

  def lower(self, state: LoopState, dataset: Tree, produced: Any) -> jax.stages.Lowered:
    rest = state._replace(source=())
    if self._table:
      sample = self._table.sample_spec(state.table)
      return self._stage.lower(rest._replace(table=()), sample, state.key)
    dataset = self._reader.dataset_spec() if self._reader else dataset
    return self._stage.lower(rest, dataset, *produced)

  def _timed_produce(self, *arguments: Any) -> Any:
    assert self._iteration.source
    began = time.monotonic()
    produced = self._iteration.source.produce(*arguments)
    self.source_seconds += time.monotonic() - began
    return produced


class OverlappingDriver(HostedDriver):
  """The learner updates from the table as it stands, while a host source produces.

  The two meet at the end of each iteration, so a run repeats exactly. Items reach the
  learner one iteration later than otherwise, which is a lag of 1.
  """

  def __init__(self, iteration: Iteration):
    super().__init__(iteration)
    self._for_source = compiled(iteration.for_source, iteration, donate=False)
    self._update = compiled(iteration.update, iteration)
    self._store = compiled(iteration.store, iteration)

  def _run(
    self, state: LoopState, dataset: Tree, times: int, check: Stage, keep: Stage
  ) -> LoopState:
    try:
      for _ in range(times):
        source = state.source
        key, params, source_key = self._for_source(state.key, state.learner)
        # So that no simulator gets NaN. The whole state takes long to look through.
        if not divergence.is_finite((params, state.metrics)):
          check(state)
        # XLA returns at once, and updates in its own threads.
        rest = self._update(state._replace(key=key, source=()), dataset)
        keep(state := rest._replace(source=source))
        source, items, metrics = self._produce(source, params, source_key)
        # Without the learner, whose many arrays take long to pass.
        stored = self._store(rest._replace(learner=()), dataset, items, metrics)
        state = stored._replace(source=source, learner=rest.learner)
        keep(state := self._iteration.observed(state, metrics))
    except Interrupted:
      pass
    except SimulatorError:
      check(state)  # It will be saved.
      raise
    return check(state)

  def lower(self, state: LoopState, dataset: Tree, produced: Any) -> jax.stages.Lowered:
    dataset = self._reader.dataset_spec() if self._reader else dataset
    return self._update.lower(state._replace(source=()), dataset)


def _repeat_in_python(body: Stage, state: LoopState, times: Any, while_: Stage) -> Any:
  for _ in range(times):
    if not while_(state):
      break
    state = body(state)
  return state
