"""Runs from a dataset, alone and with an online phase after."""

import json
import shutil
import subprocess

import jax
import numpy as np
import pytest

import acmelike
from acmelike.errors import Interrupted, UsageError
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured
from benchmarks.resume import outcome
from tests import commands, fakes

SMALL = ['MLPTorso.hidden_sizes=(16,)', 'DatasetTable.batch_size=32']


def write_log(path, seed=0):
  """A plant whose valve, from 20 to 80, is opened by 10 for each 100 of pressure."""
  pressure = np.random.default_rng(seed).uniform(700, 1300, 400)
  rows = [f'{t // 20},{p},5,{p / 10 - 50},1' for t, p in enumerate(pressure)]
  path.write_text('\n'.join(['episode,obs_0,obs_1,action,reward', *rows]))
  return f'DATASET={str(path)!r}'


def clone(folder, *more):
  settings = [
    'STEPS=1000',
    'Optimizer.learning_rate=3e-3',
    'Experiment.value_estimator=None',
  ]
  settings += [*SMALL, 'Experiment.report_every=250', 'Dataset.validation_share=0.2']
  dataset = f'DATASET={str(folder / "log.csv")!r}'
  return commands.flags(
    *settings, dataset, *more, files=['gin/bc.gin'], run_dir=folder / 'run'
  )


@pytest.fixture(scope='module')
def _cloned(tmp_path_factory):
  folder = tmp_path_factory.mktemp('cloned')
  write_log(folder / 'log.csv')
  done = subprocess.run(
    commands.command(*clone(folder)), capture_output=True, text=True
  )
  assert done.returncode == 0, done.stderr
  return folder, done.stderr


def test_with_no_environment_the_policy_answers_in_the_logs_units(_cloned):
  folder, said = _cloned
  assert 'There is no environment. Actions run from 20.' in said
  assert "observation columns: 'obs_0', 'obs_1'" in said
  record = json.loads((folder / 'run' / 'run.json').read_text())
  assert record['dataset_columns']['observation'] == ['obs_0', 'obs_1']
  assert "Rewards ('raw') are left as they are" in said
  for options in ({}, {'best_validation': True}):
    policy = acmelike.load_policy(folder / 'run', **options)
    valves = [policy([pressure, 5])[0] for pressure in (800, 1000, 1200)]
    np.testing.assert_allclose(valves, [30, 50, 70], atol=2)


def test_the_record_of_an_offline_run(_cloned):
  run = _cloned[0] / 'run'
  rows, summary = commands.rows(run), json.loads((run / 'summary.json').read_text())
  assert [(r['steps'], r['updates']) for r in rows] == [(0, 250 * i) for i in range(5)]
  best = min(rows, key=lambda row: row['validation/imitation_loss'])
  assert summary['best_validation_policy']['updates'] == best['updates']
  assert summary['dataset']['validation_episodes'] == 4
  assert (run / 'curves.png').exists()
  manifest = json.loads(max(run.glob('checkpoints/*/manifest.json')).read_text())
  assert not [name for name in manifest['checksums'] if 'table' in name]


def test_a_dataset_may_move_but_not_change(_cloned, cli, tmp_path):
  shutil.copytree(_cloned[0], tmp_path, dirs_exist_ok=True)
  status, _, err = cli(*clone(tmp_path))
  assert (status, 'already finished' in err) == (0, True), err
  write_log(tmp_path / 'log.csv', seed=1)
  status, _, err = cli(*clone(tmp_path))
  assert (status, "the dataset's content has changed" in err) == (2, True), err


@pytest.mark.parametrize(
  ('binding', 'message'),
  [
    ("ENV='Pendulum'", 'an observation has shape (2,), but in the environment'),
    ('Dataset.action_bounds=(0, 50)', 'log.csv, row 2: action is 58'),
    ("Validator.keep_lowest='imitation'", "Did you mean 'imitation_loss'?"),
    ('Phase.source=@EnvironmentSource', 'names no environment'),
    ('DATASET=None\nENV=None', 'nothing to record'),
  ],
)
def test_mistakes_are_refused_before_anything_is_written(
  cli, tmp_path, binding, message
):
  write_log(tmp_path / 'log.csv')
  status, _, err = cli(*clone(tmp_path, binding))
  assert (status, message in err) == (2, True), err
  assert not (tmp_path / 'run').exists()


