"""How much of a proposed step to take."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, component


@runtime_checkable
class LineSearch(Protocol):
  def __call__(self, is_acceptable: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Returns the fraction of the step to take, given a test of fractions; 0: none."""


@component
class BacktrackingLineSearch:
  """Takes the first acceptable fraction of 1, `shrink`, `shrink` ** 2, ..."""

  shrink: Fraction = 0.8
  max_tries: Count = 15

  def __call__(self, is_acceptable: Callable[[jax.Array], jax.Array]) -> jax.Array:
    def attempt(carry: Any) -> Any:
      tries, _ = carry
      fraction = jnp.float32(self.shrink) ** tries
      return tries + 1, jnp.where(is_acceptable(fraction), fraction, 0)

    def unfinished(carry: Any) -> jax.Array:
      tries, accepted = carry
      return (accepted == 0) & (tries < self.max_tries)

    return jax.lax.while_loop(unfinished, attempt, (0, jnp.float32(0)))[1]
