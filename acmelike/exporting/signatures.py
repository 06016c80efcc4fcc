"""Inputs and outputs as a program without acmelike sees them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Tree
from acmelike.core.specs import bounds
from acmelike.experiment.saved_runs import SavedAgent


def to_native(action: jax.Array, agent: SavedAgent) -> jax.Array:
  """In the simulator's dtype and bounds, as far as 32 bits go. See `exact_bounds`."""
  native = agent.spec.native_actions
  dtype = jax.dtypes.canonicalize_dtype(native.dtype)
  if dtype.kind == 'f':
    action = jnp.clip(action, *_inner_bounds(agent))
  return action.astype(dtype)


def exact_bounds(agent: SavedAgent) -> tuple[np.ndarray, np.ndarray] | None:
  """The float64 bounds to widen and clip to, if some have no float32 between them."""
  native = agent.spec.native_actions
  if native.dtype.kind == 'f' and np.greater(*_inner_bounds(agent)).any():
    return bounds(native)
  return None


def _inner_bounds(agent: SavedAgent) -> tuple[np.ndarray, np.ndarray]:
  """The simulator's bounds, rounded inward to float32."""
  largest = float(np.finfo(np.float32).max)
  low, high = (
    x.astype(np.float64).clip(-largest, largest)
    for x in bounds(agent.spec.native_actions)
  )
  lower, upper = low.astype(np.float32), high.astype(np.float32)
  return (
    np.where(lower < low, np.nextafter(lower, np.float32(largest)), lower),
    np.where(upper > high, np.nextafter(upper, np.float32(-largest)), upper),
  )


def plain(spec: Tree) -> Tree:
  """Shapes and dtypes in dicts and tuples, which need no registering to be read."""
  if hasattr(spec, '_asdict'):
    spec = spec._asdict()
  if isinstance(spec, Mapping):
    return {str(key): plain(entry) for key, entry in spec.items()}
  if isinstance(spec, tuple):
    return tuple(map(plain, spec))
  return jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype))


def restore(value: Tree, spec: Tree) -> Tree:
  """Undoes `plain`. Its containers decide the order in which networks see leaves."""
  if isinstance(spec, Mapping):
    entries = {key: restore(value[str(key)], entry) for key, entry in spec.items()}
    return type(spec)(entries)  # type: ignore[call-arg]
  if hasattr(spec, '_asdict'):
    return type(spec)(**restore(value, spec._asdict()))
  if isinstance(spec, tuple):
    return tuple(map(restore, value, spec))
  return value


def describe(arrays: Mapping[str, Tree], *leading: str) -> list[dict[str, Any]]:
  """One entry per leaf, named like 'observation.image', with `leading` axes added."""
  return [
    {
      'name': jax.tree_util.keystr(path, simple=True, separator='.'),
      'shape': [*leading, *leaf.shape],
      'dtype': str(leaf.dtype),
    }
    for name, tree in arrays.items()
    for path, leaf in jax.tree.leaves_with_path({name: tree})
  ]
