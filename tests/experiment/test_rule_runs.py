"""Runs that learn an update rule, and runs that use one."""

import json
import shutil

import jax
import numpy as np
import pytest

import acmelike
from acmelike.config import recipe_files
from acmelike.errors import Interrupted, UsageError
from acmelike.evaluation.lifetimes import LifetimeEvaluation
from acmelike.experiment import load_rule
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured
from benchmarks.resume import outcome
from benchmarks.workloads.judging import judging
from tests import commands

# The papers' recipes at a small batch. Their rule stays as it is.
SMALL = [
  'STEPS=8',
  "make_environment.kwargs={'horizons': (20, 30)}",
  'NUM_ENVS=2',
  'LifetimeEvaluator.levels=3',
  'LifetimeEvaluator.every=4',
]
RUNS = {
  'gin/groove_paper.gin': [
    *SMALL,
    'LIFETIME=10',
    'MetaGradientSource.num_agents=2',
    'ReplaySampler.size=6',
  ],
  'gin/ta_lpg_paper.gin': [
    *SMALL,
    'LIFETIME=(2, 5)',
    'EvolutionSource.num_pairs=3',
    'LifetimeEvaluator.baseline=None',
  ],
}


@pytest.fixture(
  scope='module',
  params=[
    'gin/groove_paper.gin',
    pytest.param('gin/ta_lpg_paper.gin', marks=pytest.mark.slow),
  ],
)
def learned(request, tmp_path_factory):
  folder = tmp_path_factory.mktemp('learned')
  acmelike.train(request.param, RUNS[request.param], run_dir=folder)
  return request.param, folder


@pytest.mark.slow
def test_a_rules_run_resumes_exactly_and_keeps_its_last_rule(
  learned, tmp_path, monkeypatch, cli
):
  (recipe, folder), run_chunk = learned, Runner._run_chunk

  def stop(runner, at_most):
    if runner.counts().updates in stops:
      stops.remove(runner.counts().updates)
      raise Interrupted
    run_chunk(runner, at_most)

  stops = [3]
  monkeypatch.setattr(Runner, '_run_chunk', stop)
  with pytest.raises(Interrupted, match='Stopped at update 3,'):
    acmelike.train(recipe, RUNS[recipe], run_dir=tmp_path)
  early = load_rule(tmp_path)
  status, out, _ = cli('train', f'--run_dir={tmp_path}')
  assert status == 0 and '3 held out' in out
  assert outcome(tmp_path) == outcome(folder)

  rule, rows = load_rule(folder), commands.rows(folder)
  assert (rule.network.hidden_size, rule.network.time_aware) == (256, 'ta_' in recipe)
  assert (rule.weights['gru']['w_h'] != early.weights['gru']['w_h']).any()
  assert [row['updates'] for row in rows if 'eval/score' in row] == [0, 4, 8]
  assert acmelike.evaluate(folder).items() <= rows[-1].items()
  assert rows[-1]['eval/score'] != rows[0]['eval/score']
  with pytest.raises(UsageError, match='update rule, not a policy'):
    acmelike.load_policy(folder)
  assert cli('evaluate', folder, '--video')[0] == 2

  if 'groove' in recipe:
    assert rows[-1]['steps'] == 8 * 2 * 6 * 2 * 20
    with np.load(folder / 'artifacts' / 'levels.npz') as levels:
      assert (
        levels['format_version'] == 2 and (np.diff(levels['level_score']) <= 0).all()
      )
      assert len(levels['level/walls']) == len(levels['level_score']) >= 3
    assert (folder / 'artifacts' / 'levels.png').stat().st_size > 5000
  else:
    assert 2 < rows[-1]['steps'] / (8 * 6 * 2 * 20) < 5


