"""The fused loop under `shard_map`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from acmelike.core import Key, Tree, across
from acmelike.core.division import part_of_table
from acmelike.core.trees import by_path, is_key
from acmelike.errors import UsageError
from acmelike.loop import Loop, LoopState
from acmelike.scaling.device_parts import LearnerPart, SourcePart, TablePart

_SPLIT, _COPIED = PartitionSpec(across.AXIS), PartitionSpec()


class DeviceLoop(Loop):
  """Every device runs the ordinary loop on its part of the source and of the table.

  The source's rows are split among the devices. The table's leaves gain a first axis,
  with one table for each. All else is the same on all, and is kept on the first.
  """

  def __init__(self, whole: Loop, mesh: Mesh):
    super().__init__(
      whole.source, whole.table, whole.learner, whole.updates_per_iteration
    )
    self._mesh = mesh
    self._source_part = SourcePart(whole.source, mesh.size) if whole.source else None
    self._each = Loop(
      self._source_part,
      TablePart(part_of_table(whole.table, mesh.size)),
      LearnerPart(whole.learner),
      whole.updates_per_iteration,
    )
    self._placed_dataset = None

  def run(self, state: LoopState, iterations: int) -> LoopState:
    state, differs = self._run_on_all(state, iterations)
    state = self._checked(state)
    if differs.any():
      name = list(by_path(state.learner))[int(differs.argmax())]
      raise UsageError(
        f"{type(self.learner).__name__}'s {name} differs between devices. A learner "
        'must reduce what it takes from its batch, by acmelike.core.across.'
      )
    return state

  def lower(self, state: LoopState) -> jax.stages.Lowered:
    def shapes(tree: Tree, specs: Tree) -> Tree:
      return jax.tree.map(
        lambda x, spec: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._on(spec)),
        tree,
        specs,
      )

    copied = jax.tree.map(lambda _: _COPIED, self._dataset)
    return self._compiled_run.lower(
      shapes(state, self._specs(state)), shapes(self._dataset, copied), 1
    )

  def _run_on_all(self, state: LoopState, iterations: int) -> tuple[LoopState, Any]:
    if self._placed_dataset is None:
      self._placed_dataset = jax.tree.map(
        lambda x: self._put(x, _COPIED), self._dataset
      )
    specs = self._specs(state)
    state, differs = self._compiled_run(
      jax.tree.map(self._put, state, specs), self._placed_dataset, iterations
    )
    state = jax.tree.map(
      lambda x, spec: x if spec == _SPLIT else x.addressable_data(0), state, specs
    )
    return state, differs.addressable_data(0)

  def _on(self, spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(self._mesh, spec)

  def _put(self, array: Any, spec: PartitionSpec) -> jax.Array:
    return jax.device_put(array, self._on(spec))

  def _specs(self, state: LoopState) -> LoopState:
    def split(tree: Tree) -> Tree:
      return jax.tree.map(lambda _: _SPLIT, tree)

    specs = jax.tree.map(lambda _: _COPIED, state)
    if self._source_part:
      division = self._source_part.division
      rows = split(division.rows(state.source))
      specs = specs._replace(source=division.with_rows(specs.source, rows))
    return specs._replace(table=split(state.table))

  def _first_state(self, key: Key) -> LoopState:
    tables = jax.vmap(
      lambda: self._each.table.init(self._each.item_spec), axis_size=self._mesh.size
    )()
    state = super()._first_state(key)._replace(table=tables)
    jax.eval_shape(self._run_fused, state, self._dataset, 1)  # Misfits show at once.
    return state

  def _run_fused(self, state: LoopState, dataset: Tree, iterations: Any) -> Any:
    def run(state: LoopState, dataset: Tree, iterations: Any) -> Any:
      state = state._replace(table=jax.tree.map(lambda x: x[0], state.table))
      with across.devices(self._mesh.size):
        state = self._each._run_fused(state, dataset, iterations)
        differs = _differs(state.learner)
      return state._replace(table=jax.tree.map(lambda x: x[None], state.table)), differs

    specs = self._specs(state)
    return jax.shard_map(
      run,
      mesh=self._mesh,
      in_specs=(specs, _COPIED, _COPIED),
      out_specs=(specs, _COPIED),
      check_vma=False,  # With it, JAX sums gradients itself, and refuses rlax's scans.
    )(state, dataset, iterations)


def _differs(tree: Tree) -> jax.Array:
  """For each leaf, whether the devices' sums of it differ."""
  leaves = [jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree)]
  sums = jnp.array([jnp.sum(x, dtype=jnp.float32) for x in leaves])
  return across.maximum(sums) > -across.maximum(-sums)
