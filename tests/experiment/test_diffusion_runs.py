"""Runs of IDQL, of a trajectory model, and of an agent on that model's data."""

import json
import shutil

import jax
import numpy as np
import pytest

import acmelike
from acmelike import core, datasets
from acmelike.actors import RandomActor
from acmelike.environments import make_environment
from acmelike.errors import DivergenceError, Interrupted, UsageError
from acmelike.evaluation.dynamics import dynamics_error
from acmelike.experiment.runner import Runner
from acmelike.experiment.saved_models import load_model
from acmelike.experiment.settings import configured_experiment
from acmelike.runs import arrays
from acmelike.runs.checkpoints import Checkpoints
from acmelike.runs.configuration import configured
from acmelike.sources.rollout.rollouts import make_rollout
from benchmarks.resume import outcome
from tests import commands

DATA = ['Dataset.random_steps=4000']
AGENT = [*DATA, 'STEPS=12', 'MLPTorso.hidden_sizes=(8,)', 'Evaluator.episodes=2']
AGENT += ['Evaluator.every=1e6', 'Experiment.report_every=3']
IDQL = [*AGENT, 'ResidualNoiseNetwork.width=8', 'ResidualNoiseNetwork.num_blocks=1']
IDQL += [
  'DiffusionActor.num_candidates=3',
  "Evaluator.variants={'n1': {'num_candidates': 1}}",
]
MODEL = ['UNet.width=8', 'UNet.num_levels=1', 'TrajectoryModel.length=6']
GUIDED = [*AGENT, 'HeunSampler.steps=3', 'GuidedSource.num_windows=8']
GUIDED += ['GuidedSource.every=5']
PGD = [*GUIDED, *MODEL, 'MODEL_STEPS=6']


def train(recipe, bindings, folder):
  return acmelike.train(f'gin/{recipe}.gin', bindings, run_dir=folder)


def stored(path):
  return {name: x.tolist() for name, x in arrays.read_arrays(path, 2**26)[0].items()}


@pytest.fixture(scope='module')
def idql(tmp_path_factory):
  train('idql', IDQL, folder := tmp_path_factory.mktemp('idql'))
  return folder


@pytest.fixture(scope='module')
def pgd(tmp_path_factory):
  train('pgd', PGD, folder := tmp_path_factory.mktemp('pgd'))
  return folder


def test_variants_are_logged_side_by_side(idql, cli):
  last = commands.rows(idql)[-1]
  assert last['eval/n1/return'] != last['eval/return']
  again = json.loads(cli('evaluate', idql, '--json')[1])
  assert again == {k: x for k, x in last.items() if k.startswith('eval/')}
  action = acmelike.load_policy(idql)(np.array([1.0, 0, 0]))
  assert action.shape == (1,)
  assert abs(action) <= 2


def test_the_best_validated_model_acts_with_the_latest_critics(idql, tmp_path):
  def acts_with(changed):
    folder = shutil.copytree(idql, tmp_path / changed)
    last = arrays.read_arrays(folder / 'policy.npz', 2**26)[0]
    best = {k: -x if k.startswith(changed) else x for k, x in last.items()}
    arrays.write_policy(folder / 'best_validation_policy.npz', best)
    policy = acmelike.load_policy(folder, best_validation=True)
    return [policy([1.0, 0, 0]).item() for _ in range(9)]

  assert acts_with('nothing') == acts_with('critics') != acts_with('behaviour/weights')


@pytest.mark.slow
def test_evaluations_and_variants_leave_fine_tuning_alone(tmp_path):
  bindings = [*IDQL, 'STEPS=60', 'OFFLINE_STEPS=12', 'UniformTable.min_size=20']
  bindings += ['UniformTable.max_size=99']
  train('idql_finetune', [*bindings, 'Evaluator.variants=None'], tmp_path / 'a')
  train('idql_finetune', [*bindings, 'Evaluator.every=20'], tmp_path / 'b')
  policy = stored(tmp_path / 'a' / 'policy.npz')
  assert policy == stored(tmp_path / 'b' / 'policy.npz')
  last = commands.rows(tmp_path / 'a')[-1]
  assert (last['steps'], last['updates']) == (60, 72)
  assert 'learner/diffusion_loss' not in last


