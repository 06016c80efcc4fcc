"""From raw observations, however they are nested, to what networks take."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.core import ACTION_MASK, Tree
from acmelike.errors import UsageError

_MAX_CATEGORIES = 4096  # An integer with more values is taken for a quantity.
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
  """A batch of observations, sorted by what a network does with each part."""

  quantities: jax.Array  # [B, Q], float: all real-valued parts, side by side.
  categories: jax.Array  # [B, C], float: all discrete parts, one-hot.
  images: tuple[jax.Array, ...]  # Each [B, H, W, channels], uint8.
  action_mask: jax.Array | None  # [B, choices], bool.
  table_rows: TableRows | None = None  # For a tabular policy, in place of the rest.
  grids: tuple[Grid, ...] = ()  # If asked for, apart from the other discrete parts.


def to_features(spec: Tree, observations: Tree, keep_grids: bool = False) -> Features:
  """Sorts the parts of a batch of observations, whose leaves are [B, ...]."""
  size = len(jax.tree.leaves(observations)[0])
  quantities, categories = [jnp.zeros((size, 0))], [jnp.zeros((size, 0))]
  images, grids, mask = [], [], None
  for (path, part_spec), part in zip(
    jax.tree.leaves_with_path(spec), jax.tree.leaves(observations), strict=True
  ):
    flat = part.reshape(size, math.prod(part_spec.shape))
    if path == (jax.tree_util.DictKey(ACTION_MASK),):
      mask = flat.astype(bool)
    elif part_spec.dtype == np.uint8 and len(part_spec.shape) in (2, 3):
      images.append(_channels_last(part) * _brightening(part_spec))
    elif keep_grids and len(part_spec.shape) == 3 and _num_categories(part_spec):
      grids.append(Grid(part - part_spec.minimum, _num_categories(part_spec)))
    elif num_values := _num_categories(part_spec):
      one_hot = jax.nn.one_hot(part - part_spec.minimum, num_values)
      categories.append(one_hot.reshape(size, -1))
    else:
      quantities.append(flat.astype(jnp.float32))
  return Features(
    jnp.concatenate(quantities, axis=1),
    jnp.concatenate(categories, axis=1),
    tuple(images),
    mask,
    grids=tuple(grids),
  )


def to_table_rows(spec: Tree, observations: Tree) -> TableRows:
  """Numbers the observations, all of whose parts must be bounded integers."""
  rows, count = jnp.zeros(len(jax.tree.leaves(observations)[0]), jnp.int32), 1
  for (path, part_spec), part in zip(
    jax.tree.leaves_with_path(spec), jax.tree.leaves(observations), strict=True
  ):
    if path == (jax.tree_util.DictKey(ACTION_MASK),):
      continue
    if (
      not isinstance(part_spec, specs.BoundedArray) or part_spec.dtype.kind not in 'iu'
    ):
      raise UsageError(
        'A tabular policy needs observations that are all bounded integers, and this '
        f'environment has {part_spec.dtype}{list(part_spec.shape)}. Give '
        'gin/with/mlp.gin after the recipe.'
      )
    sizes = part_spec.maximum.astype(float) - part_spec.minimum + 1
    values = (part - part_spec.minimum).reshape(len(rows), -1).astype(jnp.int32)
    for column, size in enumerate(np.broadcast_to(sizes, part_spec.shape).flat):
      if (count := count * int(size)) > _MAX_STATES:
        raise UsageError(
          f'A tabular policy holds up to {_MAX_STATES:,} observations, and this '
          'environment has more. Give gin/with/mlp.gin after the recipe.'
        )
      rows = rows * int(size) + values[:, column]
  return TableRows(rows, count)


def _num_categories(spec: specs.Array) -> int:
  """The number of values of a categorical part; 0 for any other part."""
  if not isinstance(spec, specs.BoundedArray) or spec.dtype.kind not in 'iu':
    return 0
  count = int(np.max(spec.maximum.astype(float) - spec.minimum)) + 1
  return count if count <= _MAX_CATEGORIES else 0


def _brightening(spec: specs.Array) -> np.uint8:
  """The factor that takes an image's upper bound, such as MinAtar's 1, toward 255."""
  return np.uint8(255 // max(1, int(np.max(getattr(spec, 'maximum', 255)))))


def _channels_last(images: jax.Array) -> jax.Array:
  if images.ndim == 3:
    return images[..., None]
  is_channels_first = images.shape[1] < min(images.shape[2:])
  return jnp.moveaxis(images, 1, -1) if is_channels_first else images
