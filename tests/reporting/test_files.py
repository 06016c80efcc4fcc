import csv
import html
import json
import pathlib
import re

import pytest

from acmelike.errors import UsageError
from acmelike.reporting import figures
from acmelike.reporting.reports import report
from acmelike.reporting.tables import in_words
from tests.reporting.folders import constrained, on, write_run, write_seeds

_AWKWARD = '=1+1 <script>$\\nomath{$ é 漢'


def _read_csv(path):
  with open(path, encoding='utf-8', newline='') as file:
    return list(csv.DictReader(file))


@pytest.mark.filterwarnings('error::UserWarning')
def test_a_whole_report_keeps_names_as_text(tmp_path, monkeypatch):
  folder = tmp_path / 'my café runs'
  for name, cost in (('a', 2), (_AWKWARD, 90)):
    settings = constrained('CPOLearner') | on(_AWKWARD) | {'Net.name': repr(name)}
    write_seeds(folder / str(cost), [cost, 2 * cost], settings, cost=cost)
  drawn, make = {}, figures._figures
  monkeypatch.setattr(
    figures, '_figures', lambda *a: drawn.update(make(*a)) or drawn.items()
  )
  result = report(folder)
  assert json.loads(json.dumps(result, allow_nan=False)) == result

  written = {path.name: path for path in map(pathlib.Path, result['files'])}
  assert {path.parent for path in written.values()} == {folder / 'report'}
  assert len(drawn) == 4
  for name in drawn:
    assert written[f'{name}.png'].read_bytes().startswith(b'\x89PNG')
    assert b'CreationDate' not in written[f'{name}.pdf'].read_bytes()
  [axes] = drawn['return_against_cost'].axes
  assert list(axes.lines[-1].get_xdata()) == [5, 5]

  page = written['report.html'].read_text(encoding='utf-8')
  assert html.escape(_AWKWARD) in page and '<script' not in page
  assert re.findall(r'(?:src|href)="(.{5})', page) == ['data:'] * 5
  assert {row['task'] for row in _read_csv(written['runs.csv'])} == {f"'{_AWKWARD}"}


def test_the_terminal_gets_no_control_characters(undrawn, tmp_path):
  write_run(tmp_path / 'a', settings=on('\x1b[2J\ud800'))
  assert r'\x1b[2J\ud800: eval/return' in in_words(undrawn())


def test_curves_end_where_the_first_seed_does(undrawn, tmp_path):
  write_run(tmp_path / 'a', final=-4)
  write_run(tmp_path / 'b', final=-12, seed=1, stop=500)
  undrawn()
  rows = _read_csv(tmp_path / 'report' / 'learning_curves.csv')
  assert not any(row['low'] or row['high'] for row in rows)
  columns = 'at', 'value', 'lowest_seed', 'highest_seed'
  assert [[float(row[k]) for k in columns] for row in rows] == [
    [0, 0, 0, 0],
    [250, -2, -3, -1],
    [500, -4, -6, -2],
  ]


def test_it_replaces_only_its_own_files(undrawn, tmp_path):
  write_run(tmp_path / 'runs/a')
  write_run(tmp_path / 'runs/b', settings=constrained('CPOLearner'))
  output = tmp_path / 'runs/report'
  assert undrawn(tmp_path / 'runs') == undrawn(tmp_path / 'runs')
  (output / 'mine.txt').write_text('mine')
  assert (output / 'comparisons.csv').exists()
  undrawn(tmp_path / 'runs/a', output=output)
  assert not (output / 'comparisons.csv').exists()

  for name in ('comparisons.csv', 'runs.csv'):  # One is new, and one is edited.
    (output / name).write_text('mine')
    before = {path: path.read_bytes() for path in output.iterdir()}
    with pytest.raises(UsageError, match=f'{name} was not written by a report'):
      undrawn(tmp_path / 'runs')
    assert {path: path.read_bytes() for path in output.iterdir()} == before
    (output / name).unlink()
  assert (output / 'mine.txt').read_text() == 'mine'


def test_several_folders_report_to_the_working_one(undrawn, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  undrawn([write_run(tmp_path / 'a'), write_run(tmp_path / 'b', seed=1)])
  assert (tmp_path / 'report' / 'report.html').exists()
