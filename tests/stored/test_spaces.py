"""Runs whose spaces are now read otherwise keep the meaning that they began with."""

import json
import pathlib
import shutil

import numpy as np
import pytest

import acmelike

pytest.importorskip('gymnasium')

from tests.stored import spaces


@pytest.fixture(autouse=True)
def _in_the_archive(tmp_path, monkeypatch):
  shutil.unpack_archive(spaces.ARCHIVE, tmp_path)
  monkeypatch.chdir(tmp_path)


def assert_acts_as_it_did(name):
  expected = json.loads(pathlib.Path('expected.json').read_text())[name]
  np.testing.assert_allclose(spaces.behaviour(name), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize('name', spaces.RUNS)
def test_a_run_acts_as_it_did(name):
  assert_acts_as_it_did(name)
  assert acmelike.load_policy(name).action_repeat == (2 if name == 'int8' else 1)


@pytest.mark.parametrize(
  'name',
  [
    'huge',
    'log',
    *(pytest.param(x, marks=pytest.mark.slow) for x in ('int8', 'compiled')),
  ],
)
def test_a_run_resumes_and_still_acts_as_it_did(name):
  pathlib.Path(name, 'summary.json').unlink()  # As if it was killed just before.
  acmelike.train(run_dir=name)
  assert_acts_as_it_did(name)


@pytest.mark.slow
@pytest.mark.parametrize('name', ['huge', 'log'])
def test_a_run_trains_on_twice(name):
  first = acmelike.train(gin_bindings='STEPS=24', run_dir=name)
  second = acmelike.train(gin_bindings='STEPS=32', run_dir=name)
  assert second['updates'] > first['updates']


@pytest.mark.slow
def test_a_new_run_from_an_old_policy_takes_its_scales():
  bindings = ["Experiment.init_from='int8'"]
  acmelike.train('int8/config.gin', bindings, run_dir='new')
  old, new = (acmelike.load_policy(name).spec for name in ('int8', 'new'))
  assert new.observations == old.observations
  assert new.native_actions.dtype == np.int8
