"""Life on a cluster: signals, kills, damage and longer budgets."""

import os
import random
import shutil
import signal
import subprocess
import time
import warnings

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import acmelike
from acmelike.errors import UsageError
from acmelike.experiment import resuming
from acmelike.runs.checkpoints import Checkpoint, Checkpoints
from acmelike.runs.configuration import configured
from acmelike.runs.run_directory import Record
from benchmarks.resume import outcome, train_with_kills
from tests import commands

LONGER = 'STEPS=1280'


def start(arguments, run_dir):
  """A process of its own group, once it has begun to train."""
  process = subprocess.Popen(
    commands.command(*arguments),
    stderr=subprocess.PIPE,
    text=True,
    start_new_session=True,
  )
  metrics = run_dir / 'metrics.jsonl'
  while not (metrics.exists() and metrics.read_text().count('\n') > 1):
    assert process.poll() is None, process.stderr.read()
    time.sleep(0.05)
  return process


def test_kills_at_random_moments_change_nothing(tmp_path):
  bindings = ['Phase.learner=@CPOLearner', 'CPOLearner.cost_limit=1', 'STEPS=32000']
  bindings += [
    'CPOLearner.margin_rate=0.05',
    'PolicyNetwork.normalize_observations=True',
  ]
  bindings += ['Experiment.report_every=96', 'Evaluator.every=320']
  flags, rng = commands.flags(*bindings)[1:], random.Random(0)
  train_with_kills(flags, tmp_path / 'broken', 3, rng, longest_wait=0.15)
  train_with_kills(flags, tmp_path / 'whole', 0, rng)
  assert outcome(tmp_path / 'broken') == outcome(tmp_path / 'whole')
  assert (tmp_path / 'broken' / 'safe_policy.npz').exists()


@pytest.mark.parametrize(
  ('number', 'bindings'),
  [
    (signal.SIGINT, []),
    pytest.param(
      signal.SIGTERM,
      ["ENV='gymnasium:CartPole-v1'", 'make_environment.num_workers=2'],
      marks=pytest.mark.slow,
    ),
  ],
  ids=['ctrl_c', 'sigterm_with_workers'],
)
def test_a_signal_to_the_group_saves_and_a_live_run_is_locked(
  cli, tmp_path, number, bindings
):
  endless = ('STEPS=1e12', 'Evaluator.every=1e12', 'Experiment.report_every=320')
  arguments = commands.flags(*endless, *bindings, run_dir=tmp_path)
  process = start(arguments, tmp_path)
  try:
    status, _, err = cli(*arguments)
    assert (status, 'Another process is using' in err) == (2, True)
  finally:
    os.killpg(process.pid, number)
  err = process.communicate(timeout=60)[1]
  assert process.returncode == 75, err
  step = err.partition('Stopped at step ')[2].partition(', and saved')[0]
  assert int(step.replace(',', '')) >= commands.rows(tmp_path)[-1]['steps'] > 0
  assert not (tmp_path / 'summary.json').exists()

  process = subprocess.Popen(
    commands.command(*arguments), stderr=subprocess.PIPE, text=True
  )
  try:
    assert process.stderr.readline().endswith(f'at step {step}.\n')
    if bindings:
      assert 'episodes begin again' in process.stderr.readline()
  finally:
    process.kill()
    process.communicate()


def test_a_finished_run_exits_0_and_is_not_touched(cli, finished):
  before = commands.contents(finished)
  status, out, err = cli(*commands.flags(run_dir=finished))
  assert (status, 'already finished' in err, 'return' in out) == (0, True, True)
  assert commands.contents(finished) == before


def test_more_steps_go_on_as_one_run_would_have(cli, finished, tmp_path):
  status, _, err = cli('train', f'--run_dir={finished}', f'--gin_bindings={LONGER}')
  assert status == 0
  assert 'Schedules now end at 1,280, not at 640' in err
  assert commands.rows(finished)[-1]['steps'] == 1280
  acmelike.train(finished / 'config.gin', run_dir=tmp_path / 'whole')
  assert outcome(finished) == outcome(tmp_path / 'whole')
  assert len(list((finished / 'checkpoints').iterdir())) == 3
  assert 'already finished' in cli(*commands.flags(LONGER, run_dir=finished))[2]


PPO = ['Phase.learner=@PPOLearner', 'PPOLearner.optimizer=@Optimizer()']
PPO.append('Optimizer.schedule=@linear_decay')


