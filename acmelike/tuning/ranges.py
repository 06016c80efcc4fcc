"""The values that one binding may take in a study."""

import dataclasses
import math
import re
from typing import Any

from acmelike.config.gin_parsing import settings_in
from acmelike.errors import UsageError, suggest
from acmelike.reporting.settings import as_text

MAX_CHOICES = 100
_MAX_END = 1e15
# What each kind asks of its ends.
_KINDS = {
  'real': ('', lambda x: True),
  'log': (' above 0', lambda x: x > 0),
  'near_one': (' below 1', lambda x: x < 1),
  'int': (' that are whole', lambda x: x == int(x)),
  'log_int': (' that are whole and above 0', lambda x: x == int(x) > 0),
}


@dataclasses.dataclass(frozen=True)
class Numbers:
  """A value is gin text. Its `coordinate` is what Optuna samples."""

  kind: str
  low: float
  high: float

  def __str__(self) -> str:
    return f'{self.kind}({as_text(self.low)}, {as_text(self.high)})'

  @property
  def is_whole(self) -> bool:
    return self.kind.endswith('int')

  @property
  def is_logarithmic(self) -> bool:
    return self.kind not in ('real', 'int')

  def distribution(self, optuna: Any) -> Any:
    low, high = sorted(map(self._mirrored, (self.low, self.high)))
    if self.is_whole:
      return optuna.distributions.IntDistribution(low, high, log=self.is_logarithmic)
    return optuna.distributions.FloatDistribution(low, high, log=self.is_logarithmic)

  def value_at(self, coordinate: float) -> str:
    if self.is_whole:
      return str(round(min(max(coordinate, self.low), self.high)))
    # Few digits, but enough to tell apart the values of a narrow range.
    size = max(abs(self._mirrored(x)) for x in (self.low, self.high))
    digits = max(3, 2 + math.ceil(math.log10(size / (self.high - self.low))))
    number = self._mirrored(float(f'{coordinate:.{digits}g}'))
    return repr(float(min(max(float(f'{number:.15g}'), self.low), self.high)))

  def coordinate(self, value: str) -> float | None:
    """None unless the value is in this range."""
    number = plain(value)
    if isinstance(number, str) or not self.low <= number <= self.high:
      return None
    if self.is_whole and number % 1:
      return None
    return int(number) if self.is_whole else self._mirrored(number)

  def probes(self) -> list[str]:
    """Values to check. A fraction shows if the binding takes only whole numbers."""
    low, high = map(self._mirrored, (self.low, self.high))
    inner = self.value_at(low + (high - low) / math.e)
    if not self.is_whole and float(inner) % 1 == 0 and float(inner) + 0.5 < self.high:
      inner = repr(float(inner) + 0.5)
    return [repr(self.low), repr(self.high), *[inner] * (not self.is_whole)]

  def _mirrored(self, number: Any) -> Any:
    return 1 - number if self.kind == 'near_one' else number


@dataclasses.dataclass(frozen=True)
class Choices:
  """Any gin values, in no order."""

  values: tuple[str, ...]

  def __str__(self) -> str:
    return f'[{", ".join(self.values)}]'

  def distribution(self, optuna: Any) -> Any:
    return optuna.distributions.CategoricalDistribution(range(len(self.values)))

  def value_at(self, coordinate: int) -> str:
    return self.values[coordinate]

  def coordinate(self, value: str) -> int | None:
    known = [plain(x) for x in self.values]
    return known.index(plain(value)) if plain(value) in known else None

  def probes(self) -> list[str]:
    return list(self.values)


Range = Numbers | Choices


def plain(value: str) -> float | str:
  """A number if it is one, so that 1e3 is 1000."""
  try:
    return float(value)
  except ValueError:
    return value


def parse(text: str) -> tuple[str, Range | None]:
  """'NAME = log(1e-4, 1e-2)' as the name and its range; None for 'NAME = fixed'."""
  name, _, rest = (x.strip() for x in text.partition('='))
  call = re.fullmatch(r'(\w+)\s*(\(.*\))\s*(#.*)?', rest)
  is_fixed = re.fullmatch(r'fixed\s*(#.*)?', rest)
  if not re.fullmatch(r'[\w./]+', name) or not (call or is_fixed or rest[:1] == '['):
    raise UsageError(
      'A range is a name and one of real(a, b), log(a, b), near_one(a, b), int(a, b), '
      'log_int(a, b) or a list of choices, such as '
      f'"Optimizer.learning_rate=log(1e-4, 1e-2)". This is not: {text!r:.200}'
    )
  if is_fixed:
    return name, None
  if call:
    return name, _numbers(name, call[1], _read(name, call[2]))
  return name, _choices(name, _read(name, rest))


def _read(name: str, value: str) -> Any:
  text = f'{name} = {value}'
  if len(settings := settings_in(text)) != 1:
    raise UsageError(f'Give one range at a time, not {text!r:.200}.')
  return settings.popitem()[1]


def _numbers(name: str, kind: str, ends: Any) -> Numbers:
  if kind not in _KINDS:
    hint = suggest(kind, _KINDS) or f' There are: {", ".join(_KINDS)}.'
    raise UsageError(f'{name}: no kind of range is called {kind!r}.{hint}')
  words, holds = _KINDS[kind]
  is_pair = isinstance(ends, tuple) and len(ends) == 2
  are_good = is_pair and all(
    type(x) in (int, float) and abs(x) <= _MAX_END and holds(x) for x in ends
  )
  if not (are_good and ends[0] < ends[1]):
    raise UsageError(
      f'{name}: {kind} takes two numbers{words}, the lower first and neither beyond '
      f'{_MAX_END:g}, but got {ends!r:.200}.'
    )
  return Numbers(kind, *map(int if kind.endswith('int') else float, ends))


def _choices(name: str, given: list[Any]) -> Choices:
  values = tuple(map(repr, given))
  if len(set(map(plain, values))) < len(values) or not 2 <= len(values) <= MAX_CHOICES:
    raise UsageError(
      f'{name} needs from 2 to {MAX_CHOICES} choices that all differ, but has '
      f'{given!r:.200}.'
    )
  return Choices(values)
