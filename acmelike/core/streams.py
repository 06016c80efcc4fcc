"""Keys of different purposes come from different streams of a run's seed."""

import jax
import numpy as np

from acmelike.core import random_bits
from acmelike.core.types import Key

TRAINING, EVALUATION, CONFIRMATION, VIDEO, ACTING, DATA, VALIDATION, ADDING = range(8)


def key(seed: int, purpose: int) -> Key:
  return _key(np.uint32(seed % 2**32), purpose)


@jax.jit
def _key(seed: jax.Array, purpose: int) -> Key:
  return random_bits.fold_in(jax.random.key(seed), purpose)
