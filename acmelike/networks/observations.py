"""From raw observations, however they are nested, to what networks take."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.core import ACTION_MASK, Tree
from acmelike.core.specs import bounds, is_image, num_categories
from acmelike.errors import UsageError

_MAX_STATES = 2**24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TableRows:
  """Which of `count` possible observations each of a batch is."""

  rows: jax.Array  # [B]
  count: int = dataclasses.field(metadata={'static': True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Grid:
  """A batch of grids, each cell of which holds a few of `count` symbols."""

  symbols: jax.Array  # [B, H, W, layers]
  count: int = dataclasses.field(metadata={'static': True})

  def one_hot(self, dtype: Any) -> jax.Array:
    return jax.nn.one_hot(self.symbols, self.count, dtype=dtype)


class Features(NamedTuple):
  """A batch of observations, grouped by how a network processes them."""

  continuous: jax.Array  # [B, Q], float: all real-valued leaves, concatenated.
  categories: jax.Array  # [B, C], float: all discrete leaves, one-hot.
  images: tuple[jax.Array, ...]  # Each [B, H, W, channels], from 0 to 255.
  action_mask: jax.Array | None  # [B, choices], bool.
  table_rows: TableRows | None = None  # For a tabular policy, in place of the rest.
  grids: tuple[Grid, ...] = ()  # If asked for, apart from the other discrete leaves.


def to_features(spec: Tree, observations: Tree, keep_grids: bool = False) -> Features:
  """Groups the leaves [B, ...] of a batch of observations."""
  size = len(jax.tree.leaves(observations)[0])
  continuous, categories = [jnp.zeros((size, 0))], [jnp.zeros((size, 0))]
  images, grids, mask = [], [], None
  for (path, leaf_spec), leaf in zip(
    jax.tree.leaves_with_path(spec), jax.tree.leaves(observations), strict=True
  ):
    flat = leaf.reshape(size, math.prod(leaf_spec.shape))
    if path == (jax.tree_util.DictKey(ACTION_MASK),):
      mask = flat.astype(bool)
    elif is_image(leaf_spec):
      images.append(_channels_last(_stretch(leaf_spec, leaf)))
    elif keep_grids and len(leaf_spec.shape) == 3 and num_categories(leaf_spec):
      grids.append(Grid(leaf - leaf_spec.minimum, num_categories(leaf_spec)))
    elif num_values := num_categories(leaf_spec):
      one_hot = jax.nn.one_hot(leaf - leaf_spec.minimum, num_values)
      categories.append(one_hot.reshape(size, -1))
    else:
      continuous.append(flat.astype(jnp.float32))
  return Features(
    jnp.concatenate(continuous, axis=1),
    jnp.concatenate(categories, axis=1),
    tuple(images),
    mask,
    grids=tuple(grids),
  )


def to_table_rows(spec: Tree, observations: Tree) -> TableRows:
  """Numbers the observations, all of whose leaves must be bounded integers."""
  rows, count = jnp.zeros(len(jax.tree.leaves(observations)[0]), jnp.int32), 1
  for (path, leaf_spec), leaf in zip(
    jax.tree.leaves_with_path(spec), jax.tree.leaves(observations), strict=True
  ):
    if path == (jax.tree_util.DictKey(ACTION_MASK),):
      continue
    is_integer = leaf_spec.dtype.kind in 'iu'
    if not (is_integer and isinstance(leaf_spec, specs.BoundedArray)):
      raise UsageError(
        'A tabular policy needs observations that are all bounded integers, and this '
        f'environment has {leaf_spec.dtype}{list(leaf_spec.shape)}. Give '
        'gin/with/mlp.gin after the recipe.'
      )
    sizes = leaf_spec.maximum.astype(float) - leaf_spec.minimum + 1
    values = (leaf - leaf_spec.minimum).reshape(len(rows), -1).astype(jnp.int32)
    for column, size in enumerate(np.broadcast_to(sizes, leaf_spec.shape).flat):
      if (count := count * int(size)) > _MAX_STATES:
        raise UsageError(
          f'A tabular policy holds up to {_MAX_STATES:,} observations, and this '
          'environment has more. Give gin/with/mlp.gin after the recipe.'
        )
      rows = rows * int(size) + values[:, column]
  return TableRows(rows, count)


def _stretch(spec: specs.Array, images: jax.Array) -> jax.Array:
  """Takes each element's bounds, such as a board's 0 and 1, to 0 and toward 255."""
  low, high = bounds(spec)
  if spec.dtype != np.uint8:
    darkest, brightest = float(low.min()), float(high.max())
    return (images.astype(jnp.float32) - darkest) * (255 / (brightest - darkest))
  if (low == 0).all() and (high == 255).all():
    return images
  factor = (255 // np.maximum(high - low, 1)).astype(np.uint8)
  return (jnp.clip(images, low, high) - low) * factor


def _channels_last(images: jax.Array) -> jax.Array:
  """[B, H, W, channels]: frames and colours alike are channels."""
  shape = images.shape
  if images.ndim == 4:
    first = 2 if shape[1] < min(shape[2:]) else 1
  else:
    # Height and width are the largest neighbouring axes; of equals, the square ones.
    first = max(
      range(1, images.ndim - 1),
      key=lambda i: (min(shape[i : i + 2]), shape[i] == shape[i + 1], i),
    )
  images = jnp.moveaxis(images, (first, first + 1), (1, 2))
  return images.reshape(*images.shape[:3], math.prod(images.shape[3:]))
