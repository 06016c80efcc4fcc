"""The Markdown table of results, and what they were measured on."""

import contextlib
import importlib.metadata
import pathlib
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from workloads import launch

_LIBRARIES = ('acmelike', 'jax', 'gymnasium', 'mujoco', 'envpool')


class Row(NamedTuple):
  """`ours` and `other` hold a figure for each round, or for each of a pair's turns."""

  measure: str
  ours: Sequence[float]
  other: Sequence[float]
  against: str
  paired: bool = False
  runs: Sequence[Sequence[launch.Run]] = ()  # Ours and theirs, for what they cost.
  shares: Sequence[float] = ()  # Ours, of the limit.


def beside_peer(
  measure: str,
  ours: Sequence[launch.Run],
  theirs: Sequence[launch.Run],
  against: str,
  shares: Sequence[float],
) -> Row:
  rates = ([run.result['rate'] for run in side] for side in (ours, theirs))
  return Row(measure, *rates, against, runs=(ours, theirs), shares=shares)


def shares_of(limits: Sequence[float], runs: Sequence[launch.Run]) -> list[float]:
  """Of the highest limit: one measured in a slow spell would flatter us."""
  return [run.result['rate'] / max(limits) for run in runs]


def table(rows: Iterable[Row]) -> str:
  header = 'measure', 'ours', 'other', 'ours / other', '% of the limit'
  header += (
    'seconds compiling: ours, other',
    'peak MB of one process: ours, other',
    'the other',
  )
  lines = [header, ('-', *['-:'] * 6, '-')]
  for row in rows:
    compiling = [[run.seconds_compiling() for run in side] for side in row.runs]
    peaks = [[run.peak_bytes / 1e6 for run in side] for side in row.runs]
    lines.append(
      (
        row.measure,
        cell(row.ours),
        cell(row.other),
        _ratio(row),
        cell([100 * x for x in row.shares]) if row.shares else '',
        *(', '.join(cell([np.median(x)]) for x in y) for y in (compiling, peaks)),
        row.against,
      )
    )
  return '\n'.join(f'| {" | ".join(cells)} |' for cells in lines)


def interval(values: Sequence[float]) -> str:
  """The mean, and half of Student's 95% interval."""
  if len(values) < 2:
    return f'{values[0]:.3g}'
  margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
  return f'{np.mean(values):.4g} ± {margin:.2g}'


def line(*cells: Any, is_header: bool = False) -> None:
  print('\n' * is_header + f'| {" | ".join(map(str, cells))} |', flush=True)
  if is_header:
    print('|---' * len(cells) + '|')


def machine() -> str:
  model = platform.processor() or 'unknown processor'
  with contextlib.suppress(OSError):
    text = pathlib.Path('/proc/cpuinfo').read_text()
    if found := re.search(r'^model name\s*: (.+)', text, re.MULTILINE):
      model = found[1]
  return f'{model}, {launch.CORES} cores, {platform.system()} {platform.machine()}'


def versions() -> str:
  found = [f'Python {platform.python_version()}']
  for name in _LIBRARIES:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
      found.append(f'{name} {importlib.metadata.version(name)}')
  return ', '.join(found)


def _ratio(row: Row) -> str:
  if not row.paired:
    return f'{statistics.median(row.ours) / statistics.median(row.other):#.3g}'
  ratios = [a / b for a, b in zip(row.ours, row.other, strict=True)]
  low, median, high = np.percentile(ratios, (25, 50, 75))
  return f'{median:.2f} (quartiles of {len(ratios)} pairs: {low:.2f}, {high:.2f})'


def cell(values: Sequence[float]) -> str:
  median = statistics.median(values)
  form = ',.0f' if median >= 100 else '.1f'
  spread = f' ({min(values):{form}} to {max(values):{form}})' if len(values) > 1 else ''
  return f'{median:{form}}{spread}'
