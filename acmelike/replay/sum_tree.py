"""Draws slots in proportion to their weights, in logarithmic time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_FAN = 16  # Wide, since each level costs a few kernels whatever its width.


class SumTree(NamedTuple):
  """Each level [nodes, _FAN] sums the rows of the next. The last is the weights."""

  levels: tuple[jax.Array, ...]

  @classmethod
  def empty(cls, capacity: int) -> 'SumTree':
    rows = [-(-capacity // _FAN)]
    while rows[0] > 1:
      rows.insert(0, -(-rows[0] // _FAN))
    return cls(tuple(jnp.zeros((count, _FAN)) for count in rows))

  @property
  def total(self) -> jax.Array:
    return self.levels[0].sum()

  def set(self, slots: jax.Array, weights: jax.Array, where: jax.Array) -> 'SumTree':
    """All arguments: [B]. Sums are made anew, so rounding never builds up."""
    levels: list[jax.Array] = []
    for level in reversed(self.levels):
      rows = jnp.where(where, slots // _FAN, len(level))
      levels.insert(0, level.at[rows, slots % _FAN].set(weights, mode='drop'))
      slots //= _FAN
      weights = levels[0][slots].sum(axis=1)
    return SumTree(tuple(levels))

  def find(self, fractions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slots at those fractions [B] of the total, from 0 to 1, and their weights."""
    slots, left = jnp.zeros(len(fractions), jnp.int32), fractions * self.total
    places = jnp.arange(_FAN)
    for level in self.levels:
      children = level[slots]
      before = children @ (places[:, None] < places).astype(children.dtype)
      # The last one that has weight, so that rounding cannot lead to an empty slot.
      reached = (before <= jnp.maximum(left, 0)[:, None]) & (children > 0)
      child = jnp.max(places * reached, axis=1, keepdims=True)
      left -= jnp.sum(before, axis=1, where=places == child)
      slots = slots * _FAN + child[:, 0]
    return slots, jnp.sum(children, axis=1, where=places == child)
