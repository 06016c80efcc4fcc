"""Reads times whose format nobody stated. Only their differences are used."""

import datetime
import re
from typing import Any

import numpy as np

from acmelike.datasets.lazy_imports import pa, pc
from acmelike.datasets.tabular import cells

DAY = 86_400
_PARTS = (
  r'(?i)^(?P<before>.*?)T?(?P<hour>\d{1,3})[:h](?P<minute>\d\d)'
  r'(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap]\.?m\b\.?)?'
  r'\s*(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minutes>\d\d)?)?'
  r'(?P<after>.*)$'
)
_NO_COLONS = r'(\d)[ _T](\d\d)[-._](\d\d)[-._](\d\d)'  # As in a file's name.
_QUANTITY = r'^\s*([-+]?\d+(?:\.\d+)?)\s*[a-zµ]{1,7}\s*$'  # Such as 10 s.
_STAMP = r'(?i)\d:\d\d|\d[-/.]\d\d?[-/.]\d|\d{4}\D+\d\d?\D+\d|\d\W+[a-z]{3,9}\W+\d'
_PACKED_DATES = {6: '%Y%m', 8: '%Y%m%d', 12: '%Y%m%d%H%M', 14: '%Y%m%d%H%M%S'}
_EPOCH = datetime.datetime(1970, 1, 1)


def are_timestamps(column: Any) -> bool:
  """Whether the first cells are dates or times of day, rather than numbers."""
  return 2 * sum(
    isinstance(cell, datetime.date | datetime.time)
    or (isinstance(cell, str) and len(cell) < 60 and bool(re.search(_STAMP, cell)))
    for cell in cells.labels(column[:9])
  ) > len(column[:9])


def are_unix_times(values: np.ndarray, is_named: bool) -> bool:
  """From 2001 to 2039, in s, ms, µs or ns. Without a name, they must keep a beat."""
  values = values[np.isfinite(values)]
  advance = np.diff(np.unique(values))
  if not len(advance):
    return False
  seconds = np.median(values) / 1000.0 ** np.arange(4)
  beat = np.median(advance)  # A serial number's is 1.
  is_regular = beat != 1 and np.mean(np.abs(advance - beat) < beat / 100) > 0.75
  return bool(((seconds > 1e9) & (seconds < 2.2e9)).any() and (is_named or is_regular))


def from_parts(parts: list[np.ndarray]) -> np.ndarray:
  """Seconds, given the year, month and day, and maybe the hour, minute and second."""
  months = 12 * (parts[0] - 1970) + parts[1] - 1
  known = np.abs(months) < 1e6
  first = np.where(known, months, 0).astype(int).astype('M8[M]').astype('M8[s]')
  later = sum(map(np.multiply, parts[2:], (DAY, 3600, 60, 1)))
  return np.where(known, first.astype(np.int64) + later, np.nan)


