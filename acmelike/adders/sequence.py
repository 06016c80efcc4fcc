"""Items that are runs of consecutive steps."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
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
  """

  sequence_length: Count = 128
  overlap: int = 0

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
    """The state is the `overlap` latest steps, at first padding."""
    return zeros_like_spec(step_spec, (self.overlap,))

  def add(self, state: Step, steps: Step) -> tuple[Step, Items]:
    length = len(steps.reward)
    chex.assert_is_divisible(length, self.period)
    stream = jax.tree.map(lambda *x: jnp.concatenate(x), state, steps)
    starts = np.arange(0, length, self.period)

    def cut(x: jax.Array) -> jax.Array:
      if self.overlap:
        return x[starts[:, None] + np.arange(self.sequence_length)]
      return x.reshape(len(starts), self.sequence_length, *x.shape[1:])  # No gather.

    sequences = jax.tree.map(cut, stream)
    if isinstance(steps.extras, dict) and MEMORY in steps.extras:
      first = jax.tree.map(lambda x: x[:, :1], sequences.extras[MEMORY])
      sequences = sequences._replace(extras=sequences.extras | {MEMORY: first})
    items = Items(sequences, valid=(sequences.episode.length > 0).all(axis=1))
    return jax.tree.map(lambda x: x[length:], stream), items
