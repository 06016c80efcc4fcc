"""Which runs a sweep has, and their folders."""

import collections
import dataclasses
import itertools
import math
import pathlib
import re
import zlib
from collections.abc import Sequence

from acmelike.config import recipe_files
from acmelike.errors import UsageError

MAX_RUNS = 100_000
LOG = 'log.txt'  # In each run's folder.
_MAX_LABEL_BYTES = 100
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|.""", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Setting:
  """One configuration, to train on every seed."""

  label: str  # Its folder's name.
  files: tuple[str, ...]
  bindings: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Run:
  index: int
  setting: Setting
  seed: int
  path: pathlib.Path


def make_runs(
  recipes: Sequence[str],
  files: Sequence[str],
  bindings: Sequence[str],
  grid: Sequence[str],
  seeds: range,
  folder: pathlib.Path,
) -> list[Run]:
  """Seed by seed, so that an unfinished sweep already compares every setting."""
  if not recipes:
    recipes, files = files[:1], files[1:]
  if not recipes:
    raise recipe_files.none_named(flag='')
  axes = [_parse_axis(text) for text in grid]
  names = [name for name, _ in axes]
  _refuse_repeats('--grid', names)
  _refuse_repeats('The list of recipes', [str(recipe_files.find(x)) for x in recipes])
  for name in [*names, *(binding.partition('=')[0].strip() for binding in bindings)]:
    if name.endswith('Experiment.seed'):
      raise UsageError('A sweep sets the seed itself. Use --seeds and --first_seed.')
  count = len(recipes) * len(seeds) * math.prod(len(values) for _, values in axes)
  if count > MAX_RUNS:
    raise UsageError(f'This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}.')

  settings, owns = [], []
  for recipe, *values in itertools.product(recipes, *(values for _, values in axes)):
    own = [f'{name}={value}' for name, value in zip(names, values, strict=True)]
    label = ','.join([pathlib.Path(recipe).stem, *own])
    settings.append(Setting(_as_file_name(label), (recipe, *files), (*bindings, *own)))
    owns.append(repr([recipe, *own]))
  pairs = itertools.product(seeds, _told_apart(settings, owns))
  return [
    Run(index, setting, seed, folder / setting.label / f'seed-{seed}')
    for index, (seed, setting) in enumerate(pairs)
  ]


def _parse_axis(text: str) -> tuple[str, list[str]]:
  """'NAME=[a, b]' as the name and the text of each value, which gin will read."""
  match = re.fullmatch(r'\s*([\w./]+)\s*=\s*\[(.*)\]\s*', text, re.DOTALL)
  values, depth = [''], 0
  for token in _TOKEN.findall(match[2]) if match else ():
    depth += (token in ('(', '[', '{')) - (token in (')', ']', '}'))
    if depth < 0:
      break
    if token == ',' and not depth:
      values.append('')
    else:
      values[-1] += token
  values = [value.strip() for value in values]
  values = values if values[-1] else values[:-1]  # A last comma is allowed.
  if not (match and values and all(values)) or depth:
    raise UsageError(
      f'--grid takes a name and a list of values, such as "COST_LIMIT=[2, 5]", but '
      f'got {text!r:.200}.'
    )
  _refuse_repeats(f'--grid {match[1]}', values)
  return match[1], values


def _refuse_repeats(where: str, texts: Sequence[str]) -> None:
  for text, count in collections.Counter(texts).items():
    if count > 1:
      raise UsageError(f'{where} has {text} twice.')


def _as_file_name(label: str) -> str:
  """A name that every system takes, and that a shell leaves alone."""
  name = re.sub(r'[^\w.=,+-]+', '_', re.sub(r"""['"@%()\[\] ]""", '', label))
  name = re.sub(r'^[.-]|\.$', '_', name) or '_'
  if len(name.encode()) <= _MAX_LABEL_BYTES:
    return name
  start = name.encode()[: _MAX_LABEL_BYTES - 9].decode(errors='ignore')
  return f'{start}-{_digest(label)}'


def _told_apart(settings: Sequence[Setting], owns: Sequence[str]) -> list[Setting]:
  counts = collections.Counter(setting.label.casefold() for setting in settings)
  return [
    dataclasses.replace(x, label=f'{x.label}-{_digest(own)}')
    if counts[x.label.casefold()] > 1
    else x
    for x, own in zip(settings, owns, strict=True)
  ]


def _digest(text: str) -> str:
  return f'{zlib.crc32(text.encode(errors="replace")):08x}'
