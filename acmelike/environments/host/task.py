"""What a host environment is made from, whichever library simulates it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from acmelike.environments.host.spaces import Spaces

Info = dict[str, Any]
CostFn = Callable[[Any, Any, Any, Info], Any]


class Simulator(Protocol):
  """One seeded copy. Observations are raw; a cost of its own is `info['cost']`."""

  def spaces(self) -> Spaces:
    """Its spaces, as specs."""

  def reset(self) -> tuple[Any, Info]:
    """Returns the first observation of a new episode, and info."""

  def step(self, action: Any) -> tuple[Any, Any, Any, Any, Info]:
    """Returns observation, reward, terminated, truncated and info."""

  def render(self) -> np.ndarray | None:
    """An RGB image, or None if it cannot draw."""

  def close(self) -> None:
    """Frees whatever it holds."""


class Maker(Protocol):
  """Builds simulators. It is pickled for workers."""

  def __call__(self, seed: int, render: bool) -> Simulator:
    """A new copy."""


@dataclasses.dataclass(frozen=True)
class Task:
  """A simulator, and the rules by which it is stepped."""

  name: str
  make: Maker
  time_limit: int | None
  action_repeat: int
  cost_fn: CostFn | None
  timeout_seconds: float


@dataclasses.dataclass(frozen=True)
class Layout:
  """What a task turned out to return when it was tried."""

  spaces: Spaces
  has_cost: bool
  mask_in_info: bool