@pytest.mark.slow
def test_a_taught_rule_goes_on_to_meta_train_and_resumes_in_either_phase(tmp_path):
  small = ["ENV='chain:short'", 'STEPS=4', 'TEACHING_STEPS=3000', 'NUM_ENVS=8']
  small += ['MetaGradientSource.num_agents=2', 'LifetimeEvaluator.baseline=None']
  whole, parts = tmp_path / 'whole', tmp_path / 'parts'
  summary = acmelike.train('gin/lpg_taught.gin', small, run_dir=whole)
  assert summary['updates'] == 4 and summary['eval/score'] > 0.8
  taught = next(row for row in commands.rows(whole) if 'eval/score' in row)
  assert taught['updates'] == 0 and taught['eval/score'] > 0.8

  def in_teaching(report):
    if 'learner/advantage_error' in report.row:
      report.stop('to be resumed')

  def after_teaching(report):
    if 'eval/score' in report.row:
      report.stop('to be resumed')

  first = acmelike.train(
    'gin/lpg_taught.gin', small, run_dir=parts, callbacks=in_teaching
  )
  second = acmelike.train(run_dir=parts, callbacks=after_teaching)
  assert (first['updates'], second['updates']) == (30, 0)
  acmelike.train(run_dir=parts)
  assert outcome(parts) == outcome(whole)


@pytest.mark.slow
def test_from_random_weights_a_rule_discovers_bootstrapping(tmp_path, optimized):
  acmelike.train('gin/lpg.gin', 'Experiment.evaluations=1', run_dir=tmp_path)
  chains = "ENV='chain:short'", "make_environment.kwargs={'lengths': (11, 30)}"

  def score(*more):
    with judging('gin/lpg.gin', [*chains, 'LIFETIME=100', *more], 128) as judge:
      return judge.scores(load_rule(tmp_path)).mean()

  assert score() > 0.8 and score('RuleAgent.prediction_cost=0') < 0.35


def test_the_shipped_rule_learns_cartpole_in_an_odd_unit_of_reward(tmp_path, optimized):
  task = ['import benchmarks.workloads.rescaled', 'ENV=@RescaledCartPole']
  task += ['RescaledCartPole.scale=1e-4', 'Experiment.evaluations=1']
  summary = acmelike.train('gin/learned_rule.gin', task, run_dir=tmp_path)
  assert summary['eval/length'] > 400


def test_a_rule_trains_a_gymnasium_policy_that_outlives_its_run(tmp_path, cli):
  (tmp_path / 'rule').mkdir()
  shipped = commands.ROOT / 'acmelike' / 'runs' / 'shipped_rule.npz'
  shutil.copy(shipped, tmp_path / 'rule' / 'policy.npz')
  settings = [f'RULE={str(tmp_path / "rule")!r}', "ENV='gymnasium:CartPole-v1'"]
  settings += ['STEPS=120', 'NUM_ENVS=2', 'Evaluator.episodes=2', 'Evaluator.every=1e6']
  config = tmp_path / 'rule' / 'config.gin'
  config.write_text('RuleAgent.rule = @mine.Negated()')
  with pytest.raises(UsageError, match='learned a Negated'):
    load_rule(config.parent)
  config.unlink()
  summary = acmelike.train('gin/learned_rule.gin', settings, run_dir=tmp_path / 'run')
  shutil.rmtree(tmp_path / 'rule')
  assert summary['updates'] == 3
  assert acmelike.load_policy(tmp_path / 'run')([0, 0, 0, 0]) in (0, 1)
  status, out, _ = cli('evaluate', tmp_path / 'run', '--json')
  assert status == 0 and json.loads(out)['eval/return'] == summary['eval/return']


def test_the_shipped_rule_and_a2c_learn_unseen_levels_and_an_untrained_rule_does_not():
  with configured(['gin/lpg_taught.gin'], ["ENV='grid:tiny'"]):
    experiment, rule = configured_experiment(), load_rule()
    evaluation = LifetimeEvaluation(
      experiment.evaluator, experiment.phase.build().loop.source.lifetimes, 0
    )
    trained = evaluation.run(rule.weights).values
    # One random rule's standardised targets may rise with the reward by chance.
    drawn = map(jax.jit(rule.network.init), jax.random.split(jax.random.key(0), 8))
    untrained = [evaluation.run(x).values['eval/score'] for x in drawn]
  assert min(trained['eval/score'], trained['eval/baseline_score']) > 0.6
  assert np.mean(untrained) < 0.2


