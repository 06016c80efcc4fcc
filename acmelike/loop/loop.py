"""One iteration: the source produces, the table stores, the learner learns."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, check
from acmelike.core import Items, Key, Learner, Metrics, Source, Table, Tree
from acmelike.core.trees import is_key, non_finite_paths
from acmelike.errors import DivergenceError, Interrupted
from acmelike.loop import tallies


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
  source is on the host, Python calls it, and the rest of each iteration is compiled.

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
    self.on_host: bool = getattr(source, 'on_host', False)
    # Jitted, so that finding their shapes and compiling them share one trace.
    self._init_learner = jax.jit(self.learner.init)
    self._learner_step = jax.jit(self.learner.step)
    self._init = jax.jit(self._first_state)
    # To find a NaN's origin, JAX runs a program again, and needs its inputs intact.
    donated = () if jax.config.jax_debug_nans else 0
    self._compiled_learn = jax.jit(self._learn, donate_argnums=donated)
    self._compiled_run = jax.jit(self._run_fused, donate_argnums=donated)
    self._compiled_is_sound = jax.jit(self._is_sound)

  def init(self, key: Key) -> LoopState:
    return self._init(key)

  def run(self, state: LoopState, iterations: int) -> LoopState:
    """Runs that many iterations. `state` is used up: keep only the result.

    A host source may cut this short, between iterations, when asked to stop.

    Raises:
      DivergenceError: a metric or the parameters are no longer finite.
    """
    if self.on_host:
      state, is_sound = self._run_on_host(state, iterations)
    else:
      state, is_sound = self._compiled_run(state, iterations)
    if not is_sound:
      raise DivergenceError(self._describe_divergence(state))
    return state

  def report(self, state: LoopState) -> tuple[LoopState, dict[str, float]]:
    """Returns the metrics since the last report, and the state to go on from."""
    kept, values = tallies.drain(state.metrics, self._specs[1])
    return state._replace(metrics=kept), values

  def params(self, state: LoopState) -> Tree:
    return self.learner.params(state.learner)

  def counts(self, state: LoopState) -> Counts:
    iterations = tallies.read_counter(state.iterations)
    steps = iterations * self.source.steps_per_call if self.source else 0
    return Counts(iterations, steps, tallies.read_counter(state.updates))

  def compile(self, state: LoopState) -> None:
    """Compiles now what `run` would at its first call, given a state or its shapes."""
    if self.on_host:
      self._compiled_learn.lower(state, *self._source_spec).compile()
    else:
      self._compiled_run.lower(state, 1).compile()

  def close(self) -> None:
    """Ends the source's simulators, if it has any."""
    if self.on_host:
      self.source.close()

  def _iterate(self, state: LoopState, learn: Callable[..., LoopState]) -> LoopState:
    key, source_key = jax.random.split(state.key)
    source, items, metrics = state.source, None, {}
    if self.source:
      source, items, metrics = self.source.produce(
        source, self.params(state), source_key
      )
    state = learn(state._replace(key=key, source=None), items, metrics)
    return state._replace(source=source)

  def _learn(
    self, state: LoopState, items: Items | None, metrics: Metrics
  ) -> LoopState:
    state = state._replace(
      table=state.table if items is None else self.table.insert(state.table, items),
      iterations=tallies.increment(state.iterations),
      metrics=tallies.add(state.metrics, tallies.with_prefix('train', metrics)),
    )
    return _repeat(
      self._update,
      state,
      times=self.updates_per_iteration,
      while_=lambda state: self.table.can_sample(state.table),
    )

  def _update(self, state: LoopState) -> LoopState:
    key, sample_key, learner_key = jax.random.split(state.key, 3)
    table, sample = self.table.sample(state.table, sample_key)
    learner, metrics, priorities = self._learner_step(
      state.learner, sample, learner_key
    )
    if priorities is not None:
      table = self.table.update_priorities(table, sample.keys, priorities)
    return state._replace(
      key=key,
      table=table,
      learner=learner,
      updates=tallies.increment(state.updates),
      metrics=tallies.add(state.metrics, tallies.with_prefix('learner', metrics)),
    )

  def _run_fused(self, state: LoopState, iterations: Any) -> tuple[LoopState, Any]:
    # The count is an argument, so chunks of any length share one program. Watching
    # the metrics costs next to nothing, and stops at the iteration that diverged.
    state = _repeat(
      functools.partial(self._iterate, learn=self._learn),
      state,
      times=iterations,
      while_=lambda state: _all_finite(state.metrics),
    )
    return state, self._is_sound(state)

  def _run_on_host(self, state: LoopState, iterations: int) -> tuple[LoopState, Any]:
    for _ in range(iterations):
      try:
        state = self._iterate(state, learn=self._compiled_learn)
      except Interrupted:
        break
      if not self._compiled_is_sound(state._replace(source=None, table=None)):
        return state, False
    return state, True

  def _is_sound(self, state: LoopState) -> jax.Array:
    # A learner's other state may hold infinity on purpose, but never NaN.
    no_nan = [~jnp.isnan(x).any() for x in _floats(state.learner)]
    return jnp.array([_all_finite((state.metrics, self.params(state))), *no_nan]).all()

  def _describe_divergence(self, state: LoopState) -> str:
    counts = self.counts(state)
    lines = [
      f'Training diverged by iteration {counts.iterations:,} (step {counts.steps:,}, '
      f'update {counts.updates:,}). NaN or infinity is in:'
    ]
    for part in ('source', 'table', 'learner', 'metrics'):
      if paths := non_finite_paths(getattr(state, part)):
        more = f' and {len(paths) - 4} more' if len(paths) > 4 else ''
        lines.append(f'  the {part}: {", ".join(paths[:4])}{more}')
    return '\n'.join(lines)

  @functools.cached_property
  def _source_spec(self) -> tuple[Any, Metrics]:
    """The shapes of the source's items and metrics."""
    learner = jax.eval_shape(self._init_learner, jax.random.key(0))
    params = jax.eval_shape(self.learner.params, learner)
    return self.source.output_spec(params) if self.source else (None, {})

  @functools.cached_property
  def _specs(self) -> tuple[Any, Metrics]:
    """The shapes of one insert, and of all metrics."""
    item_spec, source_metrics = self._source_spec

    def learner_metrics(key: Key) -> Metrics:
      _, sample = self.table.sample(self.table.init(item_spec), key)
      return self._learner_step(_strong(self._init_learner(key)), sample, key)[1]

    metrics = jax.eval_shape(learner_metrics, jax.random.key(0))
    return item_spec, {
      **tallies.with_prefix('train', source_metrics),
      **tallies.with_prefix('learner', metrics),
    }

  def _first_state(self, key: Key) -> LoopState:
    key, source_key, learner_key = jax.random.split(key, 3)
    item_spec, metrics = self._specs
    learner = self._init_learner(learner_key)
    params = self.learner.params(learner)
    state = LoopState(
      key=key,
      source=self.source.init(source_key, params) if self.source else (),
      table=self.table.init(item_spec),
      learner=learner,
      iterations=tallies.new_counter(),
      updates=tallies.new_counter(),
      metrics=tallies.new_tallies(metrics),
    )
    return _strong(state)


def _repeat(
  body: Callable[[LoopState], LoopState],
  state: LoopState,
  times: Any,
  while_: Callable[[LoopState], Any],
) -> LoopState:
  return jax.lax.while_loop(
    lambda carry: (carry[0] < times) & while_(carry[1]),
    lambda carry: (carry[0] + 1, body(carry[1])),
    (0, state),
  )[1]


def _floats(tree: Tree) -> list[jax.Array]:
  return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]


def _all_finite(tree: Tree) -> jax.Array:
  return jnp.array([jnp.isfinite(x).all() for x in _floats(tree)], bool).all()


def _strong(tree: Tree) -> Tree:
  """Gives Python scalars a fixed dtype, or the second call would compile anew."""

  def fix(x: Any) -> jax.Array:
    x = jnp.asarray(x)
    return x if is_key(x) else x.astype(x.dtype)

  return jax.tree.map(fix, tree)
