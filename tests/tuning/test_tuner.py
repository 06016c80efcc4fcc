"""Whole studies, in real workers."""

import csv
import json
import pathlib
import signal
import subprocess
import sys

import psutil
import pytest

import acmelike
from acmelike.errors import UsageError
from benchmarks import tuning as benchmark
from benchmarks.resume import outcome
from tests import commands
from tests.scaling.network import hosts, wait_until
from tests.tuning.fakes import LEANING, tune

pytest.importorskip('optuna')

LEAN = {'gin_bindings': LEANING, 'jobs': 1}


def arguments(folder, *more):
  bindings = [f'--gin_bindings={binding}' for binding in LEANING]
  return ['tune', commands.TINY, f'--study_dir={folder}', *bindings, *more]


def test_a_study_outlives_a_divergence_and_its_winner_trains_as_it_is(cli, tmp_path):
  folder = tmp_path / 'my café study'
  flags = ['--range=Lean.rate=[0.5, 1e38]', '--fresh_seeds=0', '--jobs=1', '--json']
  status, out, err = cli(*arguments(folder, *flags))
  assert status == 0, err
  found = json.loads(out)
  fates = {x['values']['Lean.rate']: (x['state'], x['value']) for x in found['trials']}
  assert fates == {
    '-0.5': ('finished', 0),
    '0.5': ('finished', 3),
    '1e+38': ('diverged', None),
  }
  acmelike.train(found['winner']['gin_file'], run_dir=tmp_path / 'again')
  assert outcome(tmp_path / 'again') == outcome(
    pathlib.Path(found['winner']['run_dir'])
  )

  with open(folder / 'trials.csv') as sheet:
    assert [float(x['Lean.rate']) for x in csv.DictReader(sheet)] == [
      float(x) for x in fates
    ]
  page = (folder / 'report.html').read_text()
  assert page.count('<img') == 2 and 'Training diverged' in page and 'flatters' in page


@pytest.mark.slow
def test_a_bad_range_or_an_edited_recipe_trains_nothing(cli, tmp_path):
  status, _, err = cli(*arguments(tmp_path / 'x', '--range=Lean.rat=real(0, 1)'))
  assert (status, "mean 'rate'" in err, list(tmp_path.iterdir())) == (2, True, [])
  (mine := tmp_path / 'mine.gin').write_text('STEPS = 64')
  options = {'ranges': 'Lean.rate=real(0, 1)', 'gin_files': mine, **LEAN}
  tune(tmp_path / 'x', trials=1, fresh_seeds=0, **options)
  mine.write_text('STEPS = 64\nNUM_ENVS = 2')
  with pytest.raises(UsageError, match='NUM_ENVS: 4 there, 2 here'):
    tune(tmp_path / 'x', **options)


@pytest.mark.slow
def test_under_a_limit_the_safe_trial_wins_and_greedy_ones_are_pruned(tmp_path):
  bindings = [*LEANING, 'Lean.cost_limit = 1', 'Evaluator.episodes = 200']
  bindings += ['SafePolicySelector.max_episode_cost = 6']
  rates = 'Lean.rate=[-2, -1, -0.2, -0.1, -0.05, 1, 2, 3]'
  found = tune(tmp_path, ranges=rates, gin_bindings=bindings, jobs=1, fresh_seeds=1)
  greedy = [x for x in found['trials'] if float(x['values']['Lean.rate']) > 0]
  assert {x['standing'] for x in greedy} == {'over the limit'}
  assert sorted(x['rank'] for x in greedy) == [7, 8, 9]
  winner = found['winner']
  summary = json.loads(pathlib.Path(winner['run_dir'], 'summary.json').read_text())
  assert (
    winner['value']
    == summary['safe_policy']['return']
    < min(x['value'] for x in greedy)
  )
  late = [x for x in greedy if x['number'] > 5]
  assert late and all(x['state'] == 'pruned' for x in late)
  assert all(192 <= commands.rows(x['run_dir'])[-1]['steps'] < 544 for x in late)


@pytest.mark.slow
def test_a_run_with_only_logs_is_ranked_by_its_estimate(finished, tmp_path):
  acmelike.collect(finished, tmp_path / 'logs', episodes=60)
  bindings = [f'DATASET={str(tmp_path / "logs")!r}', 'ENV=None', 'STEPS=20']
  bindings += ['MLPTorso.hidden_sizes=(8,)']
  options = {
    'ranges': 'Optimizer.learning_rate=[1e-3, 1e-2]',
    'fresh_seeds': 0,
    'jobs': 1,
  }
  with pytest.raises(UsageError, match='cannot be ranked'):
    blind = [*bindings, 'Experiment.value_estimator=None']
    acmelike.tune('gin/bc.gin', tmp_path / 'x', gin_bindings=blind, **options)
  bindings += ['FittedQEvaluator.updates=50', 'FittedQEvaluator.width=8']
  found = acmelike.tune(
    'gin/bc.gin', tmp_path / 'x', gin_bindings=bindings, trials=2, **options
  )
  assert [x['metric'] for x in found['trials']] == ['eval/policy_value'] * 2


