"""The arrays through which actions reach simulators and their results come back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from acmelike.environments.host import spaces
from acmelike.environments.host.task import Layout


class Rows(NamedTuple):
  """Arrays with a row for each copy. Observations are lists of leaves."""

  action: np.ndarray
  step_type: np.ndarray
  reward: np.ndarray
  discount: np.ndarray
  cost: np.ndarray
  heartbeat: np.ndarray  # Counts finished calls, to tell a hang from a long batch.
  reached: list[np.ndarray]  # The true next observations.
  current: list[np.ndarray]  # Those to act on: the same, but for resets.

  def select(self, rows: slice) -> 'Rows':
    """Views of some copies' rows."""
    return Rows._make(
      [leaf[rows] for leaf in field] if isinstance(field, list) else field[rows]
      for field in self
    )


class Buffers:
  """All rows in one block of memory, which workers can share."""

  def __init__(
    self, layout: Layout, num_envs: int, allocate: Callable[[int], Any] = bytearray
  ):
    self._paths, leaves = zip(*spaces.leaves(layout.spaces.observations), strict=True)
    actions = layout.spaces.actions
    scalars = (np.int32, np.float32, np.float32, np.float32, np.int64)
    fields = [
      (actions.shape, actions.dtype),
      *[((), np.dtype(dtype)) for dtype in scalars],
      *[(leaf.shape, leaf.dtype) for leaf in leaves * 2],
    ]
    # The float results come first and together, so that one check covers them all.
    checked = [i for i, (_, dtype) in enumerate(fields) if i and dtype == np.float32]
    starts, size = {}, 0
    for i in checked + [i for i in range(len(fields)) if i not in checked]:
      shape, dtype = fields[i]
      starts[i] = size
      size += -(-num_envs * math.prod(shape) * dtype.itemsize // 8) * 8
    memory = allocate(size)
    arrays: list[Any] = [
      np.ndarray((num_envs, *shape), dtype, memory, starts[i])
      for i, (shape, dtype) in enumerate(fields)
    ]
    reached, current = arrays[6 : 6 + len(leaves)], arrays[6 + len(leaves) :]
    self.rows = Rows._make([*arrays[:6], reached, current])
    self._floats = np.ndarray(starts[0] // 4, np.float32, memory)

  def find_non_finite(self) -> str | None:
    """Says which result is NaN or infinite, if any is."""
    if np.isfinite(self._floats).all():
      return None
    rows, names = self.rows, [observation_name(path) for path in self._paths]
    for name, array in zip(
      [*names, *names, 'reward', 'cost'],
      [*rows.reached, *rows.current, rows.reward, rows.cost],
      strict=True,
    ):
      for index in np.argwhere(~np.isfinite(array)):
        value = 'NaN' if np.isnan(array[tuple(index)]) else 'infinity'
        return f'returned {value} in its {name} (copy {index[0]}).'
    return None


def observation_name(path: spaces.Path) -> str:
  """A leaf of the observation, as messages write it."""
  return 'observation' + ''.join(f'[{key!r}]' for key in path)
