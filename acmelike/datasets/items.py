"""Logged episodes through an adder, once, as if a source were generating them."""

import functools
import hashlib
import math
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np

from acmelike.core import (
  Adder,
  EpisodeTotals,
  Step,
  Tree,
  costs,
  protocols,
  streams,
)
from acmelike.core.compiling import compiler_options
from acmelike.datasets import spilling
from acmelike.datasets.episodes import Episodes
from acmelike.utils import limits

_CHUNK_BYTES = 2**21
_MOST_CHUNK_STEPS = 16_384
_ALIGNMENT = 64  # XLA uses a NumPy array in place only at such an address.


def step_chunks(
  episodes: Episodes, chosen: np.ndarray, terminated: np.ndarray, period: int = 1
) -> Iterator[Step]:
  """The steps of the chosen episodes, in chunks of one size. Padding ends the last.

  A truncated episode whose final observation is unknown ends a step early. `terminated`
  says of every episode whether its last step has discount 0. The size of a chunk is a
  multiple of `period`.
  """
  size = _chunk_size(episodes, period)
  is_whole = (terminated | episodes.has_final_observation)[chosen]
  lengths = episodes.lengths[chosen] - ~is_whole
  ends = np.cumsum(lengths)
  each_cost = list(costs.by_suffix(episodes.costs).values())
  # The totals so far of the episode that a chunk cuts.
  carried = np.zeros((1 + len(each_cost), 1))
  for begin in range(0, ends[-1], size):
    places = np.arange(begin, min(begin + size, ends[-1]))
    rank = np.searchsorted(ends, places, side='right')
    episode, time = chosen[rank], places - (ends - lengths)[rank]
    index, last = episodes.starts[episode] + time, time == lengths[rank] - 1
    reward = episodes.rewards[index]
    paid = [np.zeros(len(index)) if x is None else x[index] for x in each_cost]
    totals = _running_totals(np.stack([reward, *paid]), time, carried)
    carried = totals[:, -1:]
    steps = Step(
      observation=_take(episodes.observations, index + episode),
      action=episodes.actions[index],
      reward=reward,
      cost=costs.unstack(paid, episodes.costs),
      discount=episodes.discounts_at(index) * ~(last & terminated[episode]),
      last=last,
      next_observation=_take(episodes.observations, index + episode + 1),
      episode=EpisodeTotals(
        totals[0], costs.unstack(totals[1:], episodes.costs), time + 1
      ),
      extras=(),
    )
    yield jax.tree.map(functools.partial(_padded, size=size), steps)
    spilling.release()


class Adding:
  """Iterating gives the adder's valid items, in chunks. Arguments: `step_chunks`'s.

  Attributes:
    item: the shapes and dtypes of one.
    most_items, most_bytes: of all.
  """

  def __init__(
    self,
    episodes: Episodes,
    chosen: np.ndarray,
    terminated: np.ndarray,
    adder: Adder,
    seed: int = 0,
  ):
    self.origin, self._add = episodes.origin, _compiled(cast(Any, adder))
    self._choice = chosen, terminated
    self._chunks = lambda: step_chunks(episodes, chosen, terminated, adder.period)
    size = _chunk_size(episodes, adder.period)
    num_chunks = math.ceil(episodes.lengths[chosen].sum() / size) + 1
    self._keys = jax.random.split(streams.key(seed, streams.ADDING), num_chunks)
    steps = next(self._chunks())
    self._state = jax.device_get(adder.init(jax.tree.map(lambda x: x[0], steps)))
    self._traced = self._add.trace(self._state, steps, self._keys[0])
    data, valid = self._traced.out_info[1]
    self.item = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), data)
    item_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.item))
    self.most_items: int = num_chunks * valid.shape[0]
    self.most_bytes: int = self.most_items * item_bytes

  def __iter__(self) -> Iterator[Tree]:
    state = self._state
    for steps, key in zip(_then_padding(self._chunks()), self._keys, strict=False):
      state, items = self._add(state, steps, key)
      data, valid = jax.device_get(items)
      yield data if valid.all() else _take(data, valid)

  def identity(self) -> str:
    """Of all but the episodes. An adder is known by its program, and not its name."""
    digest = hashlib.sha256(self._traced.lower().as_text().encode())
    key = jax.random.key_data(self._keys[0])
    for array in jax.tree.leaves((self._choice, self._state, key)):
      digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()

  def on_device(self) -> Tree:
    """All the items, in arrays."""
    limits.require_memory(self.most_bytes, f'The table of {self.origin}')
    stored = jax.tree.map(functools.partial(_aligned, rows=self.most_items), self.item)
    count = 0
    for chunk in map(jax.tree.leaves, self):
      for out, x in zip(jax.tree.leaves(stored), chunk, strict=True):
        out[count : count + len(x)] = x
      count += len(chunk[0])
    return jax.device_put(jax.tree.map(lambda x: x[:count], stored), may_alias=True)


@functools.lru_cache(maxsize=1)  # Training and validation share a compilation.
def _compiled(adder: Any) -> Any:
  return jax.jit(
    functools.partial(protocols.add, adder), compiler_options=compiler_options()
  )


def _chunk_size(episodes: Episodes, period: int) -> int:
  step_bytes = sum(x[:1].nbytes for x in jax.tree.leaves(episodes.observations))
  steps = min(max(_CHUNK_BYTES // step_bytes, 256), _MOST_CHUNK_STEPS)
  return math.ceil(steps / period) * period


def _then_padding(chunks: Iterator[Step]) -> Iterator[Step]:
  """One more chunk, of nothing, brings out the items that an adder still holds."""
  for steps in chunks:
    yield steps
  yield jax.tree.map(np.zeros_like, steps)


def _running_totals(
  values: np.ndarray, time: np.ndarray, carried: np.ndarray
) -> np.ndarray:
  """Sums of `values` [N, T] that start again wherever `time` [T] is 0."""
  sums = np.cumsum(values, axis=1)
  first = np.arange(len(time)) - time  # Negative if the episode began before.
  return sums - np.where(first < 0, -carried, (sums - values)[:, first.clip(0)])


def _take(tree: Tree, index: np.ndarray) -> Tree:
  return jax.tree.map(lambda x: x[index], tree)


def _padded(array: np.ndarray, size: int) -> np.ndarray:
  dtype = jax.dtypes.canonicalize_dtype(array.dtype)
  padded = np.zeros((size, *array.shape[1:]), dtype)
  padded[: len(array)] = array
  return padded


def _aligned(item: jax.ShapeDtypeStruct, rows: int) -> np.ndarray:
  size = rows * item.size * item.dtype.itemsize
  raw = np.empty(size + _ALIGNMENT, np.uint8)
  start = -raw.ctypes.data % _ALIGNMENT
  return raw[start : start + size].view(item.dtype).reshape(rows, *item.shape)
