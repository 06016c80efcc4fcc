"""Random minibatches."""

import math

import jax
import jax.numpy as jnp

from acmelike.core import Key, across
from acmelike.errors import UsageError

_USUAL_SIZE = 256


def minibatch_indices(
  key: Key, size: int, num_minibatches: int | None, num_epochs: int, owner: str
) -> jax.Array:
  """Indices [num_epochs, num_minibatches, size / num_minibatches] into a batch.

  Each run of `num_minibatches` neighbours is dealt one to a minibatch, from a random
  start. Unlike a shuffle this needs no sort, which is slow on a CPU, and it keeps
  correlated neighbours apart. An error names the component `owner`. With None for
  their number, minibatches have about 256 entries, and a few entries come twice if
  they do not divide the batch.
  """
  if num_minibatches is None:
    return _deal_with_repeats(key, size, _usual_count(size), num_epochs)
  if size % num_minibatches:
    divisors = (n for n in range(1, 2 * num_minibatches) if size % n == 0)
    nearest = min(divisors, key=lambda n: abs(n - num_minibatches))
    where = f', on each of {across.count()} devices' if across.count() > 1 else ''
    raise UsageError(
      f'{owner}.num_minibatches = {num_minibatches} does not divide the batch of '
      f'{size} steps (environments times sequence length){where}. The nearest number '
      f'that does is {nearest}.'
    )
  return _deal(key, size, num_minibatches, num_epochs)


def sequence_indices(
  key: Key, shape: tuple[int, ...], num_minibatches: int | None, num_epochs: int
) -> jax.Array:
  """The same, for minibatches of whole sequences out of a batch of `shape` (B, T).

  There may be few sequences, so each minibatch gets B / `num_minibatches`, rounded up,
  and there are as many minibatches as then take in the batch.
  """
  size, length = shape
  each = math.ceil(size / (num_minibatches or _usual_count(size * length)))
  return _deal_with_repeats(key, size, math.ceil(size / each), num_epochs)


def _usual_count(steps: int) -> int:
  return max(1, round(steps * across.count() / _USUAL_SIZE))


def _deal_with_repeats(key: Key, size: int, count: int, num_epochs: int) -> jax.Array:
  return _deal(key, size + -size % count, count, num_epochs) % size


def _deal(key: Key, size: int, num_minibatches: int, num_epochs: int) -> jax.Array:
  runs = jnp.arange(0, size, num_minibatches)
  # Not `randint`, which has three times as much to compile.
  bits = jax.random.bits(key, (num_epochs, 1, len(runs) * across.count()))
  starts = (across.local_shard(bits, axis=2) >> 1).astype(jnp.int32) % num_minibatches
  return runs + (starts + jnp.arange(num_minibatches)[:, None]) % num_minibatches