def test_a_model_is_trained_first_and_then_generates(pgd):
  rows = commands.rows(pgd)
  assert [(row['phase'], row['updates']) for row in rows] == [
    *((0, n) for n in (0, 3, 6)),
    *((1, n) for n in (3, 6, 9, 12)),
  ]
  assert rows[2]['validation/diffusion_loss'] < rows[0]['validation/diffusion_loss']
  assert [row['train/generations'] for row in rows[3:]] == [1, 2, 2, 3]
  assert rows[-1]['train/log_likelihood'] < 0 < rows[-1]['eval/dynamics_error']
  assert acmelike.load_policy(pgd)([1.0, 0, 0]).shape == (1,)


def test_a_model_given_is_as_good_as_one_trained_in_the_run(pgd, tmp_path):
  """It also brings its own sizes, and the length of its windows."""
  train('trajectory_diffusion', [*DATA, *MODEL, 'STEPS=6'], tmp_path / 'model')
  assert stored(tmp_path / 'model' / 'model.npz') == stored(pgd / 'model.npz')
  train('pgd', [*GUIDED, f'MODEL={str(tmp_path / "model")!r}'], tmp_path / 'agent')
  assert stored(tmp_path / 'agent' / 'policy.npz') == stored(pgd / 'policy.npz')
  with pytest.raises(UsageError, match='a trajectory model, not a policy'):
    acmelike.load_policy(tmp_path / 'model')
  acmelike.train(gin_bindings='STEPS=9', run_dir=tmp_path / 'model')
  assert stored(tmp_path / 'model' / 'model.npz') != stored(pgd / 'model.npz')
  (tmp_path / 'model' / 'summary.json').unlink()
  with pytest.warns(UserWarning, match='has not finished training'):
    load_model(tmp_path / 'model')

  shutil.rmtree(tmp_path / 'model')
  assert load_model(tmp_path / 'agent').model.length == 6
  assert acmelike.train(run_dir=tmp_path / 'agent')['updates'] == 12


@pytest.mark.parametrize(
  'stop', [(1, 4), *(pytest.param(x, marks=pytest.mark.slow) for x in [(0, 3), (0, 6)])]
)
def test_resume_is_exact_across_phases_and_regenerations(
  pgd, tmp_path, monkeypatch, stop
):
  run_chunk = Runner._run_chunk

  def until_the_stop(runner, _):
    run_chunk(runner, 1)
    if (runner._run_state.phase, runner.counts().iterations) == stop:
      raise Interrupted('Stop.')

  with monkeypatch.context() as patch, pytest.raises(Interrupted):
    patch.setattr(Runner, '_run_chunk', until_the_stop)
    train('pgd', PGD, tmp_path)
  acmelike.train(run_dir=tmp_path)
  assert outcome(tmp_path) == outcome(pgd)


@pytest.mark.slow
@pytest.mark.parametrize('overlay', ['bf16', 'reverb'])
def test_iql_takes_synthetic_data_with_its_rewards_treated_once(
  pgd, tmp_path, overlay, request
):
  if overlay == 'reverb':
    request.getfixturevalue('reverb')
  bindings = [*GUIDED, f'MODEL={str(pgd)!r}', 'mix_with_dataset.dataset_share=0.0625']
  files = ['gin/pgd_iql.gin', f'gin/with/{overlay}.gin']
  summary = acmelike.train(files, bindings, run_dir=tmp_path)
  first, scale = commands.rows(tmp_path)[1], summary['dataset']['reward_scale']
  assert (summary['updates'], scale < 0.2) == (12, True)
  if overlay == 'bf16':
    saved = Checkpoints(tmp_path / 'checkpoints', 1).restore().arrays
    rewards = saved['loop/table/1/items/reward'][0, : saved['loop/table/1/sizes'][0]]
    assert rewards.mean() == pytest.approx(scale * first['train/reward'], rel=1e-4)


def test_collect_writes_synthetic_episodes(pgd, tmp_path, cli):
  status, out, err = cli(
    'collect', pgd, tmp_path / 'made', '--synthetic', '--steps=23', '--json'
  )
  assert status == 0, err
  episodes = datasets.read_episodes(tmp_path / 'made')
  assert episodes.lengths.sum() == json.loads(out)['steps'] == 23
  assert episodes.lengths.max() <= 6
  assert episodes.environment == 'Pendulum'
  assert len(np.unique(episodes.observations, axis=0)) >= 23


