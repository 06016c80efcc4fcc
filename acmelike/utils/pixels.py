"""Tells images from other arrays, where the dtype does not."""

import itertools
from typing import Any

import numpy as np

RANGES = ((0, 1), (-1, 1), (0, 255))
_LEAST_SIDE = 32


def has_image_shape(shape: tuple[int, ...]) -> bool:
  """A matrix must be square, since any other is more often a history of sensors."""
  is_large = any(min(sides) >= _LEAST_SIDE for sides in itertools.pairwise(shape))
  return is_large and (len(shape) > 2 or shape[0] == shape[1])


def are_pixels(shape: tuple[int, ...], low: Any, high: Any) -> bool:
  ranges = (np.all(low == a) and np.all(high == b) for a, b in RANGES)
  return has_image_shape(shape) and any(ranges)
