"""The arrays through which actions reach simulators and their results come back."""

import math
from collections.abc import Callable, Sequence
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
  due: np.ndarray  # Those that a call is for: all, but after a restart.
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
    scalars = 'i4', 'f4', 'f4', 'f4', 'f8', 'i8', 'bool'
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
    reached, current = views[8 : 8 + len(leaves)], views[8 + len(leaves) :]
    self.arrays = StepArrays._make([*views[:8], reached, current])
    self.arrays.due.fill(True)
    self._floats = np.ndarray(starts[0] // 4, np.float32, memory)

  def find_non_finite(self) -> tuple[int, str, bool] | None:
    """The first environment with a result that is NaN or infinite, if any has one;
    which result; and whether it is the step's, rather than a reset's."""
    if np.isfinite(self._floats).all():
      return None
    arrays, names = self.arrays, [observation_name(path) for path in self._paths]
    of_step = [*arrays.reached, arrays.reward, *arrays.sums.T]
    names = [*names, 'reward', *self._sum_names, *names]
    for k, array in enumerate([*of_step, *arrays.current]):
      for index in np.argwhere(~np.isfinite(array)):
        value = 'NaN' if np.isnan(array[tuple(index)]) else 'infinity'
        words = f'returned {value} in its {names[k]} (environment {index[0]}).'
        return int(index[0]), words, k < len(of_step)
    return None

  def clear(self, envs: Sequence[int], with_step: bool) -> None:
    """Wipes what failed simulators wrote, so that it is not found again."""
    arrays = self.arrays
    of_step = [*arrays.reached, arrays.reward, arrays.sums] if with_step else []
    for array in (*arrays.current, *of_step):
      array[list(envs)] = 0


def observation_name(path: spaces.Path) -> str:
  """A leaf of the observation, as messages write it."""
  return 'observation' + ''.join(f'[{key!r}]' for key in path)
