import gzip
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import acmelike
from acmelike.config import recipe_files
from acmelike.runs.checkpoints import Checkpoints
from tests import commands


def test_help_imports_no_jax():
  code = (
    'import sys, acmelike.cli\n'
    'try: acmelike.cli.main(["train", "--help"])\n'
    'finally: print("jax" in sys.modules)'
  )
  done = subprocess.run([sys.executable, '-c', code], capture_output=True, text=True)
  assert done.returncode == 0
  assert '--gin_bindings' in done.stdout
  assert done.stdout.endswith('False\n')


def test_list_shows_recipes_environments_and_bindings(cli):
  status, out, _ = cli('list')
  assert status == 0
  for word in ('gin/cpo.gin', 'gin/with/video.gin', 'PointGather', 'gymnasium:'):
    assert word in out
  assert re.search(r'TrustRegion +max_kl=0.01,', out)
  assert 'Phase.learner = @CPOLearner' in cli('list', 'cpo')[1]
  assert (
    'TrustRegion.line_search = @BacktrackingLineSearch()'
    in (cli('list', 'TrustRegion')[1])
  )
  status, _, err = cli('list', 'TrustRegon')
  assert (status, "Did you mean 'TrustRegion'" in err) == (2, True)


def test_evaluate_repeats_the_last_evaluation_unless_told_otherwise(cli, finished):
  def evaluate(*flags):
    status, out, _ = cli('evaluate', finished, '--json', *flags)
    assert status == 0
    return json.loads(out)

  summary = json.loads((finished / 'summary.json').read_text())
  assert evaluate() == {k: v for k, v in summary.items() if k.startswith('eval/')}
  assert evaluate('--seed=1') != evaluate()
  assert evaluate('--episodes=7')['eval/episodes'] == 7
  assert evaluate()['eval/return_std'] > 0
  assert evaluate('--no-sample_actions')['eval/return_std'] == 0
  assert '95% interval' in cli('evaluate', finished)[1]
  assert cli('evaluate', finished, '--episodes=0')[0] == 2


def test_train_makes_a_new_folder_and_keeps_messages_off_stdout(
  cli, tmp_path, monkeypatch
):
  monkeypatch.chdir(tmp_path)
  for _ in range(2):
    status, out, err = cli(*commands.flags())
  assert status == 0
  assert len(list(tmp_path.glob('runs/tiny-*/summary.json'))) == 2
  assert [line.split()[0] for line in out.splitlines()][:4] == [
    'run',
    'steps',
    'all',
    'return',
  ]
  assert '640/640 steps, return' in err
  assert '\r' not in err


@pytest.mark.slow
def test_debug_runs_without_jit_to_the_same_result(cli, tmp_path):
  settings = ('STEPS=8', 'NUM_ENVS=1', 'Evaluator.episodes=1', 'Drift.rate=1.0')
  for name, extra in (('eager', ['--debug']), ('compiled', [])):
    assert cli(*commands.flags(*settings, run_dir=tmp_path / name), *extra)[0] == 0
  eager, compiled = (
    commands.rows(tmp_path / name)[-1] for name in ('eager', 'compiled')
  )
  for name in ('learner/push', 'train/return', 'eval/return'):
    assert eager[name] == pytest.approx(compiled[name])


def test_a_profile_shows_the_loop_and_the_summary_splits_the_time(cli, tmp_path):
  pytest.importorskip('gymnasium')
  flags = commands.flags("ENV='gymnasium:CartPole-v1'", 'STEPS=96', run_dir=tmp_path)
  assert cli(*flags, '--profile')[0] == 0
  (trace,) = tmp_path.glob('profile/**/perfetto_trace.json.gz')
  assert b'learn' in gzip.decompress(trace.read_bytes())
  times = json.loads((tmp_path / 'summary.json').read_text())
  parts = [times[f'{x}_seconds'] for x in ('act', 'learn', 'evaluate', 'save')]
  assert min(parts) > 0
  assert sum(parts[:3]) < times['seconds']


def test_debug_nans_stops_inside_the_part_that_made_one(cli, tmp_path):
  with pytest.raises(FloatingPointError, match='nan'):
    cli(*commands.flags('Drift.nan_after=0', run_dir=tmp_path), '--debug_nans')


# In tests/experiment/ and tests/environments/physics/.
ELSEWHERE = 'lpg|groove|rule|rl2|recurrent|idql|pgd|diffusion|physics|disco'
RECIPES = [
  name
  for name in recipe_files.shipped()
  if name.count('/') == 1 and not re.search(ELSEWHERE, name)
]
OFFLINE = [name for name in RECIPES if re.search('iql|bc|cql', name)]
PRIORITIZED = 'dqn|rainbow|iqn|r2d2|d4pg'
OFF_POLICY = [
  x for x in RECIPES if re.search(rf'{PRIORITIZED}|sac|crossq|td3(?!_bc)', x)
]


