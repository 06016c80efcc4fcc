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

LEAST_GAIN = 1e-3  # A level has no score if the best policy gains less than this.


class Family(abc.ABC):
  """Makes a `LevelFamily` an ordinary environment, on the level that its seed picks."""

  seed: int
  has_exact_returns: Any
  action_spec: Any

  @abc.abstractmethod
  def draw_level(self, key: Key) -> Tree: ...

  @abc.abstractmethod
  def at_level(self, level: Tree) -> Any: ...

  @functools.cached_property
  def level(self) -> Tree:
    """The one that `reset` and `step` use."""
    return run_once(
      lambda: self.draw_level(jax.random.key(jnp.uint32(self.seed % 2**32)))
    )

  def reference_returns(self) -> tuple[float, float] | None:
    """The returns of a uniform and an optimal policy, if they are known and differ."""
    if not self.has_exact_returns:
      return None
    environment, actions = self.at_level(self.level), self.action_spec().num_values

    def uniform(observations: Tree) -> jax.Array:
      return jnp.full((len(jax.tree.leaves(observations)[0]), actions), 1 / actions)

    low, high = run_once(lambda: [environment.exact_return(x) for x in (uniform, None)])
    return (float(low), float(high)) if high - low > LEAST_GAIN else None

  def cost_spec(self) -> None:
    return None

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return self.at_level(self.level).reset(key)

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    return self.at_level(self.level).step(state, action, key)


def check_range(name: str, value: Sequence[float]) -> None:
  if len(value) != 2 or value[0] > value[1]:
    raise UsageError(f'{name} must be (lowest, highest), but is {value}.')
