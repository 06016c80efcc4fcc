"""The Markdown table of results, and what they were measured on."""

import contextlib
import importlib.metadata
import pathlib
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workloads import launch

_LIBRARIES = ('acmelike', 'jax', 'gymnasium', 'mujoco', 'envpool')


class Row(NamedTuple):
  """`ours` and `other` hold a figure for each round."""

  measure: str
  ours: Sequence[float]
  other: Sequence[float]
  against: str


def table(rows: Iterable[Row]) -> str:
  lines = ['| measure | ours | other | ours / other | the other |', '|-|-:|-:|-:|-|']
  for row in rows:
    ratio = statistics.median(row.ours) / statistics.median(row.other)
    cells = (
      row.measure,
      _cell(row.ours),
      _cell(row.other),
      f'{ratio:.2f}',
      row.against,
    )
    lines.append(f'| {" | ".join(cells)} |')
  return '\n'.join(lines)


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


def _cell(values: Sequence[float]) -> str:
  median = statistics.median(values)
  form = ',.0f' if median >= 100 else '.1f'
  spread = f' ({min(values):{form}} to {max(values):{form}})' if len(values) > 1 else ''
  return f'{median:{form}}{spread}'
