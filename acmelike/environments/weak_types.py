"""Other libraries' states differ in their weak types between `reset` and `step`."""

import jax
import jax.numpy as jnp

from acmelike.core import Tree
from acmelike.core.trees import is_key


def firm(state: Tree) -> Tree:
  """Without weak types, which would cause recompiles."""
  arrays = jax.tree.map(jnp.asarray, state)
  return jax.tree.map(lambda x: x if is_key(x) else x.astype(x.dtype), arrays)
