"""Short labels: for each group, only as many settings as tell it from the others."""

import collections
import re
from collections.abc import Mapping, Sequence

from acmelike.reporting.settings import component_in

_MAX_VALUE_LENGTH = 32


def label(settings: Sequence[Mapping[str, str]], learners: Sequence[str]) -> list[str]:
  words: list[list[str]] = [[] for _ in settings]

  def tell_apart(members: list[int]) -> None:
    if name := _most_telling([settings[i] for i in members]):
      sides = collections.defaultdict(list)
      for i in members:
        sides[settings[i].get(name)].append(i)
        words[i].append(_word(name, settings[i].get(name)))
      for side in sides.values():
        tell_apart(side)

  for learner in set(learners):
    tell_apart([i for i, each in enumerate(learners) if each == learner])
  is_one_learner = len(set(learners)) == 1
  labels = [
    ' '.join(own if own and is_one_learner else [learner, *own])
    for learner, own in zip(learners, words, strict=True)
  ]
  # Shortening may have made two alike.
  return [
    text if labels.count(text) == 1 else f'{text} #{labels[: i + 1].count(text)}'
    for i, text in enumerate(labels)
  ]


def natural_order(text: str) -> list[str | float]:
  """A sort key that puts 'COST_LIMIT=2' before 'COST_LIMIT=10'."""
  pieces = re.split(r'([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)', text)
  return [float(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _most_telling(settings: Sequence[Mapping[str, str]]) -> str | None:
  """Prefers one that all have; then a component, a macro, and the finest split."""

  def rank(name: str) -> tuple[bool, bool, bool, int, int, str]:
    values = {own.get(name) for own in settings}
    is_choice = any(value and value.lstrip('[').startswith('@') for value in values)
    is_macro = '.' not in name
    return None in values, not is_choice, not is_macro, -len(values), len(name), name

  names = set().union(*settings)
  differing = [n for n in names if len({own.get(n) for own in settings}) > 1]
  return min(differing, key=rank, default=None)


def _word(name: str, value: str | None) -> str:
  if value is None:
    return f'{name} unset'
  if name == 'folder':
    return value
  if component := component_in(value):
    return component
  if len(value) > _MAX_VALUE_LENGTH:
    half = _MAX_VALUE_LENGTH // 2
    value = f'{value[: half - 3]}...{value[-half:]}'
  return f'{name}={value}'
