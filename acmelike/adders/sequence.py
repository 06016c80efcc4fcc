"""Items that are runs of consecutive steps."""

from typing import Any

import chex
import gin
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.adders.drops import with_drops_marked
from acmelike.components import Count, check, component
from acmelike.core import MEMORY, Items, Step, zeros_like_spec
from acmelike.errors import UsageError


@component
class SequenceAdder:
  """Cuts the stream into `Step`s of shape [sequence_length, ...].

  Sequences run on across episode ends, which `last` marks, so none is padded. Of an
  actor's `extras['memory']` they keep the first step's, as [1, ...].

  Attributes:
    sequence_length: the steps in an item.
    overlap: the steps that an item shares with the one before it.
    within_episodes: instead, begin anew with each episode, and keep no sequence that
      passes its end or ends in a truncation. One more ends at each termination.
  """

  sequence_length: Count = 128
  overlap: int = 0
  within_episodes: bool = False

  def __post_init__(self) -> None:
    if not 0 <= self.overlap < self.sequence_length:
      raise UsageError(
        f'SequenceAdder.overlap must be from 0 to {self.sequence_length - 1}, one '
        f'less than sequence_length, but is {self.overlap}.'
      )

  @property
  def period(self) -> int:
    return self.sequence_length - self.overlap

  def init(self, step_spec: Step) -> Step:
    """The state is the latest steps that a later item may hold, at first padding."""
    held = self.sequence_length - 1 if self.within_episodes else self.overlap
    return zeros_like_spec(step_spec, (held,))

  def add(self, state: Step, steps: Step) -> tuple[Step, Items[Step]]:
    length = len(steps.reward)
    chex.assert_is_divisible(length, self.period)
    stream = with_drops_marked(
      jax.tree.map(lambda *x: jnp.concatenate(x), state, steps)
    )
    sequences, valid = (self._within if self.within_episodes else self._across)(stream)
    if isinstance(steps.extras, dict) and MEMORY in steps.extras:
      first = jax.tree.map(lambda x: x[:, :1], sequences.extras[MEMORY])
      sequences = sequences._replace(extras=sequences.extras | {MEMORY: first})
    return jax.tree.map(lambda x: x[length:], stream), Items(sequences, valid)

  def _across(self, stream: Step) -> tuple[Step, jax.Array]:
    starts = np.arange(0, len(stream.reward) - self.overlap, self.period)

    def cut(x: jax.Array) -> jax.Array:
      if self.overlap:
        return x[starts[:, None] + np.arange(self.sequence_length)]
      return x.reshape(len(starts), self.sequence_length, *x.shape[1:])  # No gather.

    sequences = jax.tree.map(cut, stream)
    return sequences, (sequences.episode.length > 0).all(axis=1)

  def _within(self, stream: Step) -> tuple[Step, jax.Array]:
    size = self.sequence_length
    ends = jax.tree.map(lambda x: x[size - 1 :], stream)
    before = ends.episode.length - size  # The episode's steps before the sequence.
    is_due = jnp.where(ends.last, ends.discount == 0, before % self.period == 0)
    is_due &= before >= 0
    # The regular ones end at least a period apart, and the terminal ones a length.
    most = len(before) // self.period + -(-len(before) // size)
    (starts,) = jnp.nonzero(is_due, size=most)
    sequences = jax.tree.map(lambda x: x[starts[:, None] + np.arange(size)], stream)
    return sequences, np.arange(most) < is_due.sum()


@gin.configurable
def episode_windows(model: Any, stride: int = 2) -> SequenceAdder:
  """Cuts windows of `model.length` out of episodes, `stride` steps apart."""
  if check('episode_windows.stride', stride, Count) > model.length:
    raise UsageError(
      f'episode_windows.stride = {stride} would skip steps: TrajectoryModel.length is '
      f'{model.length}.'
    )
  return SequenceAdder(model.length, model.length - int(stride), within_episodes=True)
