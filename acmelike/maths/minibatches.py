"""Random minibatches."""

import jax
import jax.numpy as jnp

from acmelike.core import Key, across
from acmelike.errors import UsageError

STEPS = 'steps (environments times sequence length)'
_USUAL_SIZE = 256


def minibatch_indices(
  key: Key,
  size: int,
  num_minibatches: int | None,
  num_epochs: int,
  owner: str,
  unit: str = STEPS,
) -> jax.Array:
  """Indices [num_epochs, num_minibatches, size / num_minibatches] into a batch.

  Each run of `num_minibatches` neighbours is dealt one to a minibatch, from a random
  start. Unlike a shuffle this needs no sort, which is slow on a CPU, and it keeps
  correlated neighbours apart. An error names the component `owner`, and counts the
  batch in `unit`. With None for their number, minibatches have about 256 entries,
  and a few entries come twice if they do not divide the batch.
  """
  if num_minibatches is None:
    count = max(1, round(size * across.count() / _USUAL_SIZE))
    padded = size + -size % count
    return minibatch_indices(key, padded, count, num_epochs, owner) % size
  if size % num_minibatches:
    divisors = (n for n in range(1, 2 * num_minibatches) if size % n == 0)
    nearest = min(divisors, key=lambda n: abs(n - num_minibatches))
    where = f', on each of {across.count()} devices' if across.count() > 1 else ''
    raise UsageError(
      f'{owner}.num_minibatches = {num_minibatches} does not divide the batch of '
      f'{size} {unit}{where}. The nearest number that does is {nearest}.'
    )
  runs = jnp.arange(0, size, num_minibatches)
  # Not `randint`, which has three times as much to compile.
  bits = jax.random.bits(key, (num_epochs, 1, len(runs) * across.count()))
  starts = (across.local_shard(bits, axis=2) >> 1).astype(jnp.int32) % num_minibatches
  return runs + (starts + jnp.arange(num_minibatches)[:, None]) % num_minibatches
