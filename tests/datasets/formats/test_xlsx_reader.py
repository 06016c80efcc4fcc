"""Workbooks read as their CSV would, and those that must be refused."""

import datetime
import json
import re
import sys
import zipfile

import pytest

from acmelike.datasets import description
from tests.datasets.logs import assert_same_episodes, read, refusal
from tests.datasets.tabular import plant_logs
from tests.datasets.tabular.plant_logs import assert_reads_as, minutes, steps

openpyxl = pytest.importorskip('openpyxl')
pytest.importorskip('python_calamine')

SHEET = 'xl/worksheets/sheet1.xml'


def as_cells(rows):
  names = list(dict.fromkeys(name for row in rows for name in row))
  return [names, *([row.get(name) for name in names] for row in rows)]


def write(folder, hidden=(), name='log.xlsx', **sheets):
  book = openpyxl.Workbook()
  book.remove(book.active)
  for title, cells in sheets.items():
    sheet = book.create_sheet(title)
    sheet.sheet_state = 'hidden' if title in hidden else 'visible'
    for row in cells:
      sheet.append(row)
  book.save(folder / name)
  return folder / name


def edit(path, pattern, replacement, part=SHEET, **added):
  """For what openpyxl cannot write."""
  with zipfile.ZipFile(path) as archive:
    parts = {name: archive.read(name).decode() for name in archive.namelist()}
  parts[part], count = re.subn(pattern, replacement, parts[part])
  assert count
  with zipfile.ZipFile(path, 'w', zipfile.ZIP_DEFLATED) as archive:
    for name, text in (parts | added).items():
      archive.writestr(name, text)
  return path


def paused(i):
  return minutes(i + 900 + 60 * (i >= 12))  # It passes midnight at row 3.


