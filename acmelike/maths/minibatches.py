"""Random minibatches."""

import jax
import jax.numpy as jnp

from acmelike.core import Key, across
from acmelike.errors import UsageError

STEPS = 'steps (environments times sequence length)'


def minibatch_indices(
  key: Key,
  size: int,
  num_minibatches: int,
  num_epochs: int,
  owner: str,
  unit: str = STEPS,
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
    unit: what to call the rows then.

  Returns:
    Row numbers, [num_epochs, num_minibatches, size / num_minibatches].
  """
  if size % num_minibatches:
    divisors = (n for n in range(1, 2 * num_minibatches) if size % n == 0)
    nearest = min(divisors, key=lambda n: abs(n - num_minibatches))
    where = f', on each of {across.count()} devices' if across.count() > 1 else ''
    raise UsageError(
      f'{owner}.num_minibatches = {num_minibatches} does not divide the batch of '
      f'{size} {unit}{where}. The nearest '
      f'number that does is {nearest}.'
    )
  runs = jnp.arange(0, size, num_minibatches)
  # Not `randint`, which has three times as much to compile.
  bits = jax.random.bits(key, (num_epochs, 1, len(runs) * across.count()))
  starts = (across.own_rows(bits, axis=2) >> 1).astype(jnp.int32) % num_minibatches
  return runs + (starts + jnp.arange(num_minibatches)[:, None]) % num_minibatches
