"""Inputs and outputs as a program without acmelike sees them."""

from collections.abc import Mapping
from typing import Any

import jax

from acmelike.core import Tree
from acmelike.experiment.saved_runs import SavedAgent


def has_memory(agent: SavedAgent) -> bool:
  return bool(jax.tree.leaves(agent.actor.initial_memory()))


def reads_rewards(agent: SavedAgent) -> bool:
  return getattr(agent.actor, 'reads_rewards', False)


def plain(spec: Tree) -> Tree:
  """Shapes and dtypes in dicts and tuples, which need no registering to be read."""
  if hasattr(spec, '_asdict'):
    spec = spec._asdict()
  if isinstance(spec, Mapping):
    return {str(key): plain(part) for key, part in spec.items()}
  if isinstance(spec, tuple):
    return tuple(map(plain, spec))
  return jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype))


def restore(value: Tree, spec: Tree) -> Tree:
  """Undoes `plain`. The containers decide the order in which networks see the parts."""
  if isinstance(spec, Mapping):
    parts = {key: restore(value[str(key)], part) for key, part in spec.items()}
    return type(spec)(parts)  # type: ignore[call-arg]
  if hasattr(spec, '_asdict'):
    return type(spec)(**restore(value, spec._asdict()))
  if isinstance(spec, tuple):
    return tuple(map(restore, value, spec))
  return value


def describe(arrays: Mapping[str, Tree], *leading: str) -> list[dict[str, Any]]:
  """A row for each leaf, named like 'observation.image', with `leading` axes added."""
  return [
    {
      'name': jax.tree_util.keystr(path, simple=True, separator='.'),
      'shape': [*leading, *leaf.shape],
      'dtype': str(leaf.dtype),
    }
    for name, tree in arrays.items()
    for path, leaf in jax.tree.leaves_with_path({name: tree})
  ]