@pytest.mark.parametrize(
  'columns',
  [
    {'episode': lambda i: i // 12},
    {'terminal': lambda i: i == 11},
    {'when': paused},
    {'day': lambda i: paused(i).date(), 'hour': lambda i: paused(i).time()},
    {'hour': lambda i: paused(i).time()},
    {'elapsed': lambda i: datetime.timedelta(minutes=i + 60 * (i >= 12))},
    {'tank': lambda i: 'AB'[i // 12], 'cost': lambda i: 1.125 + i},
  ],
  ids=lambda columns: '+'.join(columns),
)
def test_a_sheet_reads_as_its_csv(tmp_path, columns):
  rows = steps(20, **columns)
  table = [*rows, plant_logs.summary(rows)]
  ours = read(write(tmp_path, Log=as_cells(table)))
  theirs = read(plant_logs.write(tmp_path, table))
  assert_reads_as(ours, [rows[:12], rows[12:]])
  assert_same_episodes(ours, theirs)
  assert ours.dropped == theirs.dropped != {}


@pytest.mark.parametrize(
  'time, layout',
  [
    (paused, {'time_format': '%d/%m/%Y %H:%M'}),
    (lambda i: paused(i) - plant_logs.START + datetime.timedelta(hours=8.9), {}),
  ],
  ids=['a format that is meant for text', 'a duration that passes a day'],
)
def test_a_time_that_is_bound(tmp_path, time, layout):
  rows = steps(20, clock=time)
  episodes = read(write(tmp_path, Log=as_cells(rows)), time='clock', **layout)
  assert_reads_as(episodes, [rows[:12], rows[12:]])


def test_titles_margins_and_blank_rows_keep_the_sheets_row_numbers(tmp_path):
  rows = steps(6)
  header, *body = ([None, None, *row] for row in as_cells(rows))
  cells = [[], [None, 'Plant 7', minutes(0)], [], header, *body[:3], [], *body[3:]]
  episodes = read(write(tmp_path, Log=cells))
  assert_reads_as(episodes, [rows])
  assert 'The header is taken to be row 4' in ' '.join(episodes.guesses)
  assert episodes.locate(3).endswith("log.xlsx, sheet 'Log', row 9")


def test_numbers_keep_their_value_beside_text_with_decimal_commas(tmp_path):
  cells = [['obs', 'action', 'reward'], [1.5, '0,5', 1.234], [2.5, '1,250', '1.234']]
  episodes = read(write(tmp_path, Log=cells))
  assert episodes.actions.tolist() == [[0.5], [1.25]]
  assert episodes.rewards.tolist() == [1.234, 1234]
  cells[1][1] = 0.5  # A true number says nothing of how text was typed.
  assert "'1,250' may have a decimal comma" in refusal(read, write(tmp_path, Log=cells))


def test_the_one_sheet_with_a_log_is_chosen(tmp_path):
  rows, returns = steps(5), [['episode', 'reward'], [1, '=SUM(Log!D:D)']]
  old = as_cells(steps(4, seed=1))
  path = write(tmp_path, ['Old'], Returns=returns, Old=old, Log=as_cells(rows), More=[])
  assert_reads_as(episodes := read(path), [rows])
  assert "'Returns', 'Old', 'More'. Read: 'Log'" in episodes.guesses[0]
  assert read(path, sheet='old').lengths.tolist() == [4]


def test_several_logs_must_be_named(tmp_path):
  days = {'Day1': steps(5), 'Day2': steps(4, seed=1)}
  path = write(tmp_path, Notes=[['Hello']], **{k: as_cells(x) for k, x in days.items()})
  assert "several sheets with a log: 'Day1', 'Day2'. Bind" in refusal(read, path)
  assert_reads_as(read(path, sheet='Day*'), days.values())
  assert_reads_as(read(path, sheet=['Day2']), [days['Day2']])
  assert "Did you mean 'Day2'" in refusal(read, path, sheet='Day 2')
  csv = plant_logs.write(tmp_path, days['Day1'])
  assert 'log.csv is no workbook' in refusal(read, csv, sheet='Day1')


def test_a_folder_gives_its_workbooks_only_if_it_has_no_other_data(tmp_path):
  for i in (1, 2):
    write(tmp_path, name=f'{i}.xlsx', Log=as_cells(steps(2 + i)))
  assert read(tmp_path).lengths.tolist() == [3, 4]
  plant_logs.write(tmp_path, steps(7))
  assert (episodes := read(tmp_path)).lengths.tolist() == [7]
  assert "'1.xlsx', '2.xlsx'" in episodes.guesses[0]


def test_a_formula_gives_its_stored_value_or_is_refused(tmp_path):
  cells = [['obs', 'action', 'reward'], [1.5, 0.5, 3], [2.5, 0.7, '=A3*2']]
  empty = '<v ?/>|<v></v>'
  for lenient in (False, True):
    message = refusal(read, write(tmp_path, Log=cells), drop_bad_rows=lenient)
    assert "sheet 'Log', cell C3: the formula has no stored value" in message
  stale = edit(write(tmp_path, Log=cells), empty, '<v>7</v>')
  assert read(stale).rewards.tolist() == [3, 7]
  # XlsxWriter stores 0, and asks for a calculation. Excel then removes that request.
  zero = edit(write(tmp_path, Log=cells), empty, '<v>0</v>')
  assert 'cell C3: the formula has no stored value' in refusal(read, zero)
  saved = edit(zero, 'fullCalcOnLoad="1"', '', 'xl/workbook.xml')
  assert read(saved).rewards.tolist() == [3, 0]


def test_an_error_cell_is_a_bad_value(tmp_path):
  rows = steps(9)
  rows[4]['reward'] = '#DIV/0!'
  path = write(tmp_path, Log=as_cells(rows))
  assert b't="e"' in zipfile.ZipFile(path).read(SHEET)
  assert "row 6, column 'reward': '#DIV/0!' is not a finite" in refusal(read, path)
  assert_reads_as(read(path, drop_bad_rows=True), [rows[:4], rows[5:]])


FAR = '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
SHARED = '<row>' + '<c t="s"><v>0</v></c>' * 9000 + '</row></sheetData>'


@pytest.mark.parametrize(
  'pattern, replacement, texts, words',
  [
    ('</sheetData>', FAR, '<sst/>', 'reaches to XFD1048576'),
    (
      '</sheetData>',
      SHARED,
      f'<sst><si><t>{"x" * 30_000}</t></si></sst>',
      'unpacks to 271',
    ),
    ('</sheetData>', '</sheetData>', '<sst uniqueCount="99999999999"/>', 'unpacks to'),
    ('</sheetData>', '</sheetData>', 70_000_000, 'unpacks to 70.0'),
    (
      '<worksheet',
      '<!DOCTYPE a [<!ENTITY b "c">]><worksheet',
      '<sst/>',
      'document type',
    ),
    ('</sheetData>.*', '', '<sst/>', 'damaged or cut off'),
  ],
  ids=['a far cell', 'a long text', 'a false count', 'padding', 'entities', 'cut off'],
)
def test_a_small_file_cannot_take_much(tmp_path, pattern, replacement, texts, words):
  texts = ' ' * texts if isinstance(texts, int) else texts
  path = write(tmp_path, Log=as_cells(steps(4)))
  edit(path, pattern, replacement, **{'xl/sharedStrings.xml': texts})
  assert words in refusal(read, path)


def test_what_has_no_table_or_no_library(tmp_path, monkeypatch):
  assert 'log.xlsx is empty' in refusal(read, write(tmp_path, A=[], B=[]))
  assert 'has no header' in refusal(read, write(tmp_path, A=[[1, 2], [3, 4]]))
  path = write(tmp_path, A=[['x', 'y']], B=[['z']])
  assert "no visible sheet with known columns: 'A', 'B'" in refusal(read, path)
  monkeypatch.setitem(sys.modules, 'python_calamine', None)
  assert "the 'excel' extra" in refusal(read, path)


def test_inspect(tmp_path, cli):
  path = write(tmp_path, A=as_cells(steps(5)), B=as_cells(steps(8)))
  status, out, _ = cli('inspect', path, '--json', "--gin_bindings=Layout.sheet='B'")
  assert status == 0 and json.loads(out) == description.describe(read(path, sheet='B'))
  assert json.loads(out).items() >= {'format': 'Excel', 'transitions': 8}.items()
