"""What each released format stored still opens, whole."""

import json
import pathlib
import shutil

import numpy as np
import pytest

import acmelike
from acmelike.datasets import read_episodes
from acmelike.errors import UsageError
from acmelike.runs import files
from acmelike.runs.run_directory import RunDirectory
from tests import commands
from tests.stored import make

FORMATS = range(1, files.FORMAT_VERSION + 1)
# The present format's runs test nothing until the next one comes.
RUNS = [
  pytest.param(version, name, marks=[pytest.mark.slow] * (version == FORMATS[-1]))
  for version in FORMATS
  for name in make.RUNS
  if version >= make.FIRST_FORMATS.get(name, 1)
]


@pytest.fixture(autouse=True)
def _in_an_archive(version, tmp_path, monkeypatch):
  archive = pathlib.Path(__file__).with_name(f'format-{version}.zip')
  shutil.unpack_archive(archive, tmp_path)
  monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(('version', 'name'), RUNS)
def test_a_run_acts_as_it_did_and_trains_on(name):
  expected = json.loads(pathlib.Path('expected.json').read_text())[name]
  np.testing.assert_allclose(make.behaviour(name), expected, rtol=1e-3, atol=1e-5)
  before, steps = commands.rows(name), RunDirectory(name).require_record().steps
  summary = acmelike.train(gin_bindings=f'STEPS={2 * steps}', run_dir=name)
  assert summary['updates'] > before[-1]['updates']
  assert commands.rows(name)[: len(before)] == before
  assert commands.rows(name)[len(before)].get('learner/learning_rate', 1) > 0


@pytest.mark.parametrize('version', FORMATS)
@pytest.mark.parametrize('name', ['cpo', 'dqn'])
def test_a_checkpoint_resumes_to_the_same_end_under_its_recipe(name, version):
  summary = json.loads(pathlib.Path(name, 'summary.json').read_text())
  pathlib.Path(name, 'summary.json').unlink()  # As if it was killed just before.
  recipe = name, [*make.RUNS[name], *make.LAST]
  is_rewritten = name == 'cpo'  # The recipe has other settings now.
  again = acmelike.train(*(() if is_rewritten else recipe), run_dir=name)
  for key in ('steps', 'updates', 'eval/return'):
    assert again[key] == summary[key]


@pytest.mark.parametrize('version', FORMATS)
def test_a_run_is_reported():
  report = acmelike.report(['cpo', 'sac'], output='report')
  assert (len(report['groups']), report['skipped']) == (2, [])


@pytest.mark.parametrize('version', [1])
def test_format_1_hands_over_no_unsafe_policy_and_claims_no_bound(cli):
  with pytest.raises(UsageError, match='no policy that was measured within'):
    acmelike.load_policy('pid_lagrangian')
  with pytest.warns(UserWarning, match='unconfirmed: it measured a cost of 20.12'):
    acmelike.load_policy('cpo')
  assert 'unconfirmed, from step 0' in cli('train', '--run_dir=cpo')[1]


@pytest.mark.parametrize('version', [1])
def test_a_run_on_a_log_that_was_misread_goes_on_with_the_right_reading():
  rows = [f'{n // 5},{n / 7},{n % 3 / 2 - 0.4},1' for n in range(20)]
  log = pathlib.Path('log.csv')
  log.write_text('\n'.join(['episode,obs,action,reward', *rows, 'Total,27.14,1.5,20']))
  first = [
    "DATASET='log.csv'",
    'STEPS=2',
    'Experiment.value_estimator=None',
    *make.QUICK,
  ]
  misread = acmelike.train(
    'bc', [*first, 'Layout.drop_summary_rows=False'], run_dir='log'
  )
  right = acmelike.train('bc', [*first, 'STEPS=4'], run_dir='log')
  assert [x['dataset']['transitions'] for x in (misread, right)] == [21, 20]
  log.write_text(log.read_text().replace(',1\n', ',2\n', 1))
  with pytest.raises(UsageError, match="dataset's content has changed"):
    acmelike.train('bc', [*first, 'STEPS=6'], run_dir='log')


@pytest.mark.parametrize('version', FORMATS)
def test_a_collected_dataset_opens():
  assert read_episodes('data-v0').lengths.tolist() == [200] * 3
