"""Items that are runs of consecutive steps."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
from acmelike.core import Items, Step, zeros_like_spec
from acmelike.errors import UsageError


class _State(NamedTuple):
  recent: Step  # The `overlap` latest steps.
  num_real: jax.Array  # How many of those have really happened.


@component
class SequenceAdder:
  """Cuts the stream into `Step`s of shape [sequence_length, ...].

  Sequences run on across episode ends, which `last` marks, so none is padded.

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

  def init(self, step_spec: Step) -> _State:
    return _State(zeros_like_spec(step_spec, (self.overlap,)), jnp.int32(0))

  def add(self, state: _State, steps: Step) -> tuple[_State, Items]:
    length = len(steps.reward)
    chex.assert_is_divisible(length, self.period)
    stream = jax.tree.map(lambda *x: jnp.concatenate(x), state.recent, steps)
    starts = np.arange(0, length, self.period)

    def cut(x: jax.Array) -> jax.Array:
      if self.overlap:
        return x[starts[:, None] + np.arange(self.sequence_length)]
      return x.reshape(len(starts), self.sequence_length, *x.shape[1:])  # No gather.

    items = Items(jax.tree.map(cut, stream), starts >= self.overlap - state.num_real)
    recent = jax.tree.map(lambda x: x[length:], stream)
    return _State(recent, jnp.minimum(state.num_real + length, self.overlap)), items
