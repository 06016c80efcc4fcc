"""What each released format stored still opens, whole."""

import json
import pathlib
import shutil

import numpy as np
import pytest

import acmelike
from acmelike.datasets import read_episodes
from acmelike.experiment import files
from tests import runs
from tests.stored import make


@pytest.fixture(params=range(1, files.FORMAT_VERSION + 1), autouse=True)
def _in_an_archive(request, tmp_path, monkeypatch):
  archive = pathlib.Path(__file__).with_name(f'format-{request.param}.zip')
  shutil.unpack_archive(archive, tmp_path)
  monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize('name', make.RUNS)
def test_a_run_behaves_as_it_did_and_its_checkpoint_resumes(name):
  expected = json.loads(pathlib.Path('expected.json').read_text())[name]
  np.testing.assert_allclose(make.behaviour(name), expected, rtol=1e-3, atol=1e-5)
  summary = json.loads(pathlib.Path(name, 'summary.json').read_text())
  pathlib.Path(name, 'summary.json').unlink()  # As if it was killed just before.
  again = acmelike.train(run_dir=name)
  for key in ('steps', 'updates', 'eval/return'):
    assert again[key] == summary[key]


def test_a_run_trains_on_and_is_reported():
  before = runs.rows('cpo')
  assert acmelike.train(gin_bindings='STEPS=1200', run_dir='cpo')['updates'] == 3
  assert runs.rows('cpo')[: len(before)] == before
  report = acmelike.report(['cpo', 'sac'], output='report')
  assert (len(report['groups']), report['skipped']) == (2, [])


def test_a_collected_dataset_opens():
  assert read_episodes('data-v0').lengths.tolist() == [200] * 3
