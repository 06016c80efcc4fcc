"""The run directory of a whole run."""

import json
import subprocess

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import acmelike
from acmelike.errors import UsageError
from acmelike.testing import Drift
from benchmarks.resume import outcome
from tests import commands


def test_the_files_hold_what_the_contract_says(finished):
  rows = commands.rows(finished)
  assert [row['steps'] for row in rows] == list(range(0, 641, 32))
  assert [row['steps'] for row in rows if 'eval/return' in row] == [0, 320, 640]
  assert 'train/return' not in rows[0]
  names = {'updates', 'seconds', 'steps_per_second', 'learner/push', 'eval/cost'}
  assert names | {f'train/{x}' for x in ('return', 'cost', 'length')} <= rows[-1].keys()

  summary = json.loads((finished / 'summary.json').read_text())
  for name in ('steps', 'updates', 'eval/return', 'eval/cost', 'train/total_cost'):
    assert summary[name] == rows[-1][name]
  assert min(summary['compile_seconds'], summary['train_seconds']) > 0
  assert (summary['seed'], summary['format_version']) == (0, 2)
  assert summary['versions']['acmelike'] == acmelike.__version__

  assert (finished / 'curves.png').read_bytes().startswith(b'\x89PNG')
  events = (
    EventAccumulator(str(finished / 'tensorboard')).Reload().Scalars('train/return')
  )
  assert [e.value for e in events] == pytest.approx(
    [r['train/return'] for r in rows[1:]]
  )


def test_its_config_repeats_a_run_and_another_seed_does_not(finished, tmp_path):
  acmelike.train(commands.TINY, seed=5, run_dir=tmp_path / 'first')
  acmelike.train(tmp_path / 'first' / 'config.gin', run_dir=tmp_path / 'again')
  assert outcome(tmp_path / 'again') == outcome(tmp_path / 'first')
  assert outcome(tmp_path / 'again')[0] != outcome(finished)[0]


def test_evaluation_and_reports_do_not_change_training(finished, tmp_path):
  bindings = ['Evaluator.every=32', 'Evaluator.seed=9', 'Experiment.report_every=200']
  acmelike.train(commands.TINY, bindings, run_dir=tmp_path / 'other')
  assert outcome(tmp_path / 'other')[0] == outcome(finished)[0]


def test_a_new_run_starts_from_another_runs_parameters(finished, tmp_path):
  start = f'Experiment.init_from={str(finished)!r}'
  acmelike.train(
    commands.TINY, [start, 'Drift.rate=0'], seed=1, run_dir=tmp_path / 'next'
  )
  assert outcome(tmp_path / 'next')[0] == outcome(finished)[0]
  with pytest.raises(UsageError, match=r'is float32\[4\], and they need float32\[5\]'):
    acmelike.train(
      commands.TINY, [start, 'MLPTorso.hidden_sizes=(5,)'], run_dir=tmp_path / 'x'
    )


def test_a_warm_start_may_put_one_array_in_two_places(finished, tmp_path, monkeypatch):
  def with_params(self, state, params):
    target = next(x for x in jax.tree.leaves(params) if x.shape == (4,))
    return state | {'policy': params, 'target': target}

  init, step = Drift.init, Drift.step
  monkeypatch.setattr(Drift, 'with_params', with_params, raising=False)
  monkeypatch.setattr(Drift, 'init', lambda *x: init(*x) | {'target': np.zeros(4, 'f')})
  monkeypatch.setattr(Drift, 'step', lambda s, x, *y: (x | step(s, x, *y)[0], {}, None))
  start = f'Experiment.init_from={str(finished)!r}'
  assert (
    acmelike.train(commands.TINY, start, run_dir=tmp_path / 'next')['updates'] == 20
  )


