"""Reads CSV as programs write it and as spreadsheets save it."""

import collections
import contextlib
import csv
import functools
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from acmelike.datasets import buffers
from acmelike.datasets.formats.files import File
from acmelike.datasets.layout import Layout
from acmelike.datasets.lazy_imports import pa, pa_csv, pc
from acmelike.datasets.tabular.cells import EITHER_MARK, CellParser
from acmelike.datasets.tabular.columns import is_expected
from acmelike.datasets.tabular.tables import Block, Table, numbered
from acmelike.errors import UsageError
from acmelike.utils import limits

_DELIMITERS = ',;\t|'
HEADER_WITHIN = 50  # Rows.
_MAX_LINES_IN_CELL = 1000
_DECIMALS = {
  '.': r'^\s*[-+]?[\d,]*\.\d+([eE][-+]?\d+)?\s*$',
  ',': r'^\s*[-+]?[\d.]*,\d+([eE][-+]?\d+)?\s*$',
}


def read_csv(file: File, layout: Layout) -> Table:
  text = file.text()
  lines = [line for _ in range(HEADER_WITHIN) if (line := file.line(text))]
  delimiter, row, names = _header(lines, layout, file.name)
  reader = _Reader(file, delimiter, names, row + 1)
  if any(line.strip(f'{delimiter}" \n') for line in lines[:row]):
    reader.notes.append(title_note(row))
  blocks = functools.partial(reader.blocks, ''.join(lines[row + 1 :]), text)
  parser, notes = reader.parser, reader.notes
  return Table(file.name, 'CSV', names, blocks, parser, notes=notes, spare=names)


def header_score(cells: Sequence[str], layout: Layout) -> tuple[int, int]:
  """How many of a row's cells are names that will be used, and how many are words."""
  words = [cell for cell in cells if cell.strip()[:1] not in '0123456789-+.']
  return sum(is_expected(cell, layout) for cell in words), len(words)


def title_note(header: int) -> str:
  return f'The header is taken to be row {header + 1}, and what is above it a title.'


def _header(lines: list[str], layout: Layout, name: str) -> tuple[str, int, list[str]]:
  """The delimiter and the row that give the most names that will be used."""
  best: Any = None
  for row, line in enumerate(lines):
    for delimiter in filter(line.__contains__, _DELIMITERS):
      with contextlib.suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        score = header_score(cells, layout)
        if best is None or score > best[0]:
          best = score, delimiter, row, cells
  if best is None or not best[0][1]:
    if not ''.join(lines).strip():
      raise UsageError(f'{name} is empty.')
    raise UsageError(
      f'{name} has no header in its first {HEADER_WITHIN} rows: names of columns, '
      'between commas, semicolons, tabs or bars.'
    )
  _, delimiter, row, names = best
  return delimiter, row, [name.strip() for name in names]


