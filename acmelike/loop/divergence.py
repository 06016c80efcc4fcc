"""Finds NaN and infinity in a loop's state, and says where they are."""

from typing import Any

import numpy as np

from acmelike.core import Tree
from acmelike.core.metrics import FAILURE
from acmelike.core.trees import paths_where
from acmelike.errors import DivergenceError
from acmelike.loop.tallies import Tallies


def has_diverged(metrics: Tallies, params: Tree, learner: Tree) -> bool:
  # A learner's other state may hold infinity on purpose, but never NaN.
  return bool(
    paths_where(_not_finite, (metrics, params)) or paths_where(np.isnan, learner)
  )


def error(counts: Any, metrics: Tallies, parts: dict[str, Tree]) -> DivergenceError:
  when = (
    f'by iteration {counts.iterations:,} (step {counts.steps:,}, update '
    f'{counts.updates:,})'
  )
  sums = metrics.by_name()
  for name in sums:
    if name.startswith(FAILURE) and _not_finite(sums[name]).any():
      return DivergenceError(f'Training failed {when}. {name.removeprefix(FAILURE)}')
  lines = [f'Training diverged {when}. NaN or infinity is in:']
  for part in ('source', 'table', 'learner', 'metrics'):
    if paths := paths_where(_not_finite, sums if part == 'metrics' else parts[part]):
      more = f' and {len(paths) - 4} more' if len(paths) > 4 else ''
      lines.append(f'  the {part}: {", ".join(paths[:4])}{more}')
  return DivergenceError('\n'.join(lines))


def _not_finite(array: np.ndarray) -> np.ndarray:
  return ~np.isfinite(array)
