"""Reads a streamed dataset's next batches in a thread, while the learner works.

The loop's key says which they will be. Nothing here is state, and a wrong forecast
costs only time, so results are those of the same dataset in memory.
"""

import concurrent.futures
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from acmelike.core import Tree, counters
from acmelike.core.abilities import ReadsAhead
from acmelike.core.compiling import compiler_options
from acmelike.loop.iteration import Iteration, LoopState

_MOST_BATCHES, _MOST_BYTES = 64, 2**24  # In a window, but it has a whole iteration's.


class _Window(NamedTuple):
  keys: np.ndarray  # The loop's before each of N iterations, and after all: [N + 1, 2].
  dataset: Tree  # With their batches.


class ReadAhead:
  def __init__(self, iteration: Iteration, table: ReadsAhead):
    batches = min(_MOST_BATCHES, _MOST_BYTES // table.streamed_bytes)
    self._table, self._length = table, max(1, batches // iteration.updates)

    def forecast(key: jax.Array) -> Tree:
      keys, sample_keys = iteration.keys_ahead(
        jax.random.wrap_key_data(key), self._length
      )
      return jax.random.key_data(keys), jax.vmap(table.slots_for)(sample_keys)

    self._forecast = jax.jit(forecast, compiler_options=compiler_options())
    self._thread = concurrent.futures.ThreadPoolExecutor(1)
    self._window: _Window | None = None
    self._next: concurrent.futures.Future[_Window] | None = None
    self._updates: int | None = None  # When the last stretch began.

  def dataset_spec(self) -> Tree:
    slots = self._forecast.eval_shape(jax.random.key_data(jax.random.key(0)))[1]
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), slots)
    return jax.eval_shape(lambda x: x, self._table.read_ahead(blank))

  def run(self, run: Callable[..., LoopState], state: LoopState, times: int) -> Any:
    """`run(state, dataset, times)` in stretches, each with its own batches."""
    while times > 0:
      dataset, most = self._for(state)
      before, stretch = counters.read(state.iterations), min(times, most)
      state = run(state, dataset, stretch)
      if counters.read(state.iterations) - before < stretch:  # It failed, or must stop.
        break
      times -= stretch
    return state

  def _for(self, state: LoopState) -> tuple[Tree, int]:
    """A dataset, and the iterations that it serves."""
    key = np.array(jax.random.key_data(state.key))
    before, self._updates = self._updates, counters.read(state.updates)
    if self._window and self._next:
      (found,) = np.nonzero((self._window.keys == key).all(axis=1))
      if len(found) and found[0] < self._length:
        return self._window.dataset, self._length - int(found[0])
      if not len(found) and before == self._updates:  # A table is still warming up.
        return self._window.dataset, self._length
      self._window = self._next.result()
    if not (self._window and (self._window.keys[0] == key).all()):
      self._window = self._read(*jax.device_get(self._forecast(key)))
    # Here, since a program that another thread starts would wait for the learner's.
    forecast = jax.device_get(self._forecast(self._window.keys[-1]))
    self._next = self._thread.submit(self._read, *forecast)
    return self._window.dataset, self._length

  def _read(self, keys: np.ndarray, slots: Tree) -> _Window:
    return _Window(keys, jax.device_put(self._table.read_ahead(slots)))
