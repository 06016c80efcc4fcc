"""Whole runs with gin/with/cost_limit.gin."""

import jax
import pytest

import acmelike
from acmelike.errors import UsageError
from tests import commands
from tests.environments.host.plant import Plant

pytestmark = pytest.mark.filterwarnings('ignore:The policy of .* is unconfirmed')

KEY = jax.random.key(0)
OVERLAY = 'gin/with/cost_limit.gin'
PLANT = "ENV='gymnasium:tests.environments.host.plant:Plant-v0'"
SMALL = ['MLPTorso.hidden_sizes=(16,)', 'Experiment.loggers=[]']
TASKS = 'import workloads.small_constrained'


@pytest.fixture(autouse=True)
def _workloads(monkeypatch):
  monkeypatch.syspath_prepend(commands.ROOT / 'benchmarks')


def handed_over(summary):
  return summary['safe_policy'] or summary['unconfirmed_policy']


@pytest.mark.usefixtures('optimized')
def test_sac_holds_named_limits_on_a_host_simulator_and_resumes(cli, tmp_path):
  """The return is the heat. A random policy has 10 of both, and a free one 20."""
  bindings = [*SMALL, PLANT, "COST_LIMIT={'heat': 6, 'wear': 50}", 'STEPS=8000']
  before = Plant.calls
  summary = acmelike.train('gin/sac_lagrangian.gin', bindings, run_dir=tmp_path)
  assert Plant.calls - before == summary['simulator_steps']['total'] <= 1.25 * 8000
  assert 0.7 * 6 < handed_over(summary)['cost']['heat'] <= 6
  assert summary['train/total_excess_cost/wear'] == 0
  assert 0 < summary['train/total_excess_cost/heat'] < summary['train/total_cost/heat']
  status, out, _ = cli('train', f'--run_dir={tmp_path}', '--gin_bindings=STEPS=8200')
  assert status == 0 and "beyond its episodes' limit" in out
  assert 0 <= acmelike.load_policy(tmp_path)([0.0]) <= 1


@pytest.mark.usefixtures('optimized')
def test_ppo_comes_near_the_optimum_of_two_costs(tmp_path):
  limits = "COST_LIMIT={'a': 0.2, 'b': 0.3}"
  bindings = [*SMALL, TASKS, 'ENV=@TwoCostBandit', limits, 'STEPS=2e5']
  found = acmelike.train(['gin/ppo.gin', OVERLAY], bindings, run_dir=tmp_path)
  assert found['safe_policy']['return'] > 0.8 * 0.38


@pytest.mark.usefixtures('optimized')
@pytest.mark.parametrize(
  'measure', ['chance', pytest.param('cvar', marks=pytest.mark.slow)]
)
def test_dqn_tracks_its_spending_under_a_limit_on_risk(measure, tmp_path):
  """A constant rate of gambling earns at most 3.751, and under CVaR less."""
  bindings = [*SMALL, TASKS, 'ENV=@Gamble', 'COST_LIMIT=3', 'RISK=0.1', 'STEPS=6e4']
  bindings += [f'RiskBuilder.measure={measure!r}']
  summary = acmelike.train(['gin/dqn.gin', OVERLAY], bindings, run_dir=tmp_path)
  assert handed_over(summary)['return'] > 1.2 * 3.751
  with pytest.raises(UsageError, match='cost=info'):
    policy = acmelike.load_policy(tmp_path)
    policy([0]), policy([1])


def test_devices_agree_on_the_multiplier(tmp_path):
  bindings = [*SMALL, 'STEPS=1600', 'NUM_ENVS=4', 'PointCircle.horizon=20']
  bindings += [
    'UniformTable.min_size=100',
    'Evaluator.episodes=2',
    'Evaluator.every=1e6',
  ]
  bindings += ['Experiment.safe_policy=None', 'COST_LIMIT=100']
  files = ['gin/sac_lagrangian.gin', 'gin/with/devices.gin']
  acmelike.train(files, bindings, run_dir=tmp_path)
  rows = [x for x in commands.rows(tmp_path) if 'learner/cost_multiplier' in x]
  assert rows[-1]['learner/cost_multiplier'] < rows[0]['learner/cost_multiplier'] / 2


@pytest.mark.parametrize('recipe', ['ppo_recurrent', 'a2c', 'trpo'])
def test_it_fits_other_recipes(recipe):
  bindings = [*SMALL, "ENV='PointCircle'", 'COST_LIMIT=5', 'RISK=0.1']
  with acmelike.open_loop([f'gin/{recipe}.gin', OVERLAY], bindings) as loop:
    metrics = jax.eval_shape(loop.iterate, jax.eval_shape(loop.init, KEY)).metrics
  assert {'learner/price', 'train/share_over_limit'} < set(metrics.names)


@pytest.mark.parametrize(
  ('files', 'bindings', 'words'),
  [
    (['gin/ppo.gin', OVERLAY], ['COST_LIMIT=5'], 'needs an environment with costs'),
    (['gin/ppo.gin', OVERLAY], [], 'COST_LIMIT is never set'),
    (['gin/cpo.gin', OVERLAY], [], 'holds a cost limit by itself'),
    (
      ['gin/iql.gin', OVERLAY],
      ['COST_LIMIT=5', "ENV='PointCircle'", 'Dataset.random_steps=200'],
      'gin/safe_iql.gin',
    ),
    (['gin/sac.gin'], ['COST_LIMIT=5'], 'These have one: .*gin/with/cost_limit.gin'),
  ],
)
def test_what_makes_no_sense_is_refused(files, bindings, words, tmp_path):
  with pytest.raises(UsageError, match=words):
    acmelike.train(files, bindings, run_dir=tmp_path / 'run')
