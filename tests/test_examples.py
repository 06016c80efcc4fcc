"""The examples run as their docstrings say, from any directory."""

import json
import subprocess
import sys

import pytest

from benchmarks.resume import outcome
from tests import commands

EXAMPLES = commands.ROOT / 'examples'


def python(*arguments, cwd):
  done = subprocess.run(
    [sys.executable, *arguments], capture_output=True, text=True, cwd=cwd
  )
  assert done.returncode == 0, done.stderr
  return done.stdout


def train(example, run_dir, *bindings):
  flags = commands.flags(*bindings, files=[EXAMPLES / example], run_dir=run_dir)[1:]
  python(EXAMPLES / 'run.py', *flags, cwd=run_dir.parent)
  return json.loads((run_dir / 'summary.json').read_text())


@pytest.mark.slow
def test_a_new_learner_solves_a_new_environment(tmp_path):
  assert train('own_learner.gin', tmp_path / 'run', 'STEPS=3e4')['eval/return'] == -5
  assert commands.rows(tmp_path / 'run')[1]['train/return'] < -15


@pytest.mark.usefixtures('optimized')
def test_an_off_policy_learner_in_under_60_lines_learns(tmp_path):
  assert len((EXAMPLES / 'c51.py').read_text().splitlines()) < 60
  summary = train('c51.gin', tmp_path / 'run', 'STEPS=4e4', 'Evaluator.episodes=20')
  assert summary['eval/return'] > 100  # Random play gets 22.


@pytest.mark.slow
def test_own_parts_survive_resume_and_load_policy_in_new_processes(tmp_path):
  small = ['NUM_ENVS=2', 'SequenceAdder.sequence_length=200', 'Evaluator.episodes=4']
  small += ['ResidualTorso.width=12', 'Evaluator.every=800']
  train('own_parts.gin', tmp_path / 'run', 'STEPS=800', *small)
  resume = ['-m', 'acmelike', 'train', '--run_dir=run', '--gin_bindings=STEPS=1600']
  python(*resume, cwd=tmp_path)
  python(
    '-m',
    'acmelike',
    'train',
    '--gin_files=run/config.gin',
    '--run_dir=whole',
    cwd=tmp_path,
  )
  parameters, rows = outcome(tmp_path / 'run')
  assert (parameters, rows) == outcome(tmp_path / 'whole')
  assert len(parameters['policy.npz/params/weights/residual_torso/linear/b']) == 12 * 4
  assert all(row['learner/step_fraction'] * 32 % 1 == 0 for row in rows[1:])
  load = 'import acmelike; policy = acmelike.load_policy("run", safe=False)\n'
  load += 'print(policy([0] * 9).shape)'
  assert python('-c', load, cwd=tmp_path) == '(2,)\n'


@pytest.mark.slow
def test_an_own_mujoco_robot_trains(tmp_path):
  pytest.importorskip('mujoco')
  summary = train(
    'own_robot.gin', tmp_path / 'run', 'STEPS=4000', 'NUM_ENVS=2', 'Evaluator.every=1e6'
  )
  assert (summary['updates'], summary['eval/length']) == (5, 100)
  assert summary['train/total_cost'] > 0


@pytest.mark.slow
@pytest.mark.usefixtures('optimized')
def test_plain_python_learns(tmp_path):
  lines = python(EXAMPLES / 'plain_python.py', cwd=tmp_path).splitlines()
  assert float(lines[-1].split()[-1]) > 200
