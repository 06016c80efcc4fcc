"""A few flat shapes, drawn with NumPy alone, so that no screen is needed."""

import numpy as np
from numpy.typing import ArrayLike

Colour = tuple[int, int, int]

BLUE = (40, 100, 200)
GREEN = (60, 165, 90)
GREY = (170, 170, 170)
INK = (45, 45, 55)
PAPER = (250, 250, 247)
PINK = (248, 205, 200)
RED = (215, 55, 45)

_PIXELS = 256  # Video codecs want a multiple of 16.


class Canvas:
  """A square view of [-reach, reach]^2, with y upwards. Points are [2]."""

  def __init__(self, reach: float):
    self._pixel = 2 * reach / _PIXELS
    ticks = (np.arange(_PIXELS, dtype=np.float32) + 0.5) * self._pixel - reach
    self._x, self._y = np.meshgrid(ticks, ticks[::-1])
    self._image = np.full((_PIXELS, _PIXELS, 3), PAPER, np.float32)

  def image(self) -> np.ndarray:
    """The picture so far: uint8, [H, W, 3]."""
    return self._image.round().astype(np.uint8)

  def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
    self._paint(self._distance(centre) - radius, colour)

  def ring(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
    self._paint(np.abs(self._distance(centre) - radius) - self._pixel, colour)

  def box(self, low: ArrayLike, high: ArrayLike, colour: Colour) -> None:
    """A rectangle between two corners, which may be infinite."""
    (left, bottom), (right, top) = np.asarray(low), np.asarray(high)
    gaps = [left - self._x, self._x - right, bottom - self._y, self._y - top]
    self._paint(np.max(gaps, axis=0), colour)

  def line(
    self, start: ArrayLike, end: ArrayLike, width: float, colour: Colour
  ) -> None:
    (x, y), (dx, dy) = np.asarray(start), np.subtract(end, start)
    along = ((self._x - x) * dx + (self._y - y) * dy) / (dx**2 + dy**2)
    along = np.clip(along, 0, 1)
    distance = np.hypot(self._x - x - along * dx, self._y - y - along * dy)
    self._paint(distance - width / 2, colour)

  def robot(self, centre: ArrayLike, heading: ArrayLike, radius: float) -> None:
    """A disc with a nose."""
    nose = centre + 1.8 * radius * np.array([np.cos(heading), np.sin(heading)])
    self.disc(centre, radius, BLUE)
    self.line(centre, nose, radius / 2, INK)

  def _distance(self, point: ArrayLike) -> np.ndarray:
    x, y = np.asarray(point)
    return np.hypot(self._x - x, self._y - y)

  def _paint(self, distance: np.ndarray, colour: Colour) -> None:
    """Fills where the signed distance [H, W] is negative, with a smooth edge."""
    cover = np.minimum(0.5 - distance / self._pixel, 1)
    inside = cover > 0
    self._image[inside] += cover[inside, None] * (colour - self._image[inside])