def test_an_ordinary_run_on_one_level_is_scored_from_uniform_to_best(tmp_path):
  settings = ["ENV='chain:short'", 'STEPS=32000', 'Evaluator.every=1e6']
  last = acmelike.train(
    ['gin/a2c.gin', 'gin/with/tables.gin'], settings, run_dir=tmp_path
  )
  assert last['eval/score'] == last['eval/return'] > 0.9  # They run from 0 to 1 here.


@pytest.mark.parametrize(
  'recipe',
  [name for name in recipe_files.shipped() if 'lpg' in name or 'groove' in name],
)
def test_every_recipe_fits_together_at_its_own_size(recipe):
  with configured([recipe]):
    phase = configured_experiment().phase.build()
    state = jax.eval_shape(phase.loop.init, jax.random.key(0))
  population = len(jax.tree.leaves(state.table.items)[0])
  assert population == 512 if 'paper' in recipe else population <= 32
  assert (phase.unit, phase.per_iteration) == ('update', 1)


@pytest.mark.slow
@pytest.mark.parametrize('recipe', ['lpg_paper', 'lpg_es', 'lpg_es_paper', 'ta_lpg'])
def test_the_other_recipes_run_at_a_small_batch(tmp_path, recipe):
  small = ['STEPS=2', 'NUM_ENVS=2', 'LIFETIME=5', 'LifetimeEvaluator.levels=2']
  small += ['LifetimeEvaluator.baseline=None', 'LifetimeEvaluator.every=9']
  is_gradient = recipe == 'lpg_paper'
  small += [
    'MetaGradientSource.num_agents=2' if is_gradient else 'EvolutionSource.num_pairs=2'
  ]
  summary = acmelike.train(recipe, small, run_dir=tmp_path)
  assert (summary['updates'], summary['eval/levels']) == (2, 2)


@pytest.mark.parametrize(
  ('recipe', 'binding', 'message'),
  [
    ('groove', 'ReplaySampler.size=47', 'too small for 16 agents'),
    ('lpg', 'SequenceAdder.overlap=1', 'no overlap'),
    ('lpg', 'LIFETIME=4', 'shorter than the 5'),
    ('lpg_es', 'LIFETIME=(9, 3)', '(shortest, longest)'),
    (
      'lpg_es',
      "make_environment.kwargs={'sizes': (1, 5)}",
      'more objects than free cells',
    ),
    ('lpg', 'Phase.pretrains=True', 'one of Experiment.earlier_phases'),
    ('lpg_taught', 'teach/UpdateRule.hidden_size=5', 'the networks of the next'),
    ('lpg', "ENV='CartPole'", 'family of levels'),
    ('lpg', "ENV='grid:rand_small'", 'gin/with/mlp.gin'),
    ('lpg', 'Experiment.video=@VideoRecorder()', 'takes no video'),
    ('lpg', 'Experiment.evaluator=@Evaluator()', 'LifetimeEvaluator'),
    ('learned_rule', "ENV='Pendulum'", 'needs discrete actions'),
    ('learned_rule', "RULE='nowhere'", 'holds no run'),
    ('learned_rule', "RULE='{finished}'", 'holds no update rule'),
    (
      'lpg_es',
      'EvolutionSource.sampler=@ReplaySampler()\nReplaySampler.score=@L1ValueLoss()',
      'needs a critic',
    ),
  ],
)
def test_bad_input(cli, tmp_path, finished, recipe, binding, message):
  binding = binding.replace('{finished}', finished.as_posix())
  flags = commands.flags(binding, files=[recipe], run_dir=tmp_path / 'run')
  status, _, err = cli(*flags)
  assert status == 2 and message in err and 'raceback' not in err
  assert not (tmp_path / 'run').exists()
