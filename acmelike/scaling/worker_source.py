"""A source whose rows are played by workers, which insert their items themselves."""

import collections
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Items, Key, Mean, Metrics, Source, Tree
from acmelike.core.compiling import compiler_options
from acmelike.core.division import Division, play
from acmelike.core.metrics import pooled
from acmelike.core.trees import is_key
from acmelike.errors import UsageError
from acmelike.replay import ReverbTable
from acmelike.replay.reverb.connection import Destination, Writer
from acmelike.scaling.ray_cluster import Cluster


class _Order(NamedTuple):
  """One worker's share of one version of the parameters."""

  rows: Tree  # Their state; None to go on from where the last order left them.
  key: np.ndarray
  destination: Destination
  first_key: int  # Of the items, which thus carry their version and their row.
  priority: float


class _Player:
  """In a worker."""

  def __init__(self, part: Source, number: int):
    self._number, self._rows = number, None
    self._writer: Writer | None = None
    self._play = functools.partial(play, part)
    if not getattr(part, 'on_host', False):
      self._play = jax.jit(self._play, compiler_options=compiler_options())  # type: ignore[assignment]

  def obey(self, order: _Order, params: Tree) -> Tree:
    self._writer = self._writer or Writer(order.destination)
    rows = self._rows if order.rows is None else order.rows
    key = _own_key(order.key, self._number)
    self._rows, items, metrics, outcomes = self._play(rows, params, key)
    self._writer.write(items, order.first_key, order.priority)
    return jax.device_get((self._rows, metrics, outcomes))


class WorkerSource:
  """Each `produce` orders one version's items, and collects those of `lag` before.

  The state is that of the whole source, as the workers last handed it back. So a
  checkpoint is whole, and a new worker takes over where a lost one began.
  """

  on_host = True

  def __init__(
    self,
    source: Source,
    table: ReverbTable,
    cluster: Cluster,
    num_workers: int,
    lag: int,
  ):
    self._source, self._table, self._cluster, self.lag = source, table, cluster, lag
    self._division = division = Division(source)
    if division.num_rows < num_workers:
      raise UsageError(
        f'{type(source).__name__}.{division.field} = {division.num_rows} is too few '
        f'for RayWorkers.num_workers = {num_workers}: each needs at least one.'
      )
    if lag and division.shared_fields:
      raise UsageError(f'A {type(source).__name__} needs RayWorkers.lag = 0.')
    edges = [division.num_rows * i // num_workers for i in range(num_workers + 1)]
    self._slices = [slice(*pair) for pair in itertools.pairwise(edges)]
    self._workers = [
      cluster.worker(
        f'Worker {i}',
        functools.partial(_Player, division.part(rows.stop - rows.start), i),
      )
      for i, rows in enumerate(self._slices)
    ]
    self._keys: collections.deque[Key] = collections.deque()  # Of what is on order.
    self._regroup = jax.jit(division.regroup, compiler_options=compiler_options())
    self.steps_per_call, self.init = source.steps_per_call, source.init
    for optional in ('steps_taken', 'artifacts', 'lifetimes'):
      if hasattr(source, optional):
        setattr(self, optional, getattr(source, optional))
    self._has_begun = False

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    items, metrics = self._source.output_spec(params)
    self._num_items = len(items.valid)
    return items, {**metrics, 'lag': Mean(np.float32(0), np.float32(0))}

  def produce(self, state: Tree, params: Tree, key: Key) -> tuple[Tree, Any, Metrics]:
    connection = self._table.connection()
    if not self._has_begun:
      self._check_reach(connection)
    # Copies: the learner's step overwrites its own, and an order may be sent again.
    params = jax.tree.map(np.array, params)
    first_key = connection.reserve_keys(self._num_items)
    items_a_row = self._num_items // self._division.num_rows
    for worker, rows in zip(self._workers, self._slices, strict=True):
      order = _Order(
        rows=None if self._keys else self._rows_of(state, rows),
        key=np.asarray(jax.random.key_data(key)),
        destination=connection.destination,
        first_key=first_key + rows.start * items_a_row,
        priority=connection.priority,
      )
      worker.submit('obey', order, params)
    self._keys.append(key)
    state, metrics = self._collect(state, down_to=self.lag)
    return state, None, metrics

  def settle(self, state: Tree) -> tuple[Tree, Metrics]:
    """Collects all that is on order."""
    return self._collect(state, down_to=0)

  def close(self) -> None:
    self._keys.clear()
    for worker in self._workers:
      worker.close()

  def _collect(self, state: Tree, down_to: int) -> tuple[Tree, Metrics]:
    division, reports = self._division, []
    shared: Metrics = {}
    while len(self._keys) > down_to:
      key = self._keys.popleft()
      rows, metrics, outcomes = zip(
        *(
          worker.result(functools.partial(self._from_the_start, state, rows))
          for worker, rows in zip(self._workers, self._slices, strict=True)
        ),
        strict=True,
      )
      state = division.with_rows(state, jax.tree.map(_join, *rows))
      if division.shared_fields:
        state, shared = self._regroup(state, jax.tree.map(_join, *outcomes), key)
      reports += [{**each, 'lag': Mean(len(self._keys), 1)} for each in metrics]
    if not reports:
      return state, {}
    sums = jax.tree.map(lambda *x: np.sum(x, dtype=np.float32), *reports)
    return state, {**pooled(sums, lambda same: same, len(reports)), **shared}

  def _rows_of(self, state: Tree, rows: slice) -> Tree:
    return jax.tree.map(lambda x: x[rows], jax.device_get(self._division.rows(state)))

  def _from_the_start(self, state: Tree, rows: slice, arguments: tuple) -> tuple:
    order, params = arguments
    return order._replace(rows=self._rows_of(state, rows)), params

  def _check_reach(self, connection: Any) -> None:
    if connection.server and self._cluster.has_other_hosts():
      raise UsageError(
        "Workers on the cluster's other hosts cannot reach this run's own Reverb "
        'server. Run `acmelike serve --public`, and bind ReverbTable.address.'
      )
    self._has_begun = True


@jax.jit
def _own_key(key_data: jax.Array, number: int) -> Key:
  return jax.random.fold_in(jax.random.wrap_key_data(key_data), number)


def _join(*pieces: Any) -> Any:
  return (jnp if is_key(pieces[0]) else np).concatenate(pieces)