class _Reader:
  def __init__(self, file: File, delimiter: str, names: list[str], rows_read: int):
    self._file, self._delimiter, self._rows_read = file, delimiter, rows_read
    self._index = {name: i for i, name in enumerate(names)}
    self._width = len(names)
    self._named = max(i for i, name in enumerate(names) if name) + 1
    self.notes: list[str] = []
    self.parser = CellParser(file.name, file.allowance)
    self._mark = DecimalMark(self.parser, self.notes, has_semicolons=delimiter == ';')

  def blocks(self, start: str, text: IO[str], wanted: Sequence[str]) -> Iterator[Block]:
    lines = max(1, start.count('\n'))
    rows = self._file.size * lines / max(len(start), 2 * self._width * lines)
    buffers.require_room(4 * rows * len(wanted), self._file.name)
    while chunk := self._chunk(start, text):
      start = ''
      block = self._block(chunk)
      self._mark.find(block, wanted)
      yield block

  def _chunk(self, start: str, text: IO[str]) -> str:
    """Whole rows, though a quoted cell may hold line breaks."""
    parts = [start, text.read(2 * limits.BLOCK_BYTES), self._file.line(text)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and parts[-1] and len(parts) < _MAX_LINES_IN_CELL:
      parts.append(self._file.line(text))
      quotes += parts[-1].count('"')
    return ''.join(parts)

  def _block(self, chunk: str) -> Block:
    quick = self._split_quickly(chunk)
    columns, broken = (quick, {}) if quick else self._split(chunk)
    blank = np.ones(len(columns[0]), bool)
    blank[list(broken)] = False
    for column in columns:
      if not blank.any():
        break
      is_empty = pc.equal(pc.utf8_trim_whitespace(column), '').fill_null(True)
      blank &= is_empty.to_numpy(zero_copy_only=False)
    kept = np.flatnonzero(~blank)
    if blank.any():
      columns = [column.take(kept) for column in columns]
    place = numbered(self._file.name, 'row', self._rows_read + 1 + kept)
    self._rows_read += len(blank)
    broken = {int(np.searchsorted(kept, row)): why for row, why in broken.items()}
    return Block(len(kept), lambda name: columns[self._index[name]], place, broken)

  def _split_quickly(self, chunk: str) -> list[Any] | None:
    """The columns, if each line is a row of the right width."""
    names, data = [str(i) for i in range(self._width)], chunk.encode()
    lines = data.count(b'\n') + (not data.endswith(b'\n'))
    self._file.allowance.check(4 * lines * self._width)  # Blank lines get cells too.
    try:
      table = pa_csv.read_csv(
        pa.BufferReader(data),
        pa_csv.ReadOptions(
          column_names=names, use_threads=False, block_size=len(data) + 1
        ),
        pa_csv.ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False),
        pa_csv.ConvertOptions(
          column_types=dict.fromkeys(names, pa.string()),
          null_values=[''],
          strings_can_be_null=True,
        ),
      )
    except pa.ArrowInvalid:
      return None
    # An open quote swallows the lines after it, and Arrow does not mind.
    is_odd = b'"' in data and (data.count(b'"') % 2 or b' "' in data)
    if table.num_rows != lines or is_odd:
      return None
    return [column.combine_chunks() for column in table.columns]

  def _split(self, chunk: str) -> tuple[list[Any], dict[int, str]]:
    rows: list[list[str]] = []
    broken = {}
    reader = csv.reader(
      io.StringIO(chunk), delimiter=self._delimiter, skipinitialspace=True, strict=True
    )
    try:
      for cells in reader:
        is_blank = not ''.join(cells).strip()
        too_many = ''.join(cells[self._width :]).strip()
        if too_many or (len(cells) < self._named and not is_blank):
          more = 'more' if too_many else 'fewer'
          broken[len(rows)] = f"it has {more} cells than the header's {self._named}"
          cells = [] if too_many else cells  # A total's row may be short.
        rows.append(cells[: self._width] + [''] * (self._width - len(cells)))
    except csv.Error as error:
      raise UsageError(
        f'{self._file.name}, row {self._rows_read + len(rows) + 1}: a quote is not '
        f'closed properly, or the file is cut off ({error}).'
      ) from None
    columns = ([cell or None for cell in cells] for cells in zip(*rows, strict=True))
    return [pa.array(column, pa.string()) for column in columns], broken


class DecimalMark:
  """Numbers that can be read only one way tell a parser how to read 1,234 and 1.234."""

  def __init__(
    self, parser: CellParser, notes: list[str], has_semicolons: bool = False
  ):
    self._parser, self._notes, self._has_semicolons = parser, notes, has_semicolons
    self._is_known = False

  def find(self, block: Block, wanted: Sequence[str]) -> None:
    if self._is_known:
      return
    votes: collections.Counter[str] = collections.Counter()
    doubts: dict[str, str] = {}
    for name in wanted:
      cells = block.get(name)
      either = pc.match_substring_regex(cells, rf'^\s*{EITHER_MARK}\s*$')
      for mark, pattern in _DECIMALS.items():
        marked = pc.match_substring_regex(cells, pattern)
        votes[mark] += pc.sum(pc.and_not(marked, either)).as_py() or 0
        if (row := pc.index(pc.and_(marked, either), True).as_py()) >= 0:
          where = f'{block.place(row)}, column {name!r}: {cells[row].as_py()!r}'
          doubts.setdefault(mark, where)
    doubt = doubts.get(',')
    if votes.total():
      self._parser.decimal, self._is_known = votes.most_common(1)[0][0], True
    elif doubt and self._has_semicolons:  # Semicolons are there to free the comma.
      self._parser.decimal, self._is_known = ',', True
    elif doubt:
      raise UsageError(
        f'{doubt} may have a decimal comma or a separator of thousands. Save the file '
        'with decimal points and no separators.'
      )
    elif doubts and self._has_semicolons:
      self._is_known = True
      self._notes.append(
        f'{doubts["."]} is taken to have a decimal point, not a separator of thousands.'
      )
