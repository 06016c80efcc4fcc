"""The fused loop under `shard_map`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from acmelike.core import Key, Tree, across
from acmelike.core.sharding import shard_of_table
from acmelike.core.trees import by_path, is_key, take
from acmelike.errors import UsageError
from acmelike.loop import Loop, LoopState
from acmelike.loop.drivers import compiled, run_fused
from acmelike.scaling.shards import LearnerShard, SourceShard, TableShard

_SHARDED, REPLICATED = PartitionSpec(across.AXIS), PartitionSpec()


class DeviceLoop(Loop):
  """Every device runs the ordinary loop on its shard of the source and of the table.

  The source's state is sharded along its batch. The table's leaves gain a first axis,
  with one table for each device. All else is replicated, and is kept on the first.
  """

  def __init__(self, whole: Loop, mesh: Mesh):
    super().__init__(
      whole.source, whole.table, whole.learner, whole.updates_per_iteration
    )
    self._mesh = mesh
    self._source_shard = SourceShard(whole.source, mesh.size) if whole.source else None
    self._each = Loop(
      self._source_shard,
      TableShard(shard_of_table(whole.table, mesh.size)),
      LearnerShard(whole.learner),
      whole.updates_per_iteration,
    )
    self._compiled_run = compiled(self._run_sharded, self.iteration)
    self._placed_dataset = None

  def iterate(self, state: LoopState) -> LoopState:
    raise UsageError('A loop on several devices has no single iteration. Call run.')

  def run(self, state: LoopState, iterations: int, keep: Any = None) -> LoopState:
    state, differs = self._run_on_all(state, iterations)
    state = self.checked(state)
    if differs.any():
      name = list(by_path(state.learner))[int(differs.argmax())]
      raise UsageError(
        f"{type(self.learner).__name__}'s {name} differs between devices. A learner "
        'must reduce what it takes from its batch, by acmelike.core.across.'
      )
    return state

  def lower(self, state: LoopState) -> jax.stages.Lowered:
    def placed(x: Any, spec: PartitionSpec = REPLICATED) -> Any:
      return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._on(spec))

    state = jax.tree.map(placed, state, self._specs(state))
    return self._compiled_run.lower(state, jax.tree.map(placed, self._dataset), 1)

  def _run_on_all(self, state: LoopState, iterations: int) -> tuple[LoopState, Any]:
    if self._placed_dataset is None:
      self._placed_dataset = jax.tree.map(self._put, self._dataset)
    specs = self._specs(state)
    state, differs = self._compiled_run(
      jax.tree.map(self._put, state, specs), self._placed_dataset, iterations
    )
    state = jax.tree.map(
      lambda x, spec: x if spec == _SHARDED else x.addressable_data(0), state, specs
    )
    return state, differs.addressable_data(0)

  def _on(self, spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(self._mesh, spec)

  def _put(self, array: Any, spec: PartitionSpec = REPLICATED) -> jax.Array:
    return jax.device_put(array, self._on(spec))

  def _specs(self, state: LoopState) -> LoopState:
    specs = jax.tree.map(lambda _: REPLICATED, state)
    sharded = jax.tree.map(lambda _: _SHARDED, state)
    if self._source_shard:
      sharding = self._source_shard.sharding
      batched = sharding.batched(sharded.source)
      specs = specs._replace(source=sharding.with_batched(specs.source, batched))
    return specs._replace(table=sharded.table)

  def _first_state(self, key: Key) -> LoopState:
    tables = jax.vmap(
      lambda: self._each.table.init(self._each.item_spec), axis_size=self._mesh.size
    )()
    state = super()._first_state(key)._replace(table=tables)
    jax.eval_shape(self._run_sharded, state, self._dataset, 1)  # Misfits show at once.
    return state

  def _run_sharded(self, state: LoopState, dataset: Tree, iterations: Any) -> Any:
    def run(state: LoopState, dataset: Tree, iterations: Any) -> Any:
      state = state._replace(table=take(state.table, 0))
      with across.devices(self._mesh.size):
        state = run_fused(self._each.iteration, state, dataset, iterations)
        differs = _differs(state.learner)
      return state._replace(table=jax.tree.map(lambda x: x[None], state.table)), differs

    specs = self._specs(state)
    return jax.shard_map(
      run,
      mesh=self._mesh,
      in_specs=(specs, REPLICATED, REPLICATED),
      out_specs=(specs, REPLICATED),
      check_vma=False,  # With it, JAX sums gradients itself, and refuses rlax's scans.
    )(state, dataset, iterations)


def _differs(tree: Tree) -> jax.Array:
  """For each leaf, whether the devices' sums of it differ."""
  leaves = [jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree)]
  sums = jnp.array([jnp.sum(x, dtype=jnp.float32) for x in leaves])
  return across.maximum(sums) > -across.maximum(-sums)
