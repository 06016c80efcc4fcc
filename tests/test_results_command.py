import importlib
import re

import pytest

from tests import commands


@pytest.fixture
def results(monkeypatch):
  monkeypatch.syspath_prepend(commands.ROOT / 'benchmarks')
  return importlib.import_module('results')


def test_the_list_has_each_name_that_the_manual_gives(results, capsys):
  results.main(['--list'])
  listed = set(re.findall(r'^  (\S+)', capsys.readouterr().out, re.MULTILINE))
  assert listed == {*results.ROWS, *results.TABLES} >= results.PUBLISHED.keys()
  manual = ''.join(x.read_text('utf-8') for x in commands.ROOT.glob('docs/*.md'))
  shown = re.findall(
    r'^python benchmarks/results.py([ \w-]*?)(?: --| \\|$)', manual, re.M
  )
  assert listed >= set(' '.join(shown).split()) >= results.TABLES.keys()


def test_each_table_is_in_its_module(results):
  modules = {
    x.module: importlib.import_module(x.module) for x in results.TABLES.values()
  }
  assert all(callable(module.show) for module in modules.values())
  for name, parts in (
    ('meta', 'TABLES'),
    ('diffusion', 'TASKS'),
    ('fitted_q', 'TASKS'),
  ):
    asked = {x.part for x in results.TABLES.values() if x.module == name}
    assert asked == getattr(modules[name], parts).keys()


@pytest.mark.parametrize(
  ('argument', 'words'),
  [('cpo-hoper', "Did you mean 'cpo-hopper'"), ('--seeds=0', 'at least 1')],
)
def test_mistakes_are_named(results, capsys, argument, words):
  with pytest.raises(SystemExit):
    results.main([argument])
  assert words in capsys.readouterr().err


def test_a_failed_seed_hides_only_its_own_row(results, monkeypatch, capsys):
  good = {'status': 'finished', 'summary': {'steps': 9, 'updates': 1, 'eval/return': 3}}
  outcomes = [good, {'status': 'failed', 'run_dir': 'here'}, good]
  monkeypatch.setattr('acmelike.sweeping.sweeps.finish', lambda *_: outcomes)
  with pytest.raises(SystemExit, match='each: here'):
    results.main(['cpo-goal', 'trpo-circle'])
  *_, rule, row = capsys.readouterr().out.splitlines()
  assert rule.startswith('|---')
  assert re.fullmatch(r'\| trpo-circle \| 1 \| 9 \| 1 \|  \| 3 [ |]+none[ |]+', row)


@pytest.mark.slow
def test_a_row_is_trained_once_and_printed_beside_the_published_figure(
  results, monkeypatch, tmp_path, capsys
):
  row = results.Row('ppo', 5, ('STEPS=1024', 'Evaluator.episodes=2'))
  monkeypatch.setitem(results.ROWS, 'ppo-cartpole', row)
  command = ['ppo-cartpole', '--seeds=1', f'--folder={tmp_path}']
  results.main(command)
  printed = capsys.readouterr().out
  assert re.search(r'ppo-cartpole \| 1 \| 1,024 .* 490 ± 6 \| CleanRL', printed)
  assert [path.name for path in tmp_path.iterdir()] == ['ppo-cartpole-0']

  before = commands.contents(tmp_path)
  results.main(command)
  assert (capsys.readouterr().out, commands.contents(tmp_path)) == (printed, before)
  other = row._replace(bindings=(*row.bindings, 'GAE.discount=0.5'))
  monkeypatch.setitem(results.ROWS, 'ppo-cartpole', other)
  with pytest.raises(SystemExit, match='Choose another --folder'):
    results.main(command)
