import dataclasses
import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.cli.wording import describe_evaluation
from acmelike.datasets import Episodes, spaces
from acmelike.errors import Interrupted, UsageError
from acmelike.evaluation import FittedQEvaluator
from acmelike.evaluation.fitted_q.coverage import share_outside_data
from acmelike.evaluation.fitted_q.occupancy import occupancy
from acmelike.runs.configuration import configured
from acmelike.utils import interrupts
from tests import commands

# A corridor of five cells. A step goes the wrong way one time in ten. Leaving at the
# right ends the episode with a prize, and each step to the right has a cost.
_CELLS, _SLIP, _PRIZE, _DISCOUNT = 5, 0.1, 20.0, 0.95
_KEY = jax.random.key(0)


def _truth(right):
  """The value and the cost of cell 0, by dynamic programming."""
  p = right * (1 - _SLIP) + (1 - right) * _SLIP
  moves = p * np.eye(_CELLS, k=1) + (1 - p) * np.eye(_CELLS, k=-1)
  moves[0, 0] = 1 - p
  signals = np.tile([-1, right], (_CELLS, 1)).astype(float)
  signals[-1, 0] += p * _PRIZE
  return np.linalg.solve(np.eye(_CELLS) - _DISCOUNT * moves, signals)[0]


def _corridor(right, episodes, time_limit):
  rng, cells, actions, rewards, lengths = np.random.default_rng(0), [], [], [], []
  for _ in range(episodes):
    path = [0]
    while len(path) <= time_limit and path[-1] < _CELLS:
      actions.append(rng.random() < right)
      path.append(
        max(path[-1] + (1 if actions[-1] != (rng.random() < _SLIP) else -1), 0)
      )
      rewards.append(_PRIZE * (path[-1] == _CELLS) - 1)
    cells += path
    lengths.append(len(path) - 1)
  cells = np.array(cells)
  return _data(
    observations={'cell': np.eye(_CELLS + 1, dtype=np.float32)[cells], 'id': (cells,)},
    actions=np.int32(actions),
    rewards=np.array(rewards),
    costs=np.float64(actions),
    lengths=np.array(lengths),
    terminated=np.array(rewards)[np.cumsum(lengths) - 1] > 0,
  )


def _plant(steps=3000):
  """One long episode. The state is the last action, and the reward is 10 more."""
  actions = np.random.default_rng(0).uniform(-1, 1, (steps, 1)).astype(np.float32)
  states = np.concatenate([np.zeros((1, 1), np.float32), actions])
  return _data(
    observations=states,
    actions=actions,
    rewards=10.0 + np.float64(states[:-1, 0]),
    lengths=np.array([steps]),
    terminated=np.array([False]),
  )


def _data(**fields):
  known = np.ones(len(fields['lengths']), bool)
  episodes = Episodes(**fields, has_final_observation=known)
  spec, _ = spaces.infer_spec(episodes, None)
  return types.SimpleNamespace(episodes=episodes, spec=spec, preparation=episodes)


@dataclasses.dataclass
class _Actor:
  """Its mode is `params`. With noise it goes right four times in five."""

  memory: tuple = ()

  def initial_memory(self):
    return self.memory

  def draw_noise(self, key, batch_shape):
    return jax.random.uniform(key, batch_shape)

  def select_action(self, params, memory, timestep, noise):
    return params if noise is None else jnp.int32(noise < 0.8), (), memory


def _evaluator(**settings):
  small = {'discount': _DISCOUNT, 'updates': 600, 'ensemble_size': 3, 'width': 16}
  return FittedQEvaluator(**small | settings)


@pytest.mark.filterwarnings('error')
@pytest.mark.usefixtures('optimized')
def test_values_and_costs_match_dynamic_programming():
  data = _corridor(right=0.45, episodes=3000, time_limit=12)
  assert 0.1 < data.episodes.terminated.mean() < 0.5
  found = _evaluator().estimate(data, _Actor(), (), _KEY, sample_actions=True)
  assert _truth(0.8)[0] > 0 > _truth(0.45)[0]
  for who, right in {'policy': 0.8, 'logged': 0.45}.items():
    for what, truth in zip(('value', 'cost'), _truth(right), strict=True):
      name = f'eval/{who}_{what}'
      assert found[name] == pytest.approx(truth, rel=0.1)
      low, high = found[f'{name}_low'], found[f'{name}_high']
      assert low < truth < high < low + abs(truth)


@pytest.mark.filterwarnings('error')
def test_one_long_episode_gives_one_result_whatever_the_agents_bindings():
  def estimate():
    evaluator = _evaluator(updates=250, discount=0.9)
    return evaluator.estimate(_plant(), _Actor(), np.float32([0.8]), _KEY, False)

  found = estimate()
  assert found['eval/start_states'] == 150
  assert found['eval/policy_value'] == pytest.approx(100 + 9 * 0.8, abs=0.7)
  assert found['eval/logged_value_low'] < 100 < found['eval/logged_value_high']
  assert found['eval/logged_value'] == pytest.approx(100, abs=0.7)
  with configured([], ['DatasetTable.batch_size = 1', 'NStepAdder.n = 5']):
    assert estimate() == found


def test_the_interval_holds_the_truth_though_every_fit_falls_short_of_it():
  evaluator = _evaluator(updates=5, discount=0.9)
  found = evaluator.estimate(_plant(), _Actor(), np.float32([0.8]), _KEY, False)
  truth = 100 + 9 * 0.8
  assert found['eval/policy_value'] < truth - 4
  assert found['eval/policy_value_low'] < truth < found['eval/policy_value_high']


