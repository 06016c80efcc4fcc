"""Estimates the memory that parallel environments take, by opening a few."""

import contextlib
import time
from collections.abc import Callable

from acmelike import core
from acmelike.utils import limits

_HEAVY_BYTES = 2**26  # If environments of this size would fit, none is opened.
_TELLING_BYTES = 2**25  # Growth that stands out from the allocator's own.
_SECONDS = 3.0


def estimate(open_envs: Callable[[int], core.Simulators], num_envs: int) -> float:
  """Bytes for `num_envs` environments. Where it cannot tell, it errs towards 0."""
  room = limits.available_memory()
  if room is None or num_envs < 16 or num_envs * _HEAVY_BYTES < room:
    return 0
  with contextlib.ExitStack() as stack:

    def growth_by(count: int) -> int:
      before = limits.resident_memory()
      stack.enter_context(contextlib.closing(open_envs(count))).reset()
      return limits.resident_memory() - before

    growth_by(1)  # The first loads what all of them share.
    count, deadline = 2, time.monotonic() + _SECONDS
    last, each = growth_by(count), 0.0
    while 8 * count <= num_envs and time.monotonic() < deadline:
      # The difference leaves out what a batch takes whatever its size.
      before, last = last, growth_by(2 * count)
      each, count = min((last - before) / count, last / (2 * count)), 2 * count
      if last - before > _TELLING_BYTES:
        break
  return max(each, 0) * num_envs
