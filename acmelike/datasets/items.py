"""Logged episodes through an adder, once, as if a source were generating them."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import numpy as np

from acmelike.core import (
  Adder,
  EpisodeTotals,
  Items,
  Step,
  Tree,
  costs,
  protocols,
  streams,
)
from acmelike.core.compiling import compiler_options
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


def make_items(
  episodes: Episodes,
  chosen: np.ndarray,
  terminated: np.ndarray,
  adder: Adder,
  seed: int = 0,
) -> Tree:
  """The adder's valid items, on the device. The arguments are `step_chunks`'s."""
  add, state, stored, count = _compiled(cast(Any, adder)), None, None, 0
  size = _chunk_size(episodes, adder.period)
  num_chunks = math.ceil(episodes.lengths[chosen].sum() / size) + 1
  chunks = _then_padding(step_chunks(episodes, chosen, terminated, adder.period))
  keys = jax.random.split(streams.key(seed, streams.ADDING), num_chunks)
  for steps, key in zip(chunks, keys, strict=False):
    if state is None:
      state = jax.device_get(adder.init(jax.tree.map(lambda x: x[0], steps)))
    state, items = add(state, steps, key)
    data, valid = jax.device_get(items)
    if stored is None:
      needed = num_chunks * sum(x.nbytes for x in jax.tree.leaves(data))
      limits.require_memory(needed, f'The table of {episodes.origin}')
      stored = jax.tree.map(functools.partial(_aligned_like, times=num_chunks), data)
    end = count + valid.sum()
    for out, x in zip(jax.tree.leaves(stored), jax.tree.leaves(data), strict=True):
      out[count:end] = x if valid.all() else x[valid]
    count = end
  return jax.device_put(jax.tree.map(lambda x: x[:count], stored), may_alias=True)


@functools.lru_cache(maxsize=1)  # Training and validation share a compilation.
def _compiled(adder: Any) -> Callable[..., tuple[Tree, Items]]:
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


def _aligned_like(array: Any, times: int) -> np.ndarray:
  raw = np.empty(times * array.nbytes + _ALIGNMENT, np.uint8)
  start = -raw.ctypes.data % _ALIGNMENT
  flat = raw[start : start + times * array.nbytes].view(array.dtype)
  return flat.reshape(times * len(array), *array.shape[1:])
