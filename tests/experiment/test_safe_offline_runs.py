"""From a table of logs to a policy within its limit, with no simulator."""

import jax
import numpy as np
import pytest

import acmelike
from acmelike.errors import UsageError
from tests import commands

SMALL = ['MLPTorso.hidden_sizes=(16,)', 'Experiment.loggers=[]']
FIT = ['FittedQEvaluator.updates=600', 'FittedQEvaluator.width=16']
LENGTH = 20


def episode(policy, rng):
  """Action 1 earns the price and costs 1. Action 2 earns a third of it for nothing."""
  cost = None
  for _ in range(LENGTH):
    price = rng.uniform(0.5, 1.5)
    action = policy([price], cost=cost)
    cost = float(action == 1)
    yield price, action, price * [0, 1, 1 / 3][action], cost


def totals(policy):
  rng, found = np.random.default_rng(1), []
  for _ in range(30):
    policy.reset()
    found.append(np.sum(list(episode(policy, rng)), axis=0)[2:])
  return np.mean(found, axis=0)


@pytest.fixture(scope='module')
def logs(tmp_path_factory):
  rng, lines = np.random.default_rng(0), ['episode,obs,action,reward,cost']
  for n in range(200):
    odds = rng.dirichlet([2, 1, 1])
    steps = episode(lambda *_, odds=odds, **__: rng.choice(3, p=odds), rng)
    lines += [','.join(map(str, (n, *step))) for step in steps]
  (path := tmp_path_factory.mktemp('logs') / 'logs.csv').write_text('\n'.join(lines))
  return f'DATASET={str(path)!r}'


@pytest.fixture(scope='module')
def run(logs, tmp_path_factory):
  bindings = [*SMALL, *FIT, logs, 'COST_LIMIT=5', 'STEPS=1500']
  folder = tmp_path_factory.mktemp('safe') / 'run'
  return folder, acmelike.train('gin/safe_iql.gin', bindings, run_dir=folder)


def load(folder, **options):
  with pytest.warns(UserWarning, match='unconfirmed: it has met only logs'):
    return acmelike.load_policy(folder, **options)


def test_one_training_holds_any_limit_and_beats_cloning_the_safe_episodes(
  run, logs, tmp_path, capsys
):
  earned, paid = totals(load(run[0]))
  with pytest.warns(UserWarning, match='unmeasured under its cost limit of 15'):
    more, dearer = totals(acmelike.load_policy(run[0], cost_limit=15))
  assert paid <= 5 < dearer <= 15 and more > earned + 3
  bindings = [*SMALL, logs, 'Dataset.max_cost=5', 'STEPS=500']
  bindings += ['Experiment.value_estimator=None']
  summary = acmelike.train('gin/bc.gin', bindings, run_dir=tmp_path)
  assert 'ignores the costs' not in capsys.readouterr().err
  assert summary['dataset']['training_episodes'] < 140
  assert earned > 1.25 * totals(acmelike.load_policy(tmp_path, sample_actions=True))[0]


def test_the_interval_holds_the_true_cost_and_nothing_is_confirmed(run, cli):
  folder, summary = run
  low, high = (summary[f'eval/policy_episode_cost_{x}'] for x in ('low', 'high'))
  assert low <= totals(load(folder))[1] <= high < low + 4
  low, high = (summary[f'eval/logged_episode_cost_{x}'] for x in ('low', 'high'))
  assert low < LENGTH / 4 < high
  assert summary['safety'] == 'unconfirmed'
  with pytest.raises(UsageError, match='no safe policy'):
    acmelike.load_policy(folder, safe=True)
  status, out, _ = cli('evaluate', folder, '--cost_limit=15')
  assert status == 0 and 'policy episode cost' in out
  assert '15; the policy is unconfirmed, by estimates' in out


def test_it_exports_for_another_limit(run, tmp_path):
  about = acmelike.export(run[0], path := tmp_path / 'policy.jax', cost_limit=0)
  assert (about['cost_limit'], about['safety']) == (0, 'unmeasured')
  call = jax.export.deserialize(bytearray(path.read_bytes())).call
  memory = np.zeros(about['memory_size'], np.uint8)
  assert call(np.float32([1.4]), memory=memory, cost=np.float32(0))[0] != 1


def test_other_recipes_say_that_they_ignore_costs_and_show_them(logs, tmp_path, capsys):
  summary = acmelike.train(
    'gin/iql.gin', [*SMALL, *FIT, logs, 'STEPS=1000'], run_dir=tmp_path
  )
  assert 'ignores the costs in the data. gin/safe_iql.gin' in capsys.readouterr().err
  low, high = (summary[f'eval/policy_episode_cost_{x}'] for x in ('low', 'high'))
  assert 10 < low <= totals(acmelike.load_policy(tmp_path))[1] <= high
  with pytest.raises(UsageError, match='no macro COST_LIMIT'):
    acmelike.load_policy(tmp_path, cost_limit=3)


@pytest.mark.parametrize(
  ('recipe', 'bindings', 'words'),
  [
    ('safe_iql', ['COST_LIMIT=5', 'Layout.cost=[]'], 'has no costs'),
    (
      'safe_iql',
      ['COST_LIMIT=5', "Layout.cost='cost + 1'"],
      'None of the 200 episodes',
    ),
    ('safe_iql', ["COST_LIMIT={'heat': 5}"], 'one cost with no name'),
    (
      'bc',
      ['Dataset.max_cost=5', "Layout.cost='cost + 1'"],
      'least that one cost is 20',
    ),
    ('safe_iql', [], 'Bind COST_LIMIT'),
    ('iql', ['COST_LIMIT=5'], 'gin/safe_iql.gin'),
  ],
)
def test_limits_that_the_logs_cannot_serve_are_refused(
  recipe, bindings, words, logs, tmp_path
):
  with pytest.raises(UsageError, match=words):
    acmelike.train(recipe, [logs, *bindings], run_dir=tmp_path / 'run')


def test_fine_tuning_keeps_to_named_limits_from_its_first_episode(tmp_path):
  """The return is the heat, which the logs' episodes spread from 2 to 18."""
  rng, lines = (
    np.random.default_rng(0),
    ['episode,obs,action,reward,cost_heat,cost_wear'],
  )
  for n in range(100):
    powers = rng.normal(rng.uniform(0, 1), 0.2, 20).clip(0, 1)
    lines += [f'{n},{rng.normal()},{x},{x},{x},2' for x in powers]
  (path := tmp_path / 'logs.csv').write_text('\n'.join(lines))
  bindings = [
    *SMALL,
    f'DATASET={str(path)!r}',
    "ENV='gymnasium:tests.environments.host.plant:Plant-v0'",
    "COST_LIMIT={'heat': 12, 'wear': 80}",
    'OFFLINE_STEPS=1000',
    'STEPS=1600',
  ]
  summary = acmelike.train('safe_iql_finetune', bindings, run_dir=tmp_path / 'run')
  assert (
    summary['train/total_excess_cost/heat'] < 0.02 * summary['train/total_cost/heat']
  )
  assert commands.rows(tmp_path / 'run')[-1]['eval/cost/heat'] <= 12
