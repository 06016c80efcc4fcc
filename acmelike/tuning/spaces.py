"""Gathers a study's ranges, from flags and from the .space files beside recipes."""

import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acmelike.config import gin_parsing, recipe_files
from acmelike.errors import UsageError, suggest
from acmelike.runs.trusted_reader import run_of
from acmelike.tuning import ranges
from acmelike.tuning.ranges import Choices, Range

MAX_RANGES = 50
SUFFIX = '.space'

Space = dict[str, Range]


class Asked(NamedTuple):
  space: Space
  defaults: list[str]  # From shipped files: these are left out where they do not fit.


def gather(
  recipes: Sequence[str],
  spaces: Sequence[str] = (),
  texts: Sequence[str] = (),
  fixed: Sequence[str] = (),
) -> Asked:
  """The recipes' own space, unless `spaces` or `texts` give another. Later ones win."""
  found: dict[str, tuple[Range | None, bool]] = {}
  for path in _files(spaces if spaces or texts else recipes):
    found |= {name: (x, recipe_files.is_shipped(path)) for name, x in _read(path)}
  given = [ranges.parse(text) for text in texts]
  names = [name for name, _ in given]
  if twice := [name for name in names if names.count(name) > 1]:
    raise UsageError(f'--range has {twice[0]} twice.')
  found |= {name: (x, False) for name, x in given}
  for name in fixed:
    if name not in found:
      hint = suggest(name, found) or f' It has: {", ".join(found)}.'
      raise UsageError(f'--fixed: the space has no range over {name}.{hint}')
    found[name] = None, False

  space = {name: x for name, (x, _) in found.items() if x}
  if not space:
    raise UsageError(
      'There is nothing to tune. Give a --range, such as "Optimizer.learning_rate='
      f'log(1e-4, 1e-2)", or a recipe\'s ranges, as in --space={recipe_files.EXAMPLE}.'
    )
  if len(space) > MAX_RANGES:
    raise UsageError(f'There are {len(space)} ranges, and the limit is {MAX_RANGES}.')
  # Choices last: one may swap out the component that another range is for.
  space = dict(sorted(space.items(), key=lambda x: (isinstance(x[1], Choices), x[0])))
  return Asked(space, [name for name in space if found[name][1]])


def _files(names: Sequence[str]) -> Iterator[pathlib.Path]:
  seen: set[pathlib.Path] = set()

  def of_recipe(path: pathlib.Path) -> Iterator[pathlib.Path]:
    # What lies in a run's folder may be from elsewhere, and a choice can name code.
    if path.resolve() not in seen and not run_of(path):
      seen.add(path.resolve())
      for included in gin_parsing.includes_of(path):
        yield from of_recipe(included)
      if path.with_suffix(SUFFIX).is_file():
        yield path.with_suffix(SUFFIX)

  for name in names:
    if name.endswith(SUFFIX):
      yield pathlib.Path(os.path.expanduser(name))
    else:
      yield from of_recipe(recipe_files.find(name))


def _read(path: pathlib.Path) -> Iterator[tuple[str, Range | None]]:
  for number, line in enumerate(recipe_files.read(path).splitlines(), 1):
    if line.strip()[:1] not in ('', '#'):
      try:
        yield ranges.parse(line)
      except UsageError as error:
        raise UsageError(f'{path}, line {number}: {error}') from None
