"""What a host environment is made from, whichever library simulates it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from acmelike.environments.host.spaces import Spaces

Info = dict[str, Any]
CostFn = Callable[[Any, Any, Any, Info], Any]

# What a step's info may hold for us: its discount, if that is not 1; and the unclipped
# reward, if that differs from the step's.
DISCOUNT, RAW_REWARD = 'acmelike/discount', 'acmelike/raw_reward'


class Simulator(Protocol):
  """One seeded environment. Observations are raw; its own cost is `info['cost']`."""

  def spaces(self) -> Spaces: ...

  def reset(self) -> tuple[Any, Info]:
    """Returns the first observation of a new episode, and info."""

  def step(self, action: Any) -> tuple[Any, Any, Any, Any, Info]:
    """Returns observation, reward, terminated, truncated and info."""

  def render(self) -> np.ndarray | None:
    """An RGB image, or None if it cannot draw."""

  def close(self) -> None: ...


class Maker(Protocol):
  """Builds simulators. It is pickled for workers."""

  @property
  def time_limit(self) -> int | None:
    """The one that was asked for, or else the registered one."""

  def __call__(self, seed: int, render: bool) -> Simulator: ...


@dataclasses.dataclass(frozen=True)
class Task:
  """A simulator, and the rules by which it is stepped."""

  name: str
  make: Maker
  action_repeat: int
  cost_fn: CostFn | None
  timeout_seconds: float
  logged_names: tuple[str, ...] = ()
  may_restart: bool = False


@dataclasses.dataclass(frozen=True)
class StepSpec:
  """What a step returns, as the probe found it."""

  spaces: Spaces
  has_cost: bool
  mask_in_info: bool
  cost_names: tuple[str, ...] = ()  # Sorted; empty if the cost is one number.
  logged_names: tuple[str, ...] = ()

  @property
  def sum_names(self) -> list[str]:
    """What the buffers hold of a step beside its reward: costs, then what is logged."""
    costs = [f'cost {name!r}' for name in self.cost_names] or ['cost']
    return [*costs, *(f'info[{name!r}]' for name in self.logged_names)]
