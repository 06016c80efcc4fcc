"""Reads an Excel workbook's sheets as it would their CSV. No formula is evaluated."""

import contextlib
import datetime
import fnmatch
import functools
import itertools
import pathlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from acmelike.datasets.formats.csv_reader import (
  HEADER_WITHIN,
  DecimalMark,
  header_score,
  title_note,
)
from acmelike.datasets.formats.files import File
from acmelike.datasets.formats.workbook_parts import Parts, cell_name
from acmelike.datasets.layout import Layout
from acmelike.datasets.lazy_imports import pa
from acmelike.datasets.tabular.cells import EITHER_MARK, CellParser
from acmelike.datasets.tabular.columns import Columns
from acmelike.datasets.tabular.tables import Block, Table, numbered
from acmelike.errors import UsageError, import_extra, suggest
from acmelike.utils import limits

_BLOCK_CELLS = 2**18
_EITHER_MARK = re.compile(EITHER_MARK)
_LAST_EPOCH = 1904  # A time of day that has run past midnight gets such a year.


def read_xlsx(file: File, layout: Layout, notes: list[str]) -> Iterator[Table]:
  """A table for each sheet that the layout names, or else for the one with a log."""
  calamine = import_extra('python_calamine', 'excel')
  with tempfile.TemporaryDirectory() as folder:
    parts = Parts(file, copy := pathlib.Path(folder, 'workbook.xlsx'))
    with calamine.CalamineWorkbook.from_path(copy) as book:
      kind, visible = (
        calamine.SheetTypeEnum.WorkSheet,
        calamine.SheetVisibleEnum.Visible,
      )
      sheets = {x.name: x.visible for x in book.sheets_metadata if x.typ == kind}
      shown = [name for name in sheets if sheets[name] == visible]

      @functools.lru_cache(maxsize=1)
      def load(name: str) -> _Sheet:
        return _Sheet(file, layout, book, parts, name)

      if layout.sheet is None:
        chosen = _recognised(file.name, shown, list(sheets), load)
      else:
        chosen = _named(file.name, layout.sheet, shown, list(sheets))
      if others := [name for name in sheets if name not in chosen]:
        notes.append(
          f'Sheets not read (see Layout.sheet): {limits.some(others)}. '
          f'Read: {limits.some(chosen)}.'
        )
      for name in chosen:
        yield load(name).table()


def _recognised(file: str, shown: list[str], every: list[str], load: Any) -> list[str]:
  found = {name: (load(name).is_empty, load(name).has_log) for name in shown}
  filled = [name for name, (is_empty, _) in found.items() if not is_empty]
  logs = [name for name, (_, has_log) in found.items() if has_log]
  if len(chosen := logs or filled) == 1:
    return chosen
  if not filled and shown == every:
    raise UsageError(f'{file} is empty.')
  problem = (
    'several sheets with a log' if logs else 'no visible sheet with known columns'
  )
  raise UsageError(
    f'{file} has {problem}: {limits.some(logs or every)}. Bind Layout.sheet to a name, '
    "or to a list or a pattern such as '*' to read several, as if each were a file."
    + ' Layout.observation, .action and .reward then name your columns.'
    * (not logs)
  )


def _named(
  file: str, wanted: str | Sequence[str], shown: list[str], every: list[str]
) -> list[str]:
  chosen = []
  for given in [wanted] if isinstance(wanted, str) else wanted:
    found = [x for x in every if x.casefold() == given.casefold()]
    found = found or [x for x in shown if fnmatch.fnmatch(x.lower(), given.lower())]
    if not found:
      raise UsageError(
        f'Layout.sheet names {given!r}, but {file} has only {limits.some(every)}.'
        + suggest(given, every)
      )
    chosen += found
  return list(dict.fromkeys(chosen))


