"""What must be known of an .xlsx before calamine reads it, and which it does not tell.

It fills the whole rectangle that a sheet's cells span, ends the process if that is too
large, and gives a formula that was never calculated as an empty cell.
"""

import dataclasses
import functools
import pathlib
import posixpath
import re
import shutil
import zipfile
from collections.abc import Callable
from typing import Any
from xml.parsers import expat

from acmelike.datasets.formats.files import File, open_member
from acmelike.errors import UsageError
from acmelike.utils import limits

_NEEDED = re.compile(r'(_rels|xl)/.*(xml|rels)', re.IGNORECASE)
_MOST_ROWS, _MOST_COLUMNS = 2**20, 2**14  # Excel's own.
_CELL_BYTES = 32  # In calamine, also if it is empty.


@dataclasses.dataclass
class Formulas:
  """Of a sheet: by column, the row of the last that has no value; both from 1."""

  without_value: dict[int, int] = dataclasses.field(default_factory=dict)
  zeros: dict[int, int] = dataclasses.field(default_factory=dict)
  any_other: bool = False


class Parts:
  """A workbook's XML, unpacked within bounds into `copy`, for calamine to read."""

  def __init__(self, file: File, copy: pathlib.Path):
    self._file, self._copy = file, copy
    with zipfile.ZipFile(file.stream) as given, zipfile.ZipFile(copy, 'w') as plain:
      self._members = {x.lower(): x for x in given.namelist() if _NEEDED.fullmatch(x)}
      for member in self._members.values():
        with (
          open_member(given, member, file.name, file.allowance) as source,
          plain.open(member, 'w', force_zip64=True) as target,
        ):
          shutil.copyfileobj(source, target)
    links = self._elements('xl/_rels/workbook.xml.rels', 'Relationship')
    targets = {x['Id']: posixpath.join('/xl', x['Target']) for x in links}
    self._sheets = {
      x['name']: posixpath.normpath(targets[x['id']]).lstrip('/')
      for x in self._elements('xl/workbook.xml', 'sheet')
    }
    self._awaits_calculation = any(
      x.get('fullCalcOnLoad') in ('1', 'true')
      for x in self._elements('xl/workbook.xml', 'calcPr')
    )
    self._text_sizes = self._shared_texts()

  def check_sheet(self, sheet: str, name: str) -> dict[int, int]:
    """Refuses a sheet that is too large. Returns its `Formulas.without_value`."""
    scan = _SheetScan(self._text_sizes)
    self._parse(self._sheets[sheet], scan.start, scan.end, scan.text)
    size = _CELL_BYTES * scan.rows * scan.columns + scan.text_size
    try:
      if scan.rows > _MOST_ROWS or scan.columns > _MOST_COLUMNS:
        raise UsageError
      self._file.allowance.spend(size)
    except UsageError:
      raise UsageError(
        f'{name} reaches to {cell_name(scan.rows, scan.columns)} and unpacks to '
        f'{limits.in_words(size)}, out of proportion to its file. Delete any stray '
        'cells far from the table, or save it as CSV.'
      ) from None
    limits.require_memory(2 * size, f'{name}, which is read whole,')
    found = scan.formulas
    if self._awaits_calculation and not found.any_other:  # XlsxWriter puts 0 for each.
      return found.zeros | found.without_value
    return found.without_value

  def _shared_texts(self) -> list[int]:
    """Their sizes. Each is stored once, but copied to every cell that has it."""
    sizes: list[int] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
      if tag == 'sst' and attributes.get('uniqueCount', '').isdecimal():
        self._file.allowance.spend(_CELL_BYTES * int(attributes['uniqueCount']))
      elif tag == 'si':
        sizes.append(0)

    def text(piece: str) -> None:
      if sizes:
        sizes[-1] += len(piece.encode())

    if (part := 'xl/sharedstrings.xml') in self._members:
      self._parse(part, start, text=text)
    return sizes

  def _elements(self, part: str, wanted: str) -> list[dict[str, str]]:
    found = []

    def start(tag: str, attributes: dict[str, str]) -> None:
      if tag == wanted:
        found.append({k.rpartition(':')[2]: x for k, x in attributes.items()})

    self._parse(part, start)
    return found

  def _parse(
    self, part: str, start: Callable[..., None], end: Any = None, text: Any = None
  ) -> None:
    def refuse(*_: Any) -> None:
      raise ValueError(f'{part} has a document type, which no workbook has')

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse  # Its entities can expand without end.
    parser.StartElementHandler = lambda tag, x: start(tag.rpartition(':')[2], x)
    parser.EndElementHandler = end and (lambda tag: end(tag.rpartition(':')[2]))
    parser.CharacterDataHandler = text
    if part.lower() not in self._members:
      raise ValueError(f'it lacks {part}')
    with zipfile.ZipFile(self._copy) as plain:
      parser.ParseFile(plain.open(self._members[part.lower()]))


class _SheetScan:
  """Finds the last row and column with a value, and looks at the formulas."""

  def __init__(self, text_sizes: list[int]):
    self.rows = self.columns = self.text_size = 0
    self.formulas, self._text_sizes = Formulas(), text_sizes
    self._row = self._column = 0
    self._type, self._has_formula, self._is_in_value = '', False, False
    self._value: str | None = None

  def start(self, tag: str, attributes: dict[str, str]) -> None:
    if tag == 'row':
      self._row, self._column = int(attributes.get('r', self._row + 1)), 0
    elif tag == 'c':
      self._type, self._has_formula, self._value = attributes.get('t', 'n'), False, None
      self._column += 1
      if place := attributes.get('r'):
        letters = place.rstrip('0123456789')
        self._row, self._column = int(place[len(letters) :]), _column_number(letters)
    elif tag == 'f':
      self._has_formula = True
    elif tag in ('v', 'is'):
      self._value, self._is_in_value = '', tag == 'v'

  def text(self, piece: str) -> None:
    if self._is_in_value:
      self._value = f'{self._value}{piece}'[:100]

  def end(self, tag: str) -> None:
    self._is_in_value = False
    if tag != 'c':
      return
    value = self._value
    if value is not None or self._has_formula:  # Or it has only a style.
      self.rows = max(self.rows, self._row)
      self.columns = max(self.columns, self._column)
    if value and self._type == 's':
      self.text_size += self._text_sizes[int(value)]
    if not self._has_formula:
      return
    if value is None or not (value or self._type in ('str', 'inlineStr')):
      self.formulas.without_value[self._column] = self._row
    elif value == '0':
      self.formulas.zeros[self._column] = self._row
    else:
      self.formulas.any_other = True


@functools.lru_cache(maxsize=_MOST_COLUMNS)
def _column_number(letters: str) -> int:
  if not re.fullmatch('[A-Za-z]{1,3}', letters):
    raise ValueError(f'{letters[:20]!r} is not a column')
  return sum((ord(x) - 64) * 26**i for i, x in enumerate(reversed(letters.upper())))


def cell_name(row: int, column: int) -> str:
  """Such as 'AB12'."""
  letters = ''
  while column:
    column, last = divmod(column - 1, 26)
    letters = chr(ord('A') + last) + letters
  return f'{letters}{row}'
