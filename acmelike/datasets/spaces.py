"""The spec that some episodes imply, and whether they fit another."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from dm_env import specs

from acmelike.core import EnvironmentSpec, Tree, costs
from acmelike.core.trees import by_path
from acmelike.datasets.episodes import Episodes
from acmelike.errors import UsageError

_ROUNDING = 1e-5  # Of the bounds' span: what writing a bound as text can add to it.


def infer_spec(
  episodes: Episodes, bounds: Sequence[Any] | None
) -> tuple[EnvironmentSpec, str]:
  """A spec for episodes that have no environment, and a sentence on its bounds."""
  actions, source = episodes.actions, 'Dataset.action_bounds'
  if bounds is None:
    bounds, source = episodes.action_bounds, 'the file'
    if bounds is None or not np.isfinite(bounds).all():
      bounds = actions.min(axis=0), actions.max(axis=0)
      source = 'the range of the data'
  try:
    shape = actions.shape[1:]
    low, high = (np.broadcast_to(x, shape).astype(actions.dtype) for x in bounds)
    action_spec = specs.BoundedArray(shape, actions.dtype, low, high)
  except ValueError:
    raise UsageError(
      f'Dataset.action_bounds = {bounds} must be the lowest and then the highest of '
      f'actions of shape {actions.shape[1:]}, as in {episodes.origin}.'
    ) from None
  spec = EnvironmentSpec(
    observations=jax.tree.map(_observation_spec, episodes.observations),
    actions=action_spec,
    costs=None if episodes.costs is None else costs.spec_of(episodes.costs),
  )
  kind = 'Actions run' if actions.dtype.kind == 'f' else 'Discrete actions run'
  return spec, f'{kind} from {_show(low)} to {_show(high)} (from {source}).'


def fit(
  episodes: Episodes, spec: EnvironmentSpec, owner: str, clip: bool
) -> tuple[Episodes, int]:
  """The episodes in the spec's shapes and dtypes, and how many actions were clipped.

  If they do not fit, the UsageError calls the spec `owner`'s.
  """
  observations = _fit_observations(episodes, spec.observations, owner)
  actions, wanted = episodes.actions, spec.actions
  if math.prod(actions.shape[1:]) != math.prod(wanted.shape):
    raise UsageError(
      f'{episodes.origin}: an action ({", ".join(episodes.action_columns)}) has shape '
      f'{actions.shape[1:]}, but in {owner} it has shape {wanted.shape}.'
    )
  flat = actions.reshape(len(actions), -1)
  low, high = (
    np.broadcast_to(getattr(wanted, name, unbounded), wanted.shape).ravel()
    for name, unbounded in (('minimum', -np.inf), ('maximum', np.inf))
  )
  is_real = wanted.dtype.kind == 'f'
  if not is_real and flat.dtype.kind == 'f':
    _refuse(episodes, flat % 1 != 0, lambda _: f'{owner} takes whole numbers')
  slack = is_real * _ROUNDING * np.nan_to_num(high - low, posinf=0)
  # A bound and an action that equal each other may round to neighbouring float32s.
  slack += is_real * 2e-7 * np.nan_to_num(np.abs([low, high]), posinf=0).max(axis=0)
  outside = (flat < low - slack) | (flat > high + slack)
  if not clip:
    _refuse(
      episodes,
      outside,
      lambda i: f'{owner} takes {low[i]:g} to {high[i]:g}',
      ' If the log is in those units, Dataset.clip_actions = True clips them.',
    )
  elif outside.any():
    flat = np.clip(flat, low, high)
  dtype = jax.dtypes.canonicalize_dtype(wanted.dtype)
  actions = flat.reshape(-1, *wanted.shape).astype(dtype, copy=False)
  fitted = dataclasses.replace(episodes, observations=observations, actions=actions)
  return fitted, int(outside.any(axis=1).sum())


def _observation_spec(array: np.ndarray) -> specs.Array:
  if array.dtype.kind == 'i' and array.ndim == 1:  # One whole number names a state.
    return specs.BoundedArray((), array.dtype, array.min(), array.max())
  return specs.Array(array.shape[1:], array.dtype)


def _fit_observations(episodes: Episodes, spec: Tree, owner: str) -> Tree:
  found, wanted = by_path(episodes.observations), by_path(spec)

  def fits(path: str) -> bool:
    ours, theirs = found[path].shape[1:], wanted[path].shape
    is_flat = min(len(ours), len(theirs)) <= 1
    return ours == theirs or (is_flat and math.prod(ours) == math.prod(theirs))

  if found.keys() != wanted.keys() or not all(map(fits, wanted)):
    raise UsageError(
      f'{episodes.origin}: an observation has shape '
      f'{jax.tree.map(lambda x: x.shape[1:], episodes.observations)}, but in {owner} '
      f'it has shape {jax.tree.map(lambda x: x.shape, spec)}. `acmelike inspect` '
      'shows what was read, and Layout.observation chooses the columns.'
    )
  leaves = []
  for path, leaf in wanted.items():
    values = found[path].reshape(-1, *leaf.shape)
    leaves.append(values.astype(jax.dtypes.canonicalize_dtype(leaf.dtype), copy=False))
    if leaf.dtype.kind != 'f' and not np.array_equal(leaves[-1], values):
      raise UsageError(
        f'{episodes.origin}: the observations {path} hold values that are not '
        f'{leaf.dtype}, as they are in {owner}.'
      )
  return jax.tree.unflatten(jax.tree.structure(spec), leaves)


def _refuse(episodes: Episodes, bad: np.ndarray, rule: Any, advice: str = '') -> None:
  """`bad`: [steps, action size]. `rule` says what an element should be."""
  if not bad.any():
    return
  step, element = divmod(int(bad.argmax()), bad.shape[1])
  names = episodes.action_columns
  column = names[element] if len(names) == bad.shape[1] else f'{names[0]}[{element}]'
  raise UsageError(
    f'{episodes.locate(step)}: {column} is {episodes.actions[step].flat[element]:g}, '
    f'but {rule(element)}. {bad.any(axis=1).sum():,} of {len(bad):,} steps are like '
    f'that.{advice}'
  )


def _show(bound: np.ndarray) -> str:
  words = [f'{x:.6g}' for x in bound.flat]
  return words[0] if len(set(words)) == 1 else f'[{", ".join(words)}]'