def test_statistics_ignore_held_out_episodes_and_data_is_not_compiled_in(tmp_path):
  bindings = [*SMALL, write_log(tmp_path / 'log.csv'), 'Dataset.validation_share=0.5']
  with configured(['gin/bc.gin'], bindings):
    experiment = configured_experiment()
    data = experiment.load_data()
    loop = experiment.phase.build(data).loop
    program = loop.lower(jax.eval_shape(loop.init, jax.random.key(0))).as_text()
  seen = np.asarray(loop.table.dataset.observation, np.float64)
  assert len(seen) == 10 * 19  # The last row of each has no successor.
  np.testing.assert_allclose(data.observation_statistics.mean, seen.mean(axis=0), 1e-6)
  np.testing.assert_allclose(
    data.observation_statistics.std, seen.std(axis=0) + 1e-3, 0.01
  )
  assert ': tensor<190x2xf32>' in program.partition('@main(')[2].partition('\n')[0]


# LineWalk pays 1 for a step to the right, so 'minus_one' makes that the action less 1.
TUNING = [
  *SMALL,
  'import acmelike.testing',
  'ENV=@LineWalk',
  'Dataset.random_steps=300',
  "Dataset.reward_treatment='minus_one'",
  'OFFLINE_STEPS=40',
  'STEPS=120',
  'UniformTable.min_size=60',
  'UniformTable.max_size=200',
  'mix_with_dataset.batch_size=32',
  'Evaluator.episodes=4',
  'Experiment.report_every=20',
]


def tune(run_dir, *more):
  bindings = [*TUNING, 'Evaluator.every=20', *more]
  return acmelike.train('gin/iql_finetune.gin', bindings, run_dir=run_dir)


@pytest.fixture(scope='module')
def tuned(tmp_path_factory):
  folder = tmp_path_factory.mktemp('tuned')
  tune(folder)
  return folder


def test_the_online_phase_goes_on_after_its_warm_up(tuned):
  rows = commands.rows(tuned)
  assert [(r['phase'], r['steps'], r['updates']) for r in rows] == [
    *[(0, 0, 0), (0, 0, 20), (0, 0, 40), (1, 20, 40), (1, 40, 40)],
    *[(1, 60, 60), (1, 80, 80), (1, 100, 100), (1, 120, 120)],
  ]
  assert all('eval/return' in row for row in rows)
  assert rows[-1]['train/return'] >= 0  # Raw, whatever the learner sees.
  assert acmelike.evaluate(tuned)['eval/return'] == rows[-1]['eval/return']


def test_a_transition_gets_one_reward_through_either_path():
  with configured(['gin/iql_finetune.gin'], TUNING):
    experiment = configured_experiment()
    loop = experiment.phase.build(experiment.load_data()).loop
    key = jax.random.key(0)
    params = loop.learner.policy.init(key)
    online = loop.source.produce(loop.source.init(key, params), params, key)[1].data
  for items in (online, loop.table.tables[0].dataset):
    np.testing.assert_array_equal(items.reward, items.action - 1)
    np.testing.assert_array_equal(
      items.discount == 0, np.abs(items.next_observation[:, 0]) == 3
    )


@pytest.mark.slow
def test_resuming_is_exact_before_at_and_after_the_change_of_phase(
  tuned, tmp_path, monkeypatch
):
  stops, train = [2, 3, 6], Runner._run_chunk

  def stop_when_due(runner, at_most):
    if stops and runner._run_state.rows >= stops[0]:
      stops.pop(0)
      raise Interrupted
    train(runner, at_most)

  monkeypatch.setattr(Runner, '_run_chunk', stop_when_due)
  for place in ('update 20', 'step 0', 'step 60'):
    with pytest.raises(Interrupted, match=f'Stopped at {place},'):
      tune(tmp_path)
  tune(tmp_path)
  assert outcome(tmp_path) == outcome(tuned)


@pytest.mark.slow
def test_evaluating_less_often_changes_no_weight_and_the_budget_may_grow(
  tuned, tmp_path
):
  rarely = ('Evaluator.every=1e6', 'Experiment.validator=None')
  tune(tmp_path, *rarely, 'STEPS=80')
  tune(tmp_path, *rarely)
  with (
    np.load(tmp_path / 'policy.npz') as ours,
    np.load(tuned / 'policy.npz') as theirs,
  ):
    fakes.assert_identical(dict(ours), dict(theirs))
  evaluated = [
    row['updates'] for row in commands.rows(tmp_path) if 'eval/return' in row
  ]
  assert evaluated == [0, 40, 80, 120]


def test_phases_whose_learners_differ_in_form_are_refused(tmp_path):
  with pytest.raises(UsageError, match='must have one structure'):
    tune(tmp_path, 'offline/Phase.learner=@BCLearner')