def test_a_run_whose_rate_has_decayed_learns_on_and_resumes_exactly(tmp_path):
  run = tmp_path / 'run'
  acmelike.train(commands.TINY, PPO, run_dir=run)
  before, weights = commands.rows(run), (run / 'policy.npz').read_bytes()
  every = 'Experiment.checkpoint_seconds=0'
  acmelike.train(commands.TINY, [*PPO, LONGER, every], run_dir=run)
  assert commands.rows(run)[:21] == before
  rates = [row['learner/learning_rate'] for row in commands.rows(run)[21:]]
  assert rates == pytest.approx([3e-4 * (1 - n / 40) for n in range(20, 40)])
  assert (run / 'policy.npz').read_bytes() != weights
  expected = outcome(run)
  (run / 'summary.json').unlink()
  shutil.rmtree(max((run / 'checkpoints').iterdir()))
  acmelike.train(run_dir=run)
  assert outcome(run) == expected


@pytest.mark.parametrize(
  ('stored', 'bindings', 'horizon'),
  [
    ((1280, 1280), ['STEPS=2560'], 2560),  # Once more.
    ((1280, 640), ['STEPS=1280'], 1280),  # Format 1 had kept the first horizon.
    ((1280, 640), ['STEPS=2560', 'Phase.schedule_steps=640'], 2560),
    ((2560, 2560), ['STEPS=2560', 'Phase.schedule_steps=640'], 2560),  # That, resumed.
    ((1280, 640), ['STEPS=1280', 'Phase.schedule_steps=640'], 640),  # As it began.
    ((640, 9000), ['STEPS=1280', 'Phase.schedule_steps=9000'], 9000),
    ((1280, 640), ['STEPS=1280', 'Optimizer.schedule=@exponential_decay'], 640),
  ],
)
def test_the_horizon_of_a_resumed_run(stored, bindings, horizon):
  record = Record(*stored, 1, {}, [], None, None)
  with configured([commands.TINY], [*PPO, *bindings]):
    assert resuming.experiment_for(record).phase.horizon == horizon


def test_an_agent_of_a_learned_rule_lives_on(tmp_path):
  few = ['NUM_ENVS=2', 'SequenceAdder.sequence_length=4', 'Evaluator.episodes=2']
  few += ["ENV='grid:tiny'", 'Experiment.loggers=[]']
  policies = []
  for steps in 8, 16:
    acmelike.train('learned_rule', [*few, f'STEPS={steps}'], run_dir=tmp_path)
    policies.append(dict(np.load(tmp_path / 'policy.npz')))
  assert any((policies[0][name] != x).any() for name, x in policies[1].items())


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(cli, finished):
  expected = outcome(finished)
  (finished / 'summary.json').unlink()
  with open(finished / 'metrics.jsonl', 'a') as file:
    file.write('{"steps": 67')
  shutil.rmtree(max((finished / 'checkpoints').iterdir()) / 'arrays')
  status, _, err = cli(*commands.flags(run_dir=finished))
  assert status == 0
  assert 'Falling back to checkpoint 000001' in err
  assert outcome(finished) == expected
  events = EventAccumulator(str(finished / 'tensorboard')).Reload().Scalars('steps')
  assert [event.step for event in events] == [row['steps'] for row in expected[1]]


def test_no_damage_to_any_file_of_a_checkpoint_is_read_as_good(tmp_path):
  rng = np.random.default_rng(0)
  checkpoints = Checkpoints(tmp_path / 'good', keep=2)
  for number in range(3):
    checkpoints.save(Checkpoint({'x': np.arange(2000) * number}, {'number': number}))
  assert sorted(p.name for p in (tmp_path / 'good').iterdir()) == ['000002', '000003']
  fallbacks = 0
  for i, path in enumerate(
    p for p in (tmp_path / 'good' / '000003').rglob('*') if p.is_file()
  ):
    data = path.read_bytes()
    flipped = bytes(byte ^ (rng.random() < 0.02) for byte in data)
    for j, damaged in enumerate((data[: len(data) // 2], flipped)):
      copy = shutil.copytree(tmp_path / 'good', tmp_path / f'{i}-{j}')
      (copy / path.relative_to(tmp_path / 'good')).write_bytes(damaged)
      with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter('always', UserWarning)
        arrays, notes, *_ = Checkpoints(copy, keep=2).restore()
      fell_back = any('Falling back' in str(warning.message) for warning in warned)
      assert notes == {'number': 1 if fell_back else 2}
      np.testing.assert_array_equal(arrays['x'], np.arange(2000) * notes['number'])
      fallbacks += fell_back
  assert fallbacks >= 4


def test_with_every_checkpoint_damaged_nothing_is_removed(finished):
  for manifest in finished.glob('checkpoints/*/manifest.json'):
    manifest.write_text('')
  before = commands.contents(finished)
  with pytest.raises(UsageError, match=r'Every checkpoint .* is damaged'):
    acmelike.train(commands.TINY, LONGER, run_dir=finished)
  assert commands.contents(finished) == before