@pytest.mark.slow
def test_a_rule_is_ranked_by_its_score(tmp_path):
  bindings = ['STEPS=2', 'NUM_ENVS=2', 'LIFETIME=5', 'EvolutionSource.num_pairs=2']
  bindings += ['LifetimeEvaluator.levels=4', 'LifetimeEvaluator.baseline=None']
  options = {'gin_bindings': bindings, 'trials': 2, 'fresh_seeds': 0, 'jobs': 1}
  found = acmelike.tune('gin/lpg_es.gin', tmp_path, **options)
  assert (found['metric'], found['left_out']) == ('eval/score', {})


@pytest.mark.slow
def test_after_sigkill_a_study_ends_as_a_whole_one(tmp_path):
  flags = ['--range=Lean.rate=real(-1e-3, 1e-3)', '--trials=3', '--fresh_seeds=0']
  flags += ['--gin_bindings=STEPS=6.4e4', '--gin_bindings=Evaluator.every=6400']
  flags += ['--gin_bindings=Experiment.checkpoint_seconds=0', '--jobs=1']
  whole, broken = tmp_path / 'whole', tmp_path / 'broken'
  command = commands.command(*arguments(broken, *flags))
  benchmark.kill_during(command, broken / 'trials' / '0001', rows=50)
  before = benchmark.recorded(broken)
  for folder in (broken, whole):
    subprocess.run(commands.command(*arguments(folder, *flags)), check=True)
  assert 'trial 1 resumed' in benchmark.check_none_lost(before, broken, 3)
  for trial in whole.glob('trials/*'):
    assert outcome(trial) == outcome(broken / 'trials' / trial.name)


@pytest.mark.slow
@pytest.mark.parametrize(('how', 'status'), [('SIGINT', 75), ('SIGKILL', -9)])
def test_however_it_ends_its_trials_save_and_have_no_result(tmp_path, how, status):
  flags = ['--range=Lean.rate=real(0, 1e-9)', '--gin_bindings=STEPS=1e9', '--jobs=2']
  with subprocess.Popen(commands.command(*arguments(tmp_path, *flags))) as process:
    wait_until(lambda: len(list(tmp_path.glob('*/*/policy.npz'))) == 2)
    workers = psutil.Process(process.pid).children()
    process.send_signal(getattr(signal, how))
    assert process.wait(100) == status
  wait_until(
    lambda: not any(x.is_running() and x.status() != 'zombie' for x in workers)
  )
  assert [x['result'] for x in benchmark.recorded(tmp_path)] == [None, None]
  assert all('and saved' in x.read_text() for x in tmp_path.glob('*/*/log.txt'))


@pytest.mark.slow
def test_trials_run_on_a_ray_cluster(tmp_path, monkeypatch):
  pytest.importorskip('ray')
  with hosts(1) as (host,):
    address = start_ray(host, tmp_path, monkeypatch)
    flags = ['--range=Lean.rate=[0.5, -1]', '--fresh_seeds=1', '--json']
    flags += [f'--ray_address={address}']
    study = host.start(*commands.command(*arguments(tmp_path / 'study', *flags)))
    out, err = study.communicate(timeout=600)
    assert study.returncode == 0, err
    wait_until(
      lambda: not any('sweeping' in str(x.cmdline()) for x in host.processes())
    )
  assert err.index('0001: started') < err.index('0000: finished')
  found = json.loads(out)['confirmation']
  assert (found['winner']['values'], found['untuned']['values']) == ([3], [0])


def start_ray(host, folder, monkeypatch):
  monkeypatch.setenv('HOME', str(folder))
  monkeypatch.setenv('RAY_USAGE_STATS_ENABLED', '0')
  (folder / 'ray_bootstrap_config.yaml').write_text('{}')  # So it asks for no metadata.
  ray = pathlib.Path(sys.executable).with_name('ray')
  host.run(ray, 'get-auth-token', '--generate')
  head = ['--head', '--num-cpus=2', '--include-dashboard=false']
  head += [f'--node-ip-address={host.address}', f'--temp-dir=/tmp/ray-{host.pid}']
  with open(folder / 'ray.log', 'w') as log:
    assert host.start(ray, 'start', *head, stdout=log, stderr=log).wait(200) == 0
  return f'{host.address}:6379'


@pytest.mark.slow
@pytest.mark.usefixtures('optimized')
def test_the_example_mends_a_poor_learning_rate(tmp_path):
  example = commands.ROOT / 'examples' / 'tune.py'
  subprocess.run([sys.executable, example], cwd=tmp_path, check=True)
  runs = json.loads((tmp_path / 'runs/tune/study.json').read_text())['confirmations']
  tuned, untuned = ([x['result']['value'] for x in runs[n::2]] for n in (0, 1))
  assert min(tuned) > 2 * max(untuned)