def variants_are_slow(recipes):
  """Those that only change another recipe's settings."""
  pattern = 'mujoco|pendulum|velocity|pid|antmaze|adroit|locomotion|minatar|finetune'
  pattern += '|atari|pong|iqn|r2d2|d4pg|crossq'
  return [
    pytest.param(name, marks=[pytest.mark.slow] * bool(re.search(pattern, name)))
    for name in recipes
  ]


@pytest.mark.parametrize('recipe', variants_are_slow(OFF_POLICY))
def test_every_off_policy_recipe_runs_and_its_policy_loads(cli, tmp_path, recipe):
  needs = {'mujoco': 'mujoco', 'minatar': 'gymnax', 'atari': 'envpool'}
  pytest.importorskip(needs.get(recipe[:-4].rpartition('_')[2], 'jax'))
  table = 'PrioritizedTable' if re.search(PRIORITIZED, recipe) else 'UniformTable'
  steps, least = (640, 8) if 'r2d2' in recipe else (320, 100)  # Of sequences.
  small = [f'STEPS={steps}', f'{table}.min_size={least}', f'{table}.max_size=200']
  small += ['Evaluator.episodes=2', 'Evaluator.every=1e6', 'MLPTorso.hidden_sizes=(8,)']
  status, _, err = cli(*commands.flags(*small, files=[recipe], run_dir=tmp_path))
  assert status == 0, err
  assert commands.rows(tmp_path)[-1]['learner/critic_loss'] > 0
  policy = acmelike.load_policy(tmp_path, safe=False)
  policy.spec.actions.validate(
    np.asarray(
      policy(policy.spec.observations.generate_value()), policy.spec.actions.dtype
    )
  )
  if 'minatar' in recipe:
    stored = Checkpoints(tmp_path / 'checkpoints', 1).restore().arrays
    assert stored['loop/table/ring/items/observation'].dtype == np.uint8


@pytest.mark.parametrize('recipe', variants_are_slow(OFFLINE))
def test_every_offline_recipe_runs_with_no_dataset(cli, tmp_path, recipe):
  small = ['STEPS=20', 'Dataset.random_steps=4000', 'MLPTorso.hidden_sizes=(8,)']
  small += ['Evaluator.episodes=2', 'Evaluator.every=1e6', 'Experiment.report_every=10']
  if 'finetune' in recipe:
    small += [
      'NUM_ENVS=4',
      'NStepAdder.period=5',
      'NStepAdder.n=1',
      'Phase.updates_per_step=1',
      'OFFLINE_STEPS=10',
      'UniformTable.min_size=20',
      'UniformTable.max_size=99',
    ]
  status, _, err = cli(*commands.flags(*small, files=[recipe], run_dir=tmp_path))
  assert status == 0, err
  last = commands.rows(tmp_path)[-1]
  assert last['updates'] == (30 if 'finetune' in recipe else 20)
  assert last['learner/penalty' if 'cql' in recipe else 'learner/imitation_loss'] > 0
  assert last['eval/cost'] >= 0 if 'safe' in recipe else last['eval/return'] < 0
  status, _, err = cli('train', f'--run_dir={tmp_path}')
  assert (status, 'already finished' in err) == (0, True), err


@pytest.mark.parametrize(
  'recipe', variants_are_slow(sorted({*RECIPES} - {*OFFLINE, *OFF_POLICY}))
)
def test_every_recipe_runs_and_its_config_is_a_fixed_point(cli, tmp_path, recipe):
  if 'velocity' in recipe or 'mujoco' in recipe:
    pytest.importorskip('mujoco')
  small = ['STEPS=800', 'NUM_ENVS=2', 'SequenceAdder.sequence_length=200']
  small += ['PQNLearner.num_minibatches=8'] * ('pqn' in recipe)
  small += ['Evaluator.episodes=2', 'Evaluator.every=1e6', 'MLPTorso.hidden_sizes=(8,)']
  status, _, err = cli(*commands.flags(*small, files=[recipe], run_dir=tmp_path))
  assert status == 0, err
  last = commands.rows(tmp_path)[-1]
  assert (last['steps'], last['updates']) == (800, 2)
  metric = 'epsilon' if 'pqn' in recipe else 'kl'
  metric = 'entropy' if re.search('a2c|impala', recipe) else metric
  assert last[f'learner/{metric}'] >= 0
  assert last['learner/learning_rate'] > 0
  status, _, err = cli('train', f'--run_dir={tmp_path}')
  assert (status, 'already finished' in err) == (0, True), err
