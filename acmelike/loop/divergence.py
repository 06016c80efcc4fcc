"""Finds NaN and infinity in a loop's state, and says where they are."""

from typing import Any

import numpy as np

from acmelike.core import Tree
from acmelike.core.metrics import FAILURE
from acmelike.core.trees import paths_where
from acmelike.errors import DivergenceError
from acmelike.loop.iteration import LoopState


def is_finite(tree: Tree) -> bool:
  return not paths_where(_not_finite, tree)


def has_diverged(state: LoopState, params: Tree) -> bool:
  # A learner's other state may hold infinity on purpose, but never NaN.
  bad = not is_finite((state.metrics, params))
  return bool(bad or paths_where(np.isnan, state.learner))


def error(counts: Any, state: LoopState) -> DivergenceError:
  when = (
    f'by iteration {counts.iterations:,} (step {counts.steps:,}, update '
    f'{counts.updates:,})'
  )
  sums = state.metrics.by_name()
  for name in sums:
    if name.startswith(FAILURE) and _not_finite(sums[name]).any():
      return DivergenceError(f'Training failed {when}. {name.removeprefix(FAILURE)}')
  lines = [f'Training diverged {when}. NaN or infinity is in:']
  trees = state._asdict() | {'metrics': sums}
  for name in ('source', 'table', 'learner', 'metrics'):
    if paths := paths_where(_not_finite, trees[name]):
      more = f' and {len(paths) - 4} more' if len(paths) > 4 else ''
      lines.append(f'  the {name}: {", ".join(paths[:4])}{more}')
  return DivergenceError('\n'.join(lines))


def _not_finite(array: np.ndarray) -> np.ndarray:
  return ~np.isfinite(array)
