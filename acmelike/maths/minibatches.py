"""Random minibatches."""

import jax
import jax.numpy as jnp

from acmelike.core import Key
from acmelike.errors import UsageError


def minibatch_indices(
  key: Key, size: int, num_minibatches: int, num_epochs: int, owner: str
) -> jax.Array:
  """Deals `size` rows into minibatches, anew for each epoch.

  Each run of `num_minibatches` neighbouring rows is dealt one to a minibatch, from a
  random start. This needs no sort, which on a CPU costs a good part of a small
  network's update, and it keeps neighbours, which are alike, apart.

  Args:
    key: the random key.
    size: the number of rows.
    num_minibatches: minibatches in an epoch.
    num_epochs: passes over the rows.
    owner: the component to name if the minibatches do not divide the rows.

  Returns:
    Row numbers, [num_epochs, num_minibatches, size / num_minibatches].
  """
  if size % num_minibatches:
    divisors = (n for n in range(1, 2 * num_minibatches) if size % n == 0)
    nearest = min(divisors, key=lambda n: abs(n - num_minibatches))
    raise UsageError(
      f'{owner}.num_minibatches = {num_minibatches} does not divide the batch of '
      f'{size} steps (environments times sequence length). The nearest number that '
      f'does is {nearest}.'
    )
  runs = jnp.arange(0, size, num_minibatches)
  # Not `randint`, which has three times as much to compile.
  starts = (jax.random.bits(key, (num_epochs, 1, len(runs))) >> 1).astype(jnp.int32)
  starts %= num_minibatches
  return runs + (starts + jnp.arange(num_minibatches)[:, None]) % num_minibatches
