"""A learner's losses on the episodes that training never sees."""

from typing import Any

import jax
import numpy as np

from acmelike.components import Count, component
from acmelike.core import Key, Learner, Tree
from acmelike.core.compiling import compiler_options
from acmelike.errors import UsageError, suggest
from acmelike.replay.streamed import items_at, size_of


@component
class Validator:
  """Measures losses on the same held-out items, with the same noise, at every row.

  Attributes:
    keep_lowest: the loss whose minimum marks the best-validation policy. The default
      measures how near the logged actions a policy is, not how good it is. A critic's
      loss is no signal: it is lowest before the critic has learnt anything.
    max_items: a random sample of this size stands for more.
  """

  keep_lowest: str = 'imitation_loss'
  max_items: Count = 2048


class Validation:
  def __init__(
    self, validator: Validator, learner: Learner, losses: Any, items: Tree, key: Key
  ):
    size = size_of(items)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    batch = rng.choice(size, min(size, validator.max_items), replace=False)
    self._items, self._key = items_at(items, batch), key
    self._losses = jax.jit(losses, compiler_options=compiler_options())
    state = jax.eval_shape(learner.init, key)
    self._names = list(self._losses.eval_shape(state, self._items, key))
    self._wanted, self._learner_name = validator.keep_lowest, type(learner).__name__

  def criterion(self) -> str:
    """The key of the loss that marks the best-validation policy."""
    if self._wanted not in self._names:
      hint = suggest(self._wanted, self._names) or f' It has: {", ".join(self._names)}.'
      raise UsageError(
        f'Validator.keep_lowest = {self._wanted!r} is not a loss of '
        f'{self._learner_name}.{hint}'
      )
    return f'validation/{self._wanted}'

  def losses(self, learner_state: Tree) -> dict[str, float]:
    """The 'validation/...' values of a row of metrics."""
    values = self._losses(learner_state, self._items, self._key)
    return {f'validation/{name}': float(value) for name, value in values.items()}
