"""What the columns that are not learned from say about rows: whose, and if steps."""

import collections
import enum
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from acmelike.datasets.buffers import Buffer
from acmelike.datasets.lazy_imports import pc
from acmelike.datasets.tabular import cells, columns
from acmelike.datasets.tabular.steps import Steps
from acmelike.datasets.tabular.tables import Block
from acmelike.errors import UsageError

_MOST_COLUMNS = 24
_MOST_UNITS = 10_000
_TOTALS = (
  r'(?i)(^|\PL)((sub|grand)?tota(le?s?|ux|al)|sums?|summary|means?|averages?|avg|'
  r'(zwischen|gesamt)?summe|(ins)?gesamt|(gesamt|teil)?ergebnis|mittelwert|'
  r'durchschnitt|somme|moyenne|suma|summa|somm?a|promedio|gemiddelde|razem|celkem|'
  r'toplam|yhteensä|итого?|всего|сумма|среднее)(\PL|$)|[合总總小][计計]|平均|합계|평균'
)
_GRAND_TOTAL = r'(?i)^\PL*(grand )?(totals?|sum|summe|gesamt|[合总總][计計])\PL*$'
_STATISTICS = r'(?i)^\PL*(min(imum)?|max(imum)?|median|std(ev)?|sd|count)\PL*$|^\d\d%$'
_TWO_WORDS = r'^\PL*\pL+\PL*\pL*\PL*$'
_NO_VALUE = r'(?i)^\PL*(na|n/a|nat|nan|null|none)?\PL*$'


class Mark(enum.IntEnum):
  """How much a row looks like a summary, before its numbers are compared."""

  NONE = 0
  ODD = 1  # It lacks something that steps have.
  WORDED = 2  # A cell has such a word as 'max', which may mean something else.
  FOREIGN = 3  # It has a text for its time or number, or is called 'Total' at an end.
  SURE = 4


def is_total(texts: Any) -> np.ndarray:
  return _matches(texts, _TOTALS)


def is_statistic(texts: Any) -> np.ndarray:
  return _matches(texts, _STATISTICS)


def _matches(texts: Any, pattern: str) -> np.ndarray:
  return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


class Clues:
  """Tracks the spare columns, for as long as they hold few different values."""

  def __init__(self, spare: Sequence[str], origin: str):
    ranked = sorted(spare, key=lambda name: not columns.names_unit(name))
    self._names = ranked[:_MOST_COLUMNS]
    self._known: dict[str, dict[Any, int]] = {name: {} for name in self._names}
    self._codes: dict[str, Buffer] = collections.defaultdict(lambda: Buffer(origin))

  def add(self, block: Block, spare: Sequence[str]) -> None:
    for name, known in list(self._known.items()):
      codes = _encode(block, name, known) if name in spare else None
      if codes is None:
        del self._known[name]
        self._codes.pop(name, None)
      else:
        self._codes[name].append(codes)

  def finish(self) -> dict[str, np.ndarray]:
    """A number for each label, or -1 for none, in the columns that may name units."""
    return {
      name: codes.finish()
      for name, codes in self._codes.items()
      if len(self._known[name]) > 1
    }

  def marks(
    self,
    block: Block,
    steps: Steps,
    spare: Sequence[str],
    units: Sequence[str],
    timeless: dict[str, np.ndarray],
  ) -> np.ndarray:
    """`timeless`: for each column of times or step numbers, the rows without one."""
    marks = np.zeros(block.size, np.int8)

    def mark(rows: np.ndarray, level: Mark) -> None:
      marks[rows] = np.maximum(marks[rows], level)

    faulty = steps.faults > 0
    for name, lacking in timeless.items():
      texts = cells.texts(block.get(name))
      if 2 * lacking.sum() > max(block.size, 8):
        continue
      mark(lacking, Mark.ODD)
      if texts is not None:
        mark(lacking & ~_matches(texts.fill_null(''), _NO_VALUE), Mark.FOREIGN)
        mark(is_total(texts) | is_statistic(texts), Mark.SURE)
    for name in {name for name, _ in steps.reasons if name}:
      if (texts := cells.texts(block.get(name))) is not None:
        mark(is_statistic(texts), Mark.WORDED)
        mark(is_total(texts) & faulty, Mark.SURE)
    for name in (*units, *(name for name in self._names if name in spare)):
      if (texts := cells.texts(block.get(name))) is not None:
        totals = is_total(texts)
        if 2 * (worded := totals | is_statistic(texts)).sum() <= max(block.size, 8):
          mark(worded, Mark.WORDED)
          mark(totals & faulty[totals].all(), Mark.SURE)
          count = totals.sum()  # There may be one for each unit.
          if 0 < count <= 8 and (totals[:count].all() or totals[-count:].all()):
            mark(_matches(texts, _GRAND_TOTAL), Mark.FOREIGN)
            if block.size > 2 * count and not _matches(texts, r'\pL')[~totals].any():
              mark(totals & _matches(texts, _TWO_WORDS), Mark.FOREIGN)  # 'Shift total'
    return marks


def _encode(block: Block, name: str, known: dict[Any, int]) -> np.ndarray | None:
  """None if the column does not hold labels."""
  try:
    column = block.get(name)
  except UsageError:  # An array that is not about steps.
    return None
  first = list(cells.labels(column[:20]))
  count = len(set(map(str, first)))
  rotates = 1 < count <= len(first) / 2 and first[count:] == first[:-count]
  if sum(map(_is_measured, first)) > 10 and not rotates:
    return None
  labels = cells.labels(column)
  for label in dict.fromkeys(labels):
    if label is not None and label == label:
      known.setdefault(label, len(known))
  if len(known) > _MOST_UNITS:
    return None
  return np.array([known.get(label, -1) for label in labels], np.int16)


def _is_measured(label: Any) -> bool:
  return bool(re.fullmatch(r'[-+]?\d*[.,]\d*[1-9]\d*', str(label)))
