"""Keeps what a host simulator pays beside training to a quarter of training's steps."""

import math
from typing import NamedTuple

from acmelike.evaluation.protocols import UNROLL_LENGTH, Size

FRACTION = 0.25
USUAL_EPISODES = 16


class Allowance(NamedTuple):
  """Says how many episodes an evaluation or a test can have now.

  Attributes:
    total: the steps for all of them in this phase.
    used: of those, so far.
    length: of an episode at most, as far as can be told; None if it cannot.
    has_limits: then most is kept for the tests of the last policies.
  """

  total: float
  used: int
  length: float | None
  has_limits: bool

  def during(self, progress: float) -> Size:
    """For an evaluation after that fraction of the phase. It may have no episodes."""
    last = min(USUAL_EPISODES * self._padded, 0.6 * self.total)
    spare = 0.2 * self.total if self.has_limits else self.total - last
    return self._within(spare * min(progress + 0.1, 1) - self.used, USUAL_EPISODES)

  def at_end(self) -> Size:
    """For the last evaluation. If no round of it ends, one episode still fits."""
    left = self.total - self.used
    if self.has_limits:
      return self._within(
        min(left / 2, max(left / 8, 4 * self._padded)), 4 * USUAL_EPISODES
      )
    return self._within(left - min(self._padded, left / 3), USUAL_EPISODES)

  def for_test(self, fraction: float, most_episodes: int) -> Size:
    """With that fraction of what is left."""
    return self._within(fraction * (self.total - self.used), most_episodes)

  @property
  def _padded(self) -> int:
    return UNROLL_LENGTH * math.ceil((self.length or 0) / UNROLL_LENGTH)

  def _within(self, steps: float, most_episodes: int) -> Size:
    if self.length is None:
      return Size(int(steps >= UNROLL_LENGTH), int(steps))
    num_envs = min(int(steps // self._padded), USUAL_EPISODES)
    episodes = max(num_envs, 0)
    if num_envs == USUAL_EPISODES:  # Then each may run several.
      episodes *= int(
        (steps / num_envs // UNROLL_LENGTH) * UNROLL_LENGTH // self.length
      )
    return Size(min(episodes, most_episodes), int(steps))
