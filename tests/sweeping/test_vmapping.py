"""Runs that share a program are ordinary runs."""

import json
import os
import pathlib
import signal

import gin
import pytest

import acmelike
from acmelike.errors import UsageError
from acmelike.sweeping import batches, plan, vmapping
from benchmarks.resume import outcome
from tests import commands

RATE, DIVERGING = 'Drift.rate=0.02', 'Drift.nan_after=3'


@gin.configurable
def interrupt_if_asked(report):
  asked = report.run_dir / '.interrupt'
  if report.row['steps'] == 160 and asked.exists():
    asked.unlink()
    os.kill(os.getpid(), signal.SIGTERM)


def given(folder, *runs):
  for n in range(len(runs)):
    (folder / str(n)).mkdir(exist_ok=True)
  return [
    {
      'gin_files': [commands.TINY],
      'gin_bindings': bindings,
      'seed': seed,
      'run_dir': str(folder / str(n)),
    }
    for n, (seed, *bindings) in enumerate(runs)
  ]


def test_each_equals_its_run_alone_and_one_that_diverges_ends_alone(finished, tmp_path):
  runs = given(tmp_path, (0, DIVERGING), (1,), (0,), (1, RATE), (0, 'STEPS=64'))
  outcomes = vmapping.train(runs)
  assert [x['status'] for x in outcomes] == ['failed', *['done'] * 4]
  assert 'diverged' in (tmp_path / '0' / 'log.txt').read_text()
  assert outcomes[4]['value']['steps'] == 64
  assert outcome(tmp_path / '2') == outcome(finished) != outcome(tmp_path / '1')
  acmelike.train(commands.TINY, RATE, seed=1, run_dir=tmp_path / 'alone')
  assert outcome(tmp_path / '3') == outcome(tmp_path / 'alone')
  for ours, lone in ((tmp_path / '2', finished), (tmp_path / '3', tmp_path / 'alone')):
    assert (ours / 'config.gin').read_text() == (lone / 'config.gin').read_text()


def test_they_save_at_a_signal_and_resume_together_or_alone(finished, tmp_path):
  binding = 'Experiment.callbacks=[@interrupt_if_asked]'
  runs = given(tmp_path, (1, binding), (0, binding), (0, binding))
  (tmp_path / '1' / '.interrupt').touch()
  assert [x['status'] for x in vmapping.train(runs)] == ['stopped'] * 3
  assert 0 < commands.rows(tmp_path / '2')[-1]['steps'] < 640
  acmelike.train(commands.TINY, binding, run_dir=tmp_path / '2')
  assert [x['status'] for x in vmapping.train(runs)] == ['done'] * 3
  assert outcome(tmp_path / '1') == outcome(tmp_path / '2') == outcome(finished)
  assert 'Resuming' in (tmp_path / '1' / 'log.txt').read_text()


def runs_of(*grid, seeds=1):
  return plan.make_runs([commands.TINY], [], [], grid, range(seeds), pathlib.Path())


def traced(runs):
  settings = list(dict.fromkeys(run.setting for run in runs))
  found = vmapping.find_groups([(x.files, x.bindings) for x in settings])
  return dict(zip(settings, found, strict=True))


def test_only_numbers_vary_within_a_program():
  runs = runs_of('Drift.rate=[0.1, 0.2]', 'NUM_ENVS=[2, 4]', seeds=3)
  found = traced(runs)
  divided = batches.divide(runs, found, slots=1)
  assert [{run.setting.bindings[1] for run in x} for x in divided] == [
    {'NUM_ENVS=2'},
    {'NUM_ENVS=4'},
  ]
  with pytest.raises(UsageError, match=r'\. NUM_ENVS=2 and NUM_ENVS=4 cannot vary'):
    batches.check_all_vary(found)


@pytest.mark.parametrize(
  ('files', 'bindings', 'words'),
  [
    (['gin/bc.gin'], [], 'its dataset'),
    (['gin/ppo.gin', 'gin/with/devices.gin'], [], 'devices or workers'),
    ([commands.TINY], ["ENV='gymnasium:CartPole-v1'"], 'outside JAX'),
  ],
)
def test_a_run_that_is_not_one_pure_loop_trains_apart(files, bindings, words):
  runs = plan.make_runs([], files, bindings, [], range(2), pathlib.Path())
  found = traced(runs)
  assert batches.divide(runs, found, slots=1) == [[run] for run in runs]
  with pytest.raises(UsageError, match=words):
    batches.check_all_vary(found)


@pytest.mark.parametrize(
  ('seeds', 'slots', 'most', 'sizes'),
  [(16, 1, 99, [16]), (5, 2, 99, [2, 3]), (7, 1, 3, [2, 2, 3]), (2, 1, 0, [1, 1])],
)
def test_batches_fill_the_slots_and_fit_in_memory(seeds, slots, most, sizes):
  runs = runs_of(seeds=seeds)
  divided = batches.divide(runs, {runs[0].setting: {'like': 0, 'most': most}}, slots)
  assert list(map(len, divided)) == sizes
  assert [run for batch in divided for run in batch] == runs


def test_the_command_trains_under_vmap(cli, finished, tmp_path):
  flags = f'--sweep_dir={tmp_path / "sweep"}', '--seeds=2', '--jobs=1', '--json'
  status, out, err = cli('sweep', commands.TINY, '--vmap', *flags)
  assert (status, 'Training 2 in 1 vmapped program' in err) == (0, True)
  assert outcome(pathlib.Path(json.loads(out)[0]['run_dir'])) == outcome(finished)