class TimeReader:
  """Reads one column, block after block."""

  def __init__(self, time_format: str | None):
    self._format = time_format
    self._days: dict[str, tuple[float, float]] = {'': (0, 0)}
    self._latest = ''

  def __call__(self, column: Any, parser: cells.CellParser) -> np.ndarray:
    """[rows, 2]: the times if 01/02 is in January, and if it is in February."""
    times = np.full((len(column), 2), np.nan)
    if self._format or np.isfinite(parser.seconds(column[:8], None)).any():
      known = parser.seconds(column, self._format)
      if known.size != len(column):
        return times
      times[:] = known.reshape(-1, 1)
    rows = np.flatnonzero(np.isnan(times[:, 0]))
    if len(rows) and not self._format and (texts := cells.texts(column)) is not None:
      times[rows] = self._from_text(texts.take(rows).fill_null(''))
    return times

  def _from_text(self, texts: Any) -> np.ndarray:
    # Dates repeat, so apart from the time of day few are left to parse.
    texts = pc.replace_substring_regex(texts, _NO_COLONS, r'\1 \2:\3:\4')
    parts = pc.extract_regex(texts, _PARTS)

    def part(name: str) -> Any:
      return pc.struct_field(parts, name)

    def number(name: str) -> np.ndarray:
      digits = pc.replace_substring(part(name).fill_null(''), ',', '.')
      return np.asarray(pc.utf8_lpad(digits, 1, '0').cast('float64'))

    def begins(name: str, letter: str) -> np.ndarray:
      return np.asarray(pc.starts_with(pc.utf8_lower(part(name).fill_null('')), letter))

    hour, late = number('hour'), begins('half', 'p')
    hour = np.where(late | begins('half', 'a'), hour % 12 + 12 * late, hour)
    sign = 1 - 2 * begins('sign', '-')
    east = (60 * number('east') + number('east_minutes')) * sign
    seconds = 60 * (60 * hour + number('minute') - east) + number('second')
    dates = pc.binary_join_element_wise(part('before'), part('after'), ' ')
    dates = pc.utf8_trim(pc.coalesce(dates, texts), ' ,:-_').dictionary_encode()
    days = np.array([self._day(date) for date in dates.dictionary.to_pylist()])
    times = days[np.asarray(dates.indices)] + seconds[:, None]
    has_digit = pc.match_substring_regex(texts, r'\d')
    return np.where(np.asarray(has_digit)[:, None], times, np.nan)

  def _day(self, text: str) -> tuple[float, float]:
    from dateutil import parser

    if text not in self._days:
      if not re.search(r'\d', text):  # A zone's name, or no time at all.
        return 0, 0
      if quantity := re.match(_QUANTITY, text):
        value = float(quantity[1]) * (DAY if 'day' in text else 1)
        return value, value
      try:
        first, second = (
          parser.parse(text[:60], default=_EPOCH, ignoretz=True, dayfirst=dayfirst)
          for dayfirst in (False, True)
        )
        day = (first - _EPOCH).total_seconds(), (second - _EPOCH).total_seconds()
      except (ValueError, ArithmeticError):
        later = DAY * _days_between(self._latest, text)
        before = self._days[self._latest]
        day = before[0] + later, before[1] + later
      self._days[text], self._latest = day, text
    return self._days[text]


def _days_between(first: str, then: str) -> int:
  """For dates whose months are named in another language, by the days' numbers."""
  a, b = (re.search(r'(?<!\d)\d\d?(?!\d)', text) for text in (first, then))
  if not (a and b):
    return 1
  if first.replace(a[0], '', 1) == then.replace(b[0], '', 1):
    return int(b[0]) - int(a[0])
  if (int(b[0]) - int(a[0]) == 1) or (int(b[0]) == 1 and int(a[0]) >= 28):
    return 1  # The day of the week is named too, or the next month has begun.
  return 31


def readings(times: np.ndarray) -> list[np.ndarray]:
  """What a `TimeReader`'s times may mean: 859 and 900 may be a minute apart."""
  plain = times[:, 0]
  if not np.array_equal(plain, times[:, 1], equal_nan=True):
    return [plain, times[:, 1]]
  known = np.isfinite(plain)
  values = plain[known]
  if not len(values) or (values % 1).any() or values.min() < 0 or values.max() > 1e14:
    return [plain]
  others, largest = [], int(values.max())
  if largest < 240_000 and (values % 100 < 60).all() and (values % 10_000 < 6000).all():
    seconds = values // 10_000 * 3600 + values // 100 % 100 * 60 + values % 100
    others.append(seconds * (60 if largest < 2400 else 1))
  if re.match('19|20', str(largest)) and (form := _PACKED_DATES.get(len(str(largest)))):
    texts = pa.array(values.astype(np.int64)).cast(pa.string())
    dates = pc.strptime(texts, form, 's', error_is_null=True)
    if not dates.null_count:
      others.append(np.asarray(dates.cast(pa.int64())))
  found = [plain]
  for other in others:
    found.append(plain.copy())
    found[-1][known] = other
  return found
