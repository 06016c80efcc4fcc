"""Whole runs: named costs, limits on risk, chosen settings and the simulator's bill."""

import csv
import json

import jax
import numpy as np
import pytest

import acmelike
from acmelike.errors import UsageError
from acmelike.experiment import auto
from tests import commands
from tests.environments.host.plant import Plant

pytestmark = pytest.mark.filterwarnings('ignore:The policy of .* is unconfirmed')

PLANT = "ENV='gymnasium:tests.environments.host.plant:Plant-v0'"
SMALL = ['MLPTorso.hidden_sizes=(8,)', 'Experiment.loggers=[]']
NAMED = [*SMALL, PLANT, "COST_LIMIT={'heat': 6, 'wear': 50}", 'STEPS=3e4']


@pytest.fixture(scope='module')
def named(tmp_path_factory):
  run, before = tmp_path_factory.mktemp('named') / 'run', Plant.calls
  bindings = [*NAMED, "make_environment.log_info=['fuel']"]
  summary = acmelike.train('gin/cpo.gin', bindings, run_dir=run)
  return run, bindings, summary, Plant.calls - before


def test_named_costs_are_held_and_reported_everywhere(named, cli, tmp_path):
  run, _, summary, _ = named
  last, kept = (
    commands.rows(run)[-1],
    summary['safe_policy'] or summary['unconfirmed_policy'],
  )
  assert (last['train/cost/wear'], last['eval/cost/wear']) == (40, 40)
  assert (last['train/info/fuel'], last['eval/info/fuel']) == (60, 60)
  assert 5 < kept['cost']['heat'] <= min(6, kept['cost_bound']['heat'])
  assert 40 < kept['cost_bound']['wear'] < 50
  assert 'cost: heat' in cli('evaluate', run)[1]
  about = acmelike.export(run, tmp_path / 'policy.jax')
  assert about['cost_limit'] == {'heat': 6, 'wear': 50}
  assert about['sample_actions'] == kept['sample_actions']
  policy = acmelike.load_policy(run)
  assert 0 <= policy([0.0], cost={'heat': 1, 'wear': 2}) <= 1
  status, out, _ = cli('report', run, f'--output={tmp_path / "report"}')
  assert status == 0 and 'mean cost/heat' in out
  with open(tmp_path / 'report/runs.csv', newline='') as file:
    assert float(next(csv.DictReader(file))['cost/wear']) == 40


def test_named_costs_reach_a_dataset_and_an_offline_run(named, cli, tmp_path):
  collected = acmelike.collect(named[0], data := tmp_path / 'data-v0', episodes=6)
  assert collected['cost']['wear'] == 40
  assert json.loads(cli('inspect', data, '--json')[1])['cost_sum']['wear'] == 240
  bindings = [
    *SMALL,
    PLANT,
    f'DATASET={str(data)!r}',
    'STEPS=4',
    'Evaluator.episodes=2',
  ]
  assert (
    acmelike.train('gin/iql.gin', bindings, run_dir=tmp_path / 'iql')['eval/cost/wear']
    == 40
  )


def test_every_call_of_the_simulator_is_counted_and_few_are_not_training(named):
  _, _, summary, calls = named
  assert calls == summary['simulator_steps']['total'] <= 1.25 * 3e4


@pytest.mark.parametrize('ends', [0.0, 0.002])
def test_that_holds_for_any_recipe_and_for_long_episodes(ends, tmp_path):
  before = Plant.calls
  bindings = [PLANT, 'STEPS=2e4', 'make_environment.time_limit=1440']
  bindings += [f"make_environment.kwargs={{'ends': {ends}}}", *SMALL]
  summary = acmelike.train('gin/ppo.gin', bindings, run_dir=tmp_path)
  assert Plant.calls - before == summary['simulator_steps']['total'] <= 1.25 * 2e4
  assert summary['eval/episodes'] >= 1


def test_chosen_settings_are_recorded_and_stay_when_a_run_goes_on(named):
  run, bindings, *_ = named
  assert '@auto' not in (config := (run / 'config.gin').read_text())
  assert 'NUM_ENVS = 35\n' in config and 'sequence_length = 20\n' in config
  longer = acmelike.train('gin/cpo.gin', [*bindings, 'STEPS=4e4'], run_dir=run)
  assert longer['steps'] == 57 * 700