class _Sheet:
  def __init__(self, file: File, layout: Layout, book: Any, parts: Parts, name: str):
    self._file, self._layout, self._name = file, layout, f'{file.name}, sheet {name!r}'
    self._uncalculated = parts.check_sheet(name, self._name)
    self._cells = book.get_sheet_by_name(name, load_merged_cells=False)
    self.is_empty = self._cells.start is None
    top = [[self._text(x) or '' for x in row] for _, row in self._rows(HEADER_WITHIN)]
    scores = [header_score(row, layout) for row in top]
    self._header = scores.index(max(scores)) if scores and max(scores)[1] else None
    self._names = [] if self._header is None else [x.strip() for x in top[self._header]]
    self._has_title = any(x.strip() for row in top[: self._header] for x in row)

  @property
  def has_log(self) -> bool:
    with contextlib.suppress(UsageError):
      return bool(Columns(self._names, self._name).roles(self._layout))
    return False

  def table(self) -> Table:
    for column, row in self._uncalculated.items():
      if row > (self._header or 0):
        raise UsageError(
          f'{self._name}, cell {cell_name(row, column)}: the formula has no stored '
          'value, and formulas are never evaluated. Open the workbook in Excel or '
          'LibreOffice and save it, or write values in place of formulas.'
        )
    if self.is_empty:
      raise UsageError(f'{self._name} is empty.')
    if self._header is None:
      raise UsageError(f'{self._name} has no header in its first {HEADER_WITHIN} rows.')
    parser = CellParser(self._name, self._file.allowance)
    notes = [title_note(self._header)] if self._has_title else []
    mark = DecimalMark(parser, notes)
    blocks, names = functools.partial(self._blocks, self._header + 1, mark), self._names
    return Table(self._name, 'Excel', names, blocks, parser, notes=notes, spare=names)

  def _rows(self, most: int | None = None) -> Iterator[tuple[int, list[Any]]]:
    """Each with its number. Calamine begins at row 1."""
    if self.is_empty:
      return iter(())
    rows = self._cells.iter_rows(preserve_errors=True)
    return enumerate(itertools.islice(rows, most), start=1)

  def _blocks(
    self, skipped: int, mark: DecimalMark, wanted: Sequence[str]
  ) -> Iterator[Block]:
    index = {name: i for i, name in enumerate(self._names)}
    rows = (
      (number, row)
      for number, row in itertools.islice(self._rows(), skipped, None)
      if any(not isinstance(x, str) or x.strip() for x in row)
    )
    while some := list(itertools.islice(rows, _BLOCK_CELLS // len(self._names))):
      place = numbered(self._name, 'row', [number for number, _ in some])
      columns = list(zip(*(row for _, row in some), strict=True))

      def column(convert: Any, name: str, columns: Any = columns) -> Any:
        return pa.array(map(convert, columns[index[name]]), pa.string())

      # Only numbers that are stored as text can have a decimal comma.
      mark.find(Block(len(some), functools.partial(column, _if_text), place), wanted)
      get = functools.cache(functools.partial(column, self._text))
      yield Block(len(some), get, place)

  def _text(self, cell: Any) -> str | None:
    """As a CSV would have it, but unrounded, and with one meaning in any locale."""
    if isinstance(cell, bool):
      return str(cell).upper()
    if isinstance(cell, int | float):
      text = repr(cell).removesuffix('.0')
      return f'{text}0' if _EITHER_MARK.fullmatch(text) else text
    if isinstance(cell, str):
      return cell or None
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
      return _time_as_text(cell, self._layout.time_format)
    return cell.value  # An error, such as #DIV/0!.


def _if_text(cell: Any) -> str | None:
  return cell if isinstance(cell, str) else None


def _time_as_text(cell: Any, time_format: str | None) -> str:
  if isinstance(cell, datetime.timedelta):
    if cell.days:  # Seconds follow on from the first day's times.
      return repr(cell.total_seconds())
    cell = (datetime.datetime.min + cell).time()
  if type(cell) is datetime.date:  # Calamine gives one at midnight.
    cell = datetime.datetime.combine(cell, datetime.time())
  if isinstance(cell, datetime.datetime) and cell.year <= _LAST_EPOCH:
    cell = cell.time()
  return cell.strftime(time_format) if time_format else str(cell)