def test_a_policy_that_goes_where_the_log_never_went_has_no_interval():
  # The log takes both actions in every cell that it visits, but stops short of the end.
  data = _corridor(right=0.5, episodes=300, time_limit=3)
  with pytest.warns(UserWarning, match='no interval: with a discounted probability'):
    found = _evaluator(updates=5).estimate(data, _Actor(), np.int32(1), _KEY, False)
  assert found['eval/share_outside_data'] == 0
  assert 'eval/policy_value_low' not in found
  words = describe_evaluation(found)
  assert 'cannot support' in words['policy value'] and 'inconclusive' in words


def test_a_cost_that_was_never_logged_has_no_interval():
  data = _corridor(right=0.6, episodes=100, time_limit=20)
  data.episodes.costs[:] = 0
  with pytest.warns(UserWarning, match='cost has no interval'):
    found = _evaluator(updates=5).estimate(data, _Actor(), np.int32(1), _KEY, False)
  assert 'eval/policy_value_high' in found and 'eval/policy_cost_high' not in found


@pytest.mark.parametrize('discount', [0.5, 0.999])
def test_occupancy_of_repeated_points_is_the_tabular_models(discount):
  # 0 leads to 1, and 1 to itself or, one time in four, to 2, which is not logged.
  rng, points = np.random.default_rng(0), np.arange(4000)[:, None] % 2.0
  successors = 1 + points * (np.arange(4000)[:, None] % 8 == 1)
  starts, discounts = np.zeros((2000, 1)), np.full(4000, discount)
  visits, leaving = occupancy(
    points, successors, discounts, starts, np.full(2000, 1 / 2000), rng
  )
  at_one = discount / (1 - 0.75 * discount)
  assert (visits[::2].sum(), visits[1::2].sum()) == pytest.approx((1, at_one), rel=0.05)
  assert leaving == pytest.approx(at_one * discount / 4, rel=0.05)
  assert np.count_nonzero(visits) > 3500


@pytest.mark.parametrize('discrete', [False, True])
def test_leaving_the_data_depends_on_the_state(discrete):
  rng = np.random.default_rng(0)
  states = rng.normal(size=(3000, 2)).astype(np.float32)
  if discrete:
    clone, opposite = states[:, 0] > 0, states[:, 0] < 0
    logged, uniform = clone.astype(int), rng.integers(18, size=3000)
    clone, opposite, extreme = logged, opposite.astype(int), np.full(3000, 17)
  else:
    clone, uniform = np.tanh(2 * states), rng.uniform(-1, 1, (3000, 6))
    logged = clone + 0.1 * rng.normal(size=clone.shape)
    opposite, extreme = -clone, np.sign(rng.normal(size=uniform.shape))
  assert share_outside_data(states, logged, clone) < 0.03
  assert share_outside_data(states, logged, opposite) > 0.6
  assert share_outside_data(states, uniform, extreme) < 0.03


def test_it_warns_of_actions_outside_the_data_and_of_a_fit_that_diverges():
  estimate, data = _evaluator(updates=1, discount=0.9).estimate, _plant()
  with pytest.warns(UserWarning) as caught:
    found = estimate(data, _Actor(), np.float32([np.inf]), _KEY, False)
  assert found == {'eval/discount': 0.9, 'eval/share_outside_data': 1}
  assert 'leave the data: in 100%' in str(caught[0].message)
  assert 'diverged' in str(caught[-1].message)


def test_the_share_outside_the_data_that_warns_is_a_setting():
  evaluator = _evaluator(max_share_outside_data=1)
  with pytest.warns(UserWarning) as caught:
    evaluator.estimate(_plant(), _Actor(), np.float32([np.inf]), _KEY, False)
  assert not any('leave the data' in str(x.message) for x in caught)


def test_what_it_cannot_do(monkeypatch):
  with pytest.raises(UsageError, match='discount must be below 1'):
    FittedQEvaluator(discount=1)
  with pytest.warns(UserWarning, match='without memory'):
    found = _evaluator().estimate(_plant(), _Actor((0,)), (), _KEY, False)
  assert list(found) == ['eval/discount']
  monkeypatch.setattr(interrupts._requested, 'is_set', lambda: True)
  with pytest.raises(Interrupted):
    _evaluator().estimate(_plant(), _Actor(), (), _KEY, False)


def test_a_run_with_no_environment_is_evaluated_on_its_data(cli, tmp_path):
  def save(rewards):
    states, ends = np.linspace(0, 1, 200)[:, None], np.arange(200) % 10 == 9
    columns = {'observations': states, 'actions': np.sin(99 * states)}
    np.savez(path, **columns, rewards=rewards, terminals=ends)

  path, run = tmp_path / 'log.npz', tmp_path / 'run'
  save(np.full(200, 7.0))
  bindings = (
    f"DATASET = '{path}'",
    'STEPS = 2',
    "Dataset.reward_treatment = 'unit_rms'",
    'MLPTorso.hidden_sizes = (4,)',
    'Experiment.loggers = []',
    'Experiment.validator = None',
    'FittedQEvaluator.updates = 2',
    'FittedQEvaluator.width = 4',
  )
  status, out, err = cli(*commands.flags(*bindings, files=['gin/bc.gin'], run_dir=run))
  assert (status, err.count('by fitted Q evaluation')) == (0, 1)
  assert 'policy value' in out
  assert 'discounted by 0.99' in out
  last = {k: v for k, v in commands.rows(run)[-1].items() if k.startswith('eval/')}
  assert last['eval/logged_value'] == pytest.approx(7 * sum(0.99 ** np.arange(10)))
  assert json.loads(cli('evaluate', run, '--json')[1]) == last

  for flag in ('--video', '--episodes=3'):
    status, _, err = cli('evaluate', run, flag)
    assert (status, 'has no environment' in err) == (2, True)
  save(np.full(200, 8.0))
  status, _, err = cli('evaluate', run)
  assert (status, 'has changed' in err) == (2, True)