@pytest.mark.parametrize(
  ('bindings', 'num_envs', 'length', 'discount'),
  [
    ([], 50, 195, 0.99),
    (['PointCircle.horizon=3000'], 17, 3000, 0.999),
    (['NUM_ENVS=4', 'GAE.discount=0.9'], 4, 2665, 0.9),
    (['PointCircle.horizon=1440', 'STEPS=5e4'], 1, 1440, 0.99896),
  ],
)
def test_settings_follow_the_problem_unless_they_are_bound(
  bindings, num_envs, length, discount
):
  with acmelike.open_loop('gin/cpo.gin', [*SMALL, *bindings]) as loop:
    estimator = loop.learner.cost_critic.advantage_estimator
    found = loop.source.num_envs, loop.source.adder.period, estimator.discount
  assert found == (num_envs, length, discount)


def test_the_chosen_environments_divide_into_shards():
  token = auto._problem.set(auto.Problem(shards=8))
  assert auto.num_envs() == 8
  auto._problem.reset(token)


@pytest.mark.parametrize(
  ('bindings', 'words'),
  [
    ([PLANT], "write COST_LIMIT={'heat': …, 'wear': …}"),
    ([PLANT, "COST_LIMIT={'heat': 1}"], 'named costs'),
    ([PLANT, "COST_LIMIT={'heat': 1, 'wear': -1}"], 'COST_LIMIT/wear must be'),
    (["COST_LIMIT={'heat': 1}"], 'one cost with no name'),
    (['RISK=5'], 'write RISK=0.05'),
    (["RiskBuilder.measure='cvar'"], 'bind RISK'),
    (['RISK=0.1', 'CPOLearner.cost_limit=3'], 'bind COST_LIMIT'),
  ],
)
def test_limits_that_do_not_fit_are_refused(bindings, words, tmp_path):
  with pytest.raises(UsageError, match=words):
    acmelike.train('gin/cpo.gin', bindings, run_dir=tmp_path / 'run')


def test_limits_that_cannot_be_met_together_are_named(tmp_path):
  bindings = [*NAMED, 'STEPS=4000', "COST_LIMIT={'heat': 15, 'wear': 30}"]
  summary = acmelike.train('gin/pid_lagrangian.gin', bindings, run_dir=tmp_path)
  assert "never met together: 'wear' stayed over" in summary['unmet_limits']
  with pytest.raises(UsageError, match=r"least of each.*'wear' stayed over"):
    acmelike.load_policy(tmp_path)


def test_a_negative_cost_is_pointed_out(tmp_path):
  bindings = [*NAMED, 'STEPS=400', "make_environment.kwargs={'wear': -2.0}"]
  with pytest.warns(UserWarning, match='a cost was negative'):
    acmelike.train('gin/cpo.gin', bindings, run_dir=tmp_path)


@pytest.mark.usefixtures('optimized')
def test_a_policy_under_a_limit_on_risk_tracks_its_spending(tmp_path, monkeypatch):
  """A constant rate of gambling earns at most 3.751, and the best policy 6.63."""
  monkeypatch.syspath_prepend(commands.ROOT / 'benchmarks')
  bindings = ['import workloads.small_constrained', 'ENV=@Gamble', 'STEPS=4e5']
  bindings += ['COST_LIMIT=3', 'RISK=0.1', 'Experiment.loggers=[]']
  kept = acmelike.train('gin/cpo.gin', bindings, run_dir=(run := tmp_path / 'run'))
  assert kept['safe_policy']['share_over_limit_bound'] <= 0.1
  policy, rng, totals = acmelike.load_policy(run), np.random.default_rng(0), []
  for _ in range(1000):
    policy.reset()
    actions, costs = [], [None]
    for t in range(10):
      actions.append(policy([t], cost=costs[-1]))
      costs.append(actions[-1] * rng.integers(2))
    totals.append((sum(actions), sum(costs[1:]) > 3))
  earned, over = np.mean(totals, axis=0)
  assert earned > 0.85 * 6.63 and over < 0.12
  with pytest.raises(UsageError, match='cost=info'):
    policy([0])

  acmelike.export(run, path := tmp_path / 'policy.jax', sample_actions=False)
  exported = jax.export.deserialize(bytearray(path.read_bytes()))
  steady = acmelike.load_policy(run, sample_actions=False)
  memory, actions = np.zeros(json.loads(exported.fun_name)['memory_size'], np.uint8), []
  for t, cost in enumerate([0, 1, 0, 0, 0, 1, 0, 0, 1, 0]):
    action, memory = exported.call(
      np.float32([t]), memory=memory, cost=np.float32(cost)
    )
    assert action == steady([t], cost=cost)
    actions.append(int(action))
  assert (actions[0], actions[8], actions[9]) == (1, 0, 0)
