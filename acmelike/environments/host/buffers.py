"""The arrays through which actions reach simulators and their results come back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from acmelike.environments.host import spaces
from acmelike.environments.host.task import StepSpec


class StepArrays(NamedTuple):
  """The inputs and results of a step, [num_envs, ...]. Observations are leaf lists."""

  action: np.ndarray
  step_type: np.ndarray
  reward: np.ndarray
  discount: np.ndarray
  sums: np.ndarray  # [num_envs, ...]: see `StepSpec.sum_names`.
  withheld: np.ndarray  # In float64, so that the raw reward comes back exactly.
  heartbeat: np.ndarray  # Counts finished calls, to tell a hang from a long batch.
  reached: list[np.ndarray]  # The true next observations.
  current: list[np.ndarray]  # Those to act on: the same, but for resets.

  def select(self, shard: slice) -> 'StepArrays':
    """Views of some environments' entries."""
    return StepArrays._make(
      [leaf[shard] for leaf in field] if isinstance(field, list) else field[shard]
      for field in self
    )


class Buffers:
  """`StepArrays` in one block of memory, which workers can share."""

  def __init__(
    self, step_spec: StepSpec, num_envs: int, allocate: Callable[[int], Any] = bytearray
  ):
    observations, actions = step_spec.spaces.observations, step_spec.spaces.actions
    self._paths, leaves = zip(*spaces.leaves(observations), strict=True)
    scalars = (np.int32, np.float32, np.float32, np.float32, np.float64, np.int64)
    fields = [
      (actions.shape, actions.dtype),
      *[((), np.dtype(dtype)) for dtype in scalars],
      *[(leaf.shape, leaf.dtype) for leaf in leaves * 2],
    ]
    self._sum_names = step_spec.sum_names
    fields[StepArrays._fields.index('sums')] = (len(self._sum_names),), np.dtype('f4')
    # The float results come first and together, so that one check covers them all.
    checked = [i for i, (_, dtype) in enumerate(fields) if i and dtype == np.float32]
    starts, size = {}, 0
    for i in checked + [i for i in range(len(fields)) if i not in checked]:
      shape, dtype = fields[i]
      starts[i] = size
      size += -(-num_envs * math.prod(shape) * dtype.itemsize // 8) * 8
    memory = allocate(size)
    views: list[Any] = [
      np.ndarray((num_envs, *shape), dtype, memory, starts[i])
      for i, (shape, dtype) in enumerate(fields)
    ]
    reached, current = views[7 : 7 + len(leaves)], views[7 + len(leaves) :]
    self.arrays = StepArrays._make([*views[:7], reached, current])
    self._floats = np.ndarray(starts[0] // 4, np.float32, memory)

  def find_non_finite(self) -> str | None:
    """Says which result is NaN or infinite, if any is."""
    if np.isfinite(self._floats).all():
      return None
    arrays, names = self.arrays, [observation_name(path) for path in self._paths]
    for name, array in zip(
      [*names, *names, 'reward', *self._sum_names],
      [*arrays.reached, *arrays.current, arrays.reward, *arrays.sums.T],
      strict=True,
    ):
      for index in np.argwhere(~np.isfinite(array)):
        value = 'NaN' if np.isnan(array[tuple(index)]) else 'infinity'
        return f'returned {value} in its {name} (environment {index[0]}).'
    return None


def observation_name(path: spaces.Path) -> str:
  """A leaf of the observation, as messages write it."""
  return 'observation' + ''.join(f'[{key!r}]' for key in path)
