"""What the built-in families of levels share."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from acmelike.core import Key, TimeStep, Tree
from acmelike.core.compiling import run_once
from acmelike.errors import UsageError


class Family(abc.ABC):
  """Makes a `LevelFamily` an ordinary environment: it plays the level of its seed."""

  seed: int

  @abc.abstractmethod
  def draw_level(self, key: Key) -> Tree: ...

  @abc.abstractmethod
  def at_level(self, level: Tree) -> Any: ...

  @functools.cached_property
  def level(self) -> Tree:
    """The one that `reset` and `step` play."""
    return run_once(
      lambda: self.draw_level(jax.random.key(jnp.uint32(self.seed % 2**32)))
    )

  def cost_spec(self) -> None:
    return None

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return self.at_level(self.level).reset(key)

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    return self.at_level(self.level).step(state, action, key)


def check_range(name: str, value: Sequence[float]) -> None:
  if len(value) != 2 or value[0] > value[1]:
    raise UsageError(f'{name} must be (lowest, highest), but is {value}.')
