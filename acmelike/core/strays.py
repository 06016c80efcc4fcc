"""Finds out-of-bounds observations (strays): categories and pixels outside their spec.

A network would see them all alike. Real numbers are not held to their bounds, which
simulators often break; but real pixels that are far outside have another scale.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.core.specs import bounds, is_image, num_categories
from acmelike.core.types import Tree


class Stray(NamedTuple):
  position: tuple[int, ...]  # Along the leading axes.
  words: str  # Such as "observation['room'] = 4, outside its space of 0 to 2".


def are_possible(spec: Tree) -> bool:
  return any(map(_is_held_to_bounds, jax.tree.leaves(spec)))


def find(spec: Tree, observations: Tree, where: Any = True) -> Stray | None:
  """The first stray in observations [..., *shape], among those `where` [...]."""
  for (path, leaf_spec), leaf in zip(
    jax.tree.leaves_with_path(spec), jax.tree.leaves(observations), strict=True
  ):
    if _is_held_to_bounds(leaf_spec):
      name = f'observation{jax.tree_util.keystr(path)}'
      if stray := find_in_part(leaf_spec, np.asarray(leaf), name, where):
        return stray
  return None


def find_in_part(
  spec: specs.Array, values: np.ndarray, name: str, where: Any = True
) -> Stray | None:
  """As `find`, for one spec and values of any dtype. A fraction is no category."""
  is_real, is_held = spec.dtype.kind == 'f', _is_held_to_bounds(spec)
  held = spec if is_held else specs.Array(spec.shape, spec.dtype)
  low, high = (np.broadcast_to(x, spec.shape) for x in bounds(held))
  outside = _is_outside(held, values)
  if values.dtype.kind == 'f' and not is_real and is_held:
    outside |= values % 1 != 0
  outside &= _expanded(np.asarray(where), spec)
  if not outside.any():
    return None
  index = tuple(map(int, np.unravel_index(np.argmax(outside), outside.shape)))
  leading = len(index) - len(spec.shape)
  element, kind = index[leading:], 'pixels' if is_real else 'whole numbers'
  return Stray(
    index[:leading],
    f'{name}{list(element) or ""} = {values[index]}, outside its space of {kind} '
    f'from {low[element]} to {high[element]}',
  )


def keep(spec: Tree, old: Tree, new: Tree, where: Any = True) -> Tree:
  """`new`, but with the strays of `old`: compiled code cannot raise, only remember."""

  def choose(leaf_spec: specs.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    if not _is_held_to_bounds(leaf_spec):
      return new
    outside = _is_outside(leaf_spec, old)
    return jnp.where(outside & _expanded(jnp.asarray(where), leaf_spec), old, new)

  leaves = map(choose, *map(jax.tree.leaves, (spec, old, new)))
  return jax.tree.unflatten(jax.tree.structure(new), list(leaves))


def _is_held_to_bounds(spec: specs.Array) -> bool:
  if spec.dtype.kind == 'f':
    return is_image(spec)
  return isinstance(spec, specs.DiscreteArray) or num_categories(spec) > 0


def _is_outside(spec: specs.Array, values: Any) -> Any:
  low, high = bounds(spec)
  if spec.dtype.kind == 'f':  # Noise and resizing overshoot.
    low, high = low - (high - low), high + (high - low)
  return (values < low) | (values > high)


def _expanded(mask: Any, spec: specs.Array) -> Any:
  return mask.reshape(mask.shape + (1,) * len(spec.shape))
