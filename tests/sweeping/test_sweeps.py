import json
import os
import pathlib
import signal
import subprocess
import sys

import psutil
import pytest

import acmelike
from benchmarks.resume import outcome
from tests import commands
from tests.scaling.network import hosts, wait_until


def test_a_failed_run_stops_no_other_and_a_second_sweep_does_only_what_is_left(
  cli, finished, tmp_path
):
  folder = tmp_path / 'my café sweep'
  sweep = ['sweep', commands.TINY, f'--sweep_dir={folder}', '--json', '--jobs=1']
  status, out, err = cli(*sweep, '--seeds=1', '--grid=Drift.nan_after=[3, 1e9]')
  failed, good = json.loads(out)
  assert (status, failed['status'], good['status']) == (1, 'failed', 'finished')
  assert 'diverged' in failed['error'] and '1 of 2 runs failed' in err
  assert 'diverged' in pathlib.Path(failed['run_dir'], 'log.txt').read_text()
  assert outcome(pathlib.Path(good['run_dir'])) == outcome(finished)

  before = commands.contents(good['run_dir'])
  status, out, err = cli(*sweep, '--seeds=3', '--grid=Drift.nan_after=[1e9]')
  assert (status, '1 of 3 runs are finished' in err) == (0, True)
  assert commands.contents(good['run_dir']) == before
  acmelike.train(commands.TINY, seed=2, run_dir=tmp_path / 'alone')
  last = pathlib.Path(json.loads(out)[2]['run_dir'])  # Its process had done others.
  assert outcome(last) == outcome(tmp_path / 'alone') != outcome(finished)


def test_one_bad_configuration_keeps_all_from_starting(cli, tmp_path):
  flags = [f'--sweep_dir={tmp_path / "sweep"}', '--grid=NUM_ENVS=[-1, 4]', '--jobs=1']
  status, out, err = cli('sweep', commands.TINY, *flags)
  assert (status, out, list(tmp_path.iterdir())) == (2, '', [])
  assert 'tiny,NUM_ENVS=-1' in err and 'at least 1' in err


@pytest.mark.parametrize(
  'flag', ['--seeds=0', '--jobs=0', '--index=5', '--first_seed=-1']
)
def test_numbers_out_of_range_are_refused(cli, tmp_path, flag):
  status, _, err = cli('sweep', commands.TINY, f'--sweep_dir={tmp_path}', flag)
  assert (status, f'{flag.partition("=")[0]} must be' in err) == (2, True)


@pytest.mark.slow
def test_an_index_trains_one_run_and_other_settings_are_refused_later(cli, tmp_path):
  def statuses(**options):
    return [
      x['status'] for x in acmelike.sweep(commands.TINY, tmp_path, seeds=3, **options)
    ]

  assert statuses(index=1) == ['finished']
  assert statuses(dry_run=True) == ['waiting', 'finished', 'waiting']
  assert statuses(dry_run=True, gin_bindings='STEPS=960') == ['waiting'] * 3
  longer = ['STEPS=960', 'Phase.schedule_steps=640']
  assert statuses(dry_run=True, gin_bindings=longer) == ['waiting'] * 3
  assert [path.name for path in tmp_path.glob('*/*')] == ['seed-1']
  other = '--gin_bindings=Drift.rate=1'
  status, _, err = cli('sweep', commands.TINY, f'--sweep_dir={tmp_path}', other)
  assert (status, 'Drift.rate: 0.01 there, 1 here' in err) == (2, True)
  assert err.endswith('Choose another --sweep_dir.\n')


@pytest.mark.slow
def test_a_process_that_dies_costs_one_run(tmp_path):
  bindings = ['import tests.sweeping.fakes', 'Phase.learner=@fatal_drift']
  grid = f'fatal_drift.exit_if_exists=[{str(tmp_path / "sweep")!r}, "nowhere"]'
  died, good = acmelike.sweep(
    commands.TINY, tmp_path / 'sweep', seeds=1, jobs=1, gin_bindings=bindings, grid=grid
  )
  assert (died['error'], good['status']) == (
    'Its process ended with status 9.',
    'finished',
  )


@pytest.mark.slow
@pytest.mark.parametrize(('how', 'status'), [('SIGINT', 75), ('SIGKILL', -9)])
def test_however_it_ends_its_runs_save_and_no_process_is_left(tmp_path, how, status):
  flags = [f'--sweep_dir={tmp_path}', '--gin_bindings=STEPS=1e9', '--jobs=2']
  command = commands.command('sweep', commands.TINY, *flags)
  with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
    wait_until(lambda: len(list(tmp_path.glob('*/*/policy.npz'))) == 2)
    workers = psutil.Process(process.pid).children()
    process.send_signal(getattr(signal, how))
    assert process.wait(100) == status
  wait_until(
    lambda: not any(x.is_running() and x.status() != 'zombie' for x in workers)
  )
  logs = [path.read_text() for path in tmp_path.glob('*/*/log.txt')]
  assert len(logs) == len(workers) == 2
  assert all('and saved' in log for log in logs)


@pytest.mark.slow
def test_a_ray_cluster_trains_the_same_runs(finished, tmp_path, monkeypatch):
  pytest.importorskip('ray')
  monkeypatch.setenv('HOME', str(tmp_path))
  monkeypatch.setenv('RAY_USAGE_STATS_ENABLED', '0')
  # With this file, Ray asks no cloud for its metadata.
  (tmp_path / 'ray_bootstrap_config.yaml').write_text('{}')
  ray = pathlib.Path(sys.executable).with_name('ray')
  with hosts(1) as (host,), open(tmp_path / 'ray.log', 'w') as log:
    host.run(ray, 'get-auth-token', '--generate')
    head = ['--head', '--num-cpus=2', '--include-dashboard=false']
    head += [f'--node-ip-address={host.address}', f'--temp-dir=/tmp/ray-{os.getpid()}']
    assert host.start(ray, 'start', *head, stdout=log, stderr=log).wait(200) == 0
    flags = [
      f'--sweep_dir={tmp_path}',
      '--seeds=3',
      f'--ray_address={host.address}:6379',
    ]
    sweep = host.start(*commands.command('sweep', commands.TINY, *flags))
    out, err = sweep.communicate(timeout=400)
    assert (sweep.returncode, out.count('finished')) == (0, 3), err
    assert '2 at a time' in err
    wait_until(
      lambda: not any('sweeping' in str(x.cmdline()) for x in host.processes())
    )
  assert outcome(tmp_path / 'tiny' / 'seed-0') == outcome(finished)
