"""CPO with a haiku network and a line search of your own.

python examples/run.py --gin_files=examples/own_parts.gin
"""

from collections.abc import Callable

import gin
import haiku as hk
import jax
import jax.numpy as jnp

import acmelike


@gin.configurable
class ResidualTorso(hk.Module):
  """Maps inputs [B, D] to features [B, width]. acmelike adds the output layer."""

  def __init__(self, width: int = 64, blocks: int = 1):
    super().__init__()
    self._width, self._blocks = width, blocks

  def __call__(self, inputs: jax.Array) -> jax.Array:
    hidden = hk.Linear(self._width)(inputs)
    for _ in range(self._blocks):
      hidden += hk.Linear(self._width)(jnp.tanh(hidden))
    return jnp.tanh(hidden)


@acmelike.component
class BisectionLineSearch:
  """Takes the whole step if it passes, and else homes in on the most that does."""

  tries: int = 5

  def __call__(self, is_acceptable: Callable[[jax.Array], jax.Array]) -> jax.Array:
    def bisect(_: int, bounds: jax.Array) -> jax.Array:
      middle = bounds.mean()
      return bounds.at[jnp.where(is_acceptable(middle), 0, 1)].set(middle)

    def search() -> jax.Array:
      return jax.lax.fori_loop(0, self.tries, bisect, jnp.array([0.0, 1.0]))[0]

    whole = jnp.float32(1)
    return jax.lax.cond(is_acceptable(whole), lambda: whole, search)