def test_generated_nan_ends_the_run_and_its_checkpoint_stays(pgd, tmp_path):
  model = shutil.copytree(pgd, tmp_path / 'model')
  huge = {
    k: 1e25 * x for k, x in arrays.read_arrays(model / 'model.npz', 2**26)[0].items()
  }
  arrays.write_policy(model / 'model.npz', huge)
  with pytest.raises(DivergenceError, match='generated data that is not finite'):
    train('pgd', [*GUIDED, f'MODEL={str(model)!r}'], tmp_path / 'run')
  assert list((tmp_path / 'run' / 'checkpoints').glob('0*'))


@pytest.mark.parametrize(
  ('recipe', 'binding', 'words'),
  [
    ('idql', "ENV='CartPole'", 'needs real-valued actions'),
    ('idql', "DDPM.schedule='linear'", 'does not reach noise'),
    ('idql', "Evaluator.variants={'a': {'candidate': 2}}", 'num_candidates'),
    ('pgd', "ENV='CartPole'", 'needs real-valued actions'),
    ('pgd', 'TrajectoryModel.length=256', 'the longest has 200 steps'),
    ('pgd', "MODEL='{finished}'", 'holds no trajectory model'),
    ('pgd', "MODEL='{pgd}'\nENV='PointCircle'", 'trained on observations [3]'),
    ('pgd', "MODEL='{pgd}'\nPendulum.max_torque=9", 'actions from -2.0 to 2.0'),
  ],
)
def test_bad_input_is_refused_at_once(
  cli, pgd, finished, tmp_path, recipe, binding, words
):
  binding = binding.replace('{pgd}', str(pgd)).replace('{finished}', str(finished))
  files = [f'gin/{recipe}.gin']
  status, _, err = cli(
    *commands.flags(*DATA, binding, files=files, run_dir=tmp_path / 'run')
  )
  assert (status, words in err) == (2, True), err
  assert not (tmp_path / 'run').exists()


@pytest.mark.parametrize('name', ['Pendulum', 'gymnasium:HalfCheetah-v5'])
def test_real_steps_have_no_dynamics_error_and_frozen_ones_have_1(name):
  if ':' in name:
    pytest.importorskip('mujoco')
  environment, key = make_environment(name), jax.random.key(0)
  actor = RandomActor(core.make_environment_spec(environment))
  rollout = make_rollout(environment, actor, 1, explore=True)
  steps = jax.tree.map(
    lambda x: x[:, 0], rollout.unroll(rollout.init(key), (), key, 30)[1]
  )
  rollout.close()
  assert dynamics_error(environment, steps) < 1e-6
  frozen = steps._replace(next_observation=steps.observation)
  assert dynamics_error(environment, frozen) == pytest.approx(1)
  assert dynamics_error(make_environment('PointCircle'), steps) is None


@pytest.mark.slow
@pytest.mark.parametrize('recipe', ['idql', 'trajectory_diffusion', 'pgd'])
def test_the_papers_sizes_have_their_shapes(recipe):
  with configured([f'gin/{recipe}_paper.gin'], DATA):
    runner = Runner(configured_experiment())
    shapes = jax.eval_shape(runner.loops()[0].init, jax.random.key(0))
    runner.close()
  weights = sum(x.size for x in jax.tree.leaves(shapes.learner.weights))
  assert weights == pytest.approx(1.75e6 if recipe == 'idql' else 178e6, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize('recipe', ['idql', 'pgd'])
def test_the_papers_sizes_take_a_step_on_a_small_batch(recipe):
  small = ['DatasetTable.batch_size=2']
  small += ['model/DatasetTable.batch_size=1'] * (recipe == 'pgd')
  with configured([f'gin/{recipe}_paper.gin'], [*DATA, *small]):
    experiment = configured_experiment()
    loop = experiment.phases[0].build(experiment.load_data()).loop
    metrics = loop.report(loop.run(loop.init(jax.random.key(0)), 1))[1]
  assert metrics['learner/diffusion_loss'] > 0
