"""Keys of different purposes come from different streams of a run's seed."""

import jax
import numpy as np

from acmelike.core.types import Key

TRAINING, EVALUATION, CONFIRMATION, VIDEO, ACTING, DATA, VALIDATION, ADDING = range(8)


def key(seed: int, purpose: int) -> Key:
  return jax.random.fold_in(jax.random.key(np.uint32(seed % 2**32)), purpose)