def test_divergence_says_where_and_keeps_the_last_good_checkpoint(cli, tmp_path):
  bindings = ('Drift.nan_after=10', 'Experiment.checkpoint_seconds=0')
  status, out, err = cli(*commands.flags(*bindings, run_dir=tmp_path))
  assert (status, out) == (1, '')
  assert 'diverged by iteration 11 (step 352' in err
  assert 'learner/push' in err
  assert commands.rows(tmp_path)[-1]['steps'] == 320
  assert not (tmp_path / 'summary.json').exists()
  with np.load(tmp_path / 'policy.npz') as policy:
    assert all(np.isfinite(array).all() for array in policy.values())
  status, _, err = cli('train', f'--run_dir={tmp_path}')
  assert (status, 'Resuming' in err, 'iteration 11' in err) == (1, True, True)


def test_episodes_that_never_end_are_cut_with_a_warning(tmp_path):
  bindings = ['ENV=@Treadmill', 'Evaluator.max_episode_steps=100']
  with pytest.warns(UserWarning, match='Evaluation cut episodes'):
    summary = acmelike.train(commands.TINY, bindings, run_dir=tmp_path)
  assert summary['eval/return'] == 100
  assert not any('train/return' in row for row in commands.rows(tmp_path))


@pytest.mark.slow
@pytest.mark.filterwarnings('ignore:os.fork')  # The reader's.
@pytest.mark.parametrize(
  ('acting', 'environment'),
  [('training', 'PointGather'), ('evaluation', 'gymnasium:CartPole-v1')],
)
def test_videos_show_an_episode_and_leave_training_alone(
  cli, tmp_path, acting, environment
):
  ffmpeg = pytest.importorskip('imageio_ffmpeg')
  bindings = [f'ENV={environment!r}', 'STEPS=64', 'Evaluator.episodes=2']
  plain, filmed = tmp_path / 'plain', tmp_path / 'filmed'
  acmelike.train(commands.TINY, bindings, run_dir=plain)
  bindings.append(f'VideoRecorder.acting={acting!r}')
  acmelike.train([commands.TINY, 'gin/with/video.gin'], bindings, run_dir=filmed)
  assert outcome(filmed) == outcome(plain)
  video = json.loads(cli('evaluate', plain, '--video', '--json')[1])['video']
  for path in (filmed / 'videos' / '000000000064.mp4', video):
    _, *frames = ffmpeg.read_frames(str(path))
    assert 7 <= len(frames) < 200
    assert frames[0] != frames[-1]


@pytest.mark.slow
def test_a_terminal_gets_a_bar(tmp_path):
  pty = pytest.importorskip('pty')
  termios = pytest.importorskip('termios')
  reader, writer = pty.openpty()
  termios.tcsetwinsize(writer, (24, 120))
  command = commands.command(*commands.flags(run_dir=tmp_path))
  with open(reader, 'rb', buffering=0) as screen, open(writer, 'wb') as terminal:
    process = subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL)
    shown = b''
    while b'100%' not in shown or not shown.endswith(b'\n'):
      shown += screen.read(4096)
      assert b'Traceback' not in shown
    assert process.wait() == 0
  last = shown.decode().rpartition('100%')[2]
  assert all(word in last for word in ('return', 'cost', 'steps/s', 'left'))


@pytest.mark.parametrize(
  'name', ['dm_control:cartpole-balance', 'envpool:Pendulum-v1', 'gymnax:Catch-bsuite']
)
@pytest.mark.slow
def test_each_back_end_trains_with_only_env_changed(tmp_path, name):
  pytest.importorskip(name.partition(':')[0])
  bindings = [f'ENV={name!r}', 'STEPS=64', 'make_environment.time_limit=5']
  summary = acmelike.train(commands.TINY, bindings, run_dir=tmp_path)
  assert (summary['updates'], summary['eval/length']) == (2, 5)


def test_open_loop_refuses_a_warm_start_that_it_would_ignore():
  with (
    pytest.raises(UsageError, match='no init_from'),
    acmelike.open_loop(commands.TINY, "Experiment.init_from='other'"),
  ):
    pass
