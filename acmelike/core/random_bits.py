"""Fast random numbers: JAX's own, bit for bit, from fewer kernels.

On a CPU, JAX runs Threefry as a loop of some eighty small kernels for each draw, which
is a third of a small network's update. Written out, its rounds fuse into a few.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import random

from acmelike.core.types import Key, Tree

_USUAL = 'threefry2x32'
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def fast_random(draw: Callable[..., Tree], key: Key, *arguments: Any) -> Tree:
  """`draw(key, *arguments)`. Keys in the result are usual ones.

  Within `draw` they have another dtype, which `jax.random.poisson` refuses. So it is
  for this library's own draws, and not for a user's.
  """
  is_like_ours = jax.config.values.get('jax_threefry_partitionable', True)
  if jax.default_backend() != 'cpu' or not is_like_ours:
    return draw(key, *arguments)
  drawn = draw(_converted(key, _USUAL, _UNROLLED), *arguments)
  return jax.tree.map(lambda x: _converted(x, _UNROLLED, _USUAL), drawn)


def _converted(x: Any, kind: Any, new_kind: Any) -> Any:
  if not isinstance(x, jax.Array) or x.dtype != jax.random.key_dtype(kind):
    return x
  return jax.random.wrap_key_data(jax.random.key_data(x), impl=new_kind)


def _threefry(key: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
  """Threefry-2x32-20 (Salmon et al. 2011) of the pairs (0, count). `key`: [2]."""
  # Not operators, which take nearly three times as long to trace.
  add, xor, word = lax.add, lax.bitwise_xor, np.uint32
  first, second = (lax.index_in_dim(key, i, keepdims=False) for i in range(2))
  words = first, second, xor(xor(first, second), word(_PARITY))
  x, y = first, add(second, counts)
  for i in range(1, 6):
    for bits in _ROTATIONS[(i - 1) % 2]:
      x = add(x, y)
      left = lax.shift_left(y, word(bits))
      y = xor(x, lax.bitwise_or(left, lax.shift_right_logical(y, word(32 - bits))))
    x, y = add(x, words[i % 3]), add(y, add(words[(i + 1) % 3], word(i)))
  return x, y


def _counts(shape: tuple[int, ...]) -> jax.Array:
  return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
  x, y = _threefry(key, _counts(shape))
  if width == 64:
    return x.astype(jnp.uint64) << 32 | y
  return (x ^ y).astype(f'uint{width}')


_UNROLLED = random.define_prng_impl(
  key_shape=(2,),
  seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl=_USUAL)),
  split=lambda key, shape: jnp.stack(_threefry(key, _counts(shape)), axis=-1),
  random_bits=_bits,
  fold_in=lambda key, data: jnp.stack(_threefry(key, jnp.uint32(data))),
  name='unrolled_threefry',
  tag='unrolled',
)
