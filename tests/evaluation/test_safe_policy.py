import functools
import importlib
import json

import gin
import jax
import numpy as np
import pytest
from scipy import stats

import acmelike
from acmelike import core, testing
from acmelike.actors import FeedForwardActor
from acmelike.core.costs import Limits
from acmelike.errors import DivergenceError, UsageError
from acmelike.evaluation import Evaluator, SafePolicySelector, intervals, selection
from acmelike.evaluation.episodes import EpisodeRunner
from acmelike.evaluation.protocols import Size
from acmelike.evaluation.safe_policy import measures
from acmelike.runs.run_state import RunState
from tests import commands, fakes


def test_for_costs_of_0_and_1_the_bounds_are_the_exact_ones():
  assert intervals.upper_bound(np.zeros(64), 0.05, 1) == pytest.approx(0.0457, abs=1e-4)
  assert str(np.round(intervals.interval(np.zeros(16)), 3)) == '[0.    0.206]'
  exact = stats.binomtest(3, 40).proportion_ci()
  assert intervals.interval(1.0 * (np.arange(40) < 3)) == pytest.approx(tuple(exact))


def test_the_bound_is_the_quantile_of_a_dirichlet_mean():
  rng = np.random.default_rng(0)
  samples = rng.exponential(1, 30)
  means = rng.dirichlet(np.ones(31), 200_000) @ np.append(samples, 9)
  for rate in (0.25, 0.05, 0.002):
    found = intervals.upper_bound(samples, rate, ceiling=9)
    assert found == pytest.approx(np.quantile(means, 1 - rate), rel=0.01)


def test_costs_that_never_varied_still_leave_room_for_one_that_does():
  low, high = intervals.interval(np.full(64, 10.0))
  assert low < 10 < high
  assert intervals.interval(np.zeros(16), largest_seen=100)[1] > 20


@pytest.fixture
def certificates(monkeypatch):
  monkeypatch.syspath_prepend(commands.ROOT / 'benchmarks')
  return importlib.import_module('certificates')


@pytest.mark.parametrize(
  'name', ['0.5% of 1', '2% of 1000', '10% of 1', 'Pareto 1.5', 'lognormal 2', 'normal']
)
def test_a_policy_just_over_the_limit_is_rarely_certified(certificates, name):
  assert certificates.share_certified(name, 0.999, 1000, runs=60) <= 0.05


@pytest.mark.parametrize('name', ['10% of 1', 'normal'])
def test_a_policy_well_within_the_limit_is_certified(certificates, name):
  assert certificates.share_certified(name, 2, 100, runs=20) >= 0.95


@acmelike.component
class Reckless(testing.Drift):
  """Takes action 1, which pays and costs, more often with every update."""

  def init(self, key):
    return self._shifted(super().init(key), -4.0)

  def step(self, state, sample, key):
    return self._shifted(state, 0.3), {}, None

  def _shifted(self, state, shift):
    weights = jax.tree.map(lambda w: w, state['policy'].weights)
    weights['output']['b'] = weights['output']['b'].at[1].add(shift)
    return state | {'policy': state['policy']._replace(weights=weights)}


@acmelike.component
class Limited(Reckless):
  cost_limit: float = 1.5


def limited(run_dir, *bindings):
  first = ['Phase.learner=@Limited', 'Evaluator.every=128', 'Evaluator.episodes=100']
  return acmelike.train(commands.TINY, [*first, *bindings], run_dir=run_dir)


def test_a_constrained_run_hands_over_its_safe_policy(cli, tmp_path):
  kept = limited(run := tmp_path / 'run')['safe_policy']
  for safe, name in ((None, 'safe_policy'), (False, 'policy')):
    found = acmelike.evaluate(run, safe=safe)
    assert (found['policy'], found['eval/cost'] <= 1.5) == (name, safe is None)
    policy = acmelike.load_policy(run, safe=safe)
    assert (np.mean([policy([0, 0]) for _ in range(200)]) < 0.5) == (safe is None)
  assert f'cost {kept["cost"]:.4g}' in cli('export', run, tmp_path / 'safe.jax')[1]
  last = json.loads(cli('export', run, tmp_path / 'last.jax', '--no-safe', '--json')[1])
  assert (last['safety'], last['measured']['cost'] > 2) == ('over the limit', True)
  assert acmelike.evaluate(run, sample_actions=False)['safety'] == 'unmeasured'


@pytest.mark.parametrize(
  'binding', ['SafePolicySelector.max_episode_cost=1e6', 'Experiment.safe_policy=None']
)
def test_failing_that_it_hands_over_an_unconfirmed_one(cli, tmp_path, binding):
  summary = limited(tmp_path, binding)
  assert summary['safe_policy'] is None
  assert summary['unconfirmed_policy']['steps'] > 0
  with pytest.warns(UserWarning, match='unconfirmed: it measured a cost of'):
    assert acmelike.evaluate(tmp_path, seed=3)['eval/cost'] <= 1.5
  assert 'unconfirmed, from step' in cli('train', f'--run_dir={tmp_path}')[1]
  with pytest.raises(UsageError, match='has no safe policy'):
    acmelike.load_policy(tmp_path, safe=True)


def test_failing_that_it_refuses_with_the_measured_cost(tmp_path):
  summary = limited(
    tmp_path, 'Limited.cost_limit=0.01', 'make_environment.cost_fn=@toll'
  )
  export = functools.partial(acmelike.export, output=tmp_path / 'policy.jax')
  for use in (acmelike.load_policy, acmelike.evaluate, export):
    with pytest.raises(UsageError, match=f'evaluation cost {summary["eval/cost"]:.4g}'):
      use(tmp_path)
  assert acmelike.evaluate(tmp_path, safe=False)['safety'] == 'over the limit'


@acmelike.component
class Minefield(testing.LineWalk):
  """A third step to the right in a row costs 10,000."""

  def step(self, state, action, key):
    state, timestep = super().step(state, action, key)
    return state, timestep._replace(cost=timestep.cost + 1e4 * (state == 3).all())


def test_a_cost_that_a_test_did_not_allow_for_undoes_its_certificate(tmp_path):
  mined = 'ENV=@Minefield', 'SafePolicySelector.episodes=64'
  assert limited(tmp_path, *mined, 'STEPS=64')['safe_policy']['max_episode_cost'] < 100
  assert limited(tmp_path, *mined)['safe_policy'] is None
  with pytest.raises(UsageError, match='has no safe policy'):
    acmelike.load_policy(tmp_path, safe=True)


@gin.configurable
def toll(observation, action, next_observation, info):
  return 1.0


def test_a_diverged_run_does_not_pass_for_a_trained_one(tmp_path):
  with pytest.raises(DivergenceError):
    acmelike.train(commands.TINY, ['Drift.nan_after=3'], run_dir=tmp_path)
  with pytest.raises(UsageError, match='diverged before it saved a trained policy'):
    acmelike.evaluate(tmp_path)
  with pytest.warns(UserWarning, match='diverged. This policy is from update 0'):
    acmelike.load_policy(tmp_path, safe=False)


def test_the_best_policy_under_the_limit_is_kept_beside_the_last(cli, tmp_path):
  bindings = [
    'Phase.learner=@Reckless',
    'Experiment.cost_limit=1.5',
    'Evaluator.every=64',
  ]
  summary = acmelike.train(
    commands.TINY, [*bindings, 'Evaluator.episodes=300'], run_dir=tmp_path
  )
  kept = summary['safe_policy']
  assert summary['eval/cost_low'] > 1.5
  assert summary['eval/share_over_limit'] > 0.9
  safe_steps = [
    r['steps'] for r in commands.rows(tmp_path) if r.get('eval/cost', 9) < 1.5
  ]
  assert kept['steps'] in safe_steps[-2:]  # The last may be too near to tell.
  assert kept['cost'] < kept['cost_bound'] <= 1.5
  again = acmelike.evaluate(tmp_path, safe=True, episodes=1000, seed=7)
  assert again['eval/cost'] == pytest.approx(kept['cost'], abs=0.2)
  assert again['eval/return'] == pytest.approx(kept['return'], abs=0.2)
  policies = [acmelike.load_policy(tmp_path, safe=safe) for safe in (True, False)]
  careful, last = (np.mean([policy([0, 0]) for _ in range(200)]) for policy in policies)
  assert careful < 0.5 < last
  assert '95% confidence' in cli('train', f'--run_dir={tmp_path}')[1]


def test_it_is_said_plainly_when_there_is_none(cli, tmp_path):
  _, out, _ = cli(*commands.flags('Experiment.cost_limit=0.01', run_dir=tmp_path))
  assert 'none: no policy of this run was measured within the limit' in out
  with pytest.raises(UsageError, match='has no safe policy'):
    acmelike.load_policy(tmp_path, safe=True)


def test_evaluation_does_not_favour_short_episodes():
  """Walks end after 3, 5 and 6 steps with probabilities 4, 3 and 9 in 16."""
  policy = fakes.make_policy(testing.LineWalk())
  params = core.zeros_like_spec(jax.eval_shape(policy.init, jax.random.key(0)))
  evaluator = Evaluator(episodes=2500, sample_actions=True)
  totals = EpisodeRunner(evaluator, testing.LineWalk(), FeedForwardActor(policy)).play(
    params, jax.random.key(0)
  )
  assert len(totals.length) == 2500
  assert totals.length.mean() == pytest.approx(81 / 16, abs=0.075)


def candidate(gain, cost, samples, updates=9):
  found = {'return': gain, 'return_error': 0.1, 'cost': cost, 'cost_error': 0.1}
  return selection.Candidate(
    {}, found | {'sample_actions': samples, 'updates': updates}
  )


@pytest.mark.parametrize(('gain', 'is_first'), [(100.1, False), (101, True)])
def test_an_earlier_policy_must_be_better_by_more_than_luck(gain, is_first):
  both = [candidate(100, 1, True), candidate(gain, 1, True, updates=5)]
  assert (selection.in_order(both, Limits(2), 0)[0] is both[1]) == is_first


def test_a_policy_whose_evaluation_was_over_by_luck_is_still_tested():
  def policy(gain, cost, samples):
    made = candidate(gain, cost, samples)
    return made._replace(found=made.found | {'steps': 9, 'episodes': 100})

  def play(policy, number, size):
    cost = rng.uniform(0, 3.6, size.episodes) * policy.found['sample_actions']
    return core.EpisodeTotals(0 * cost + policy.found['return'], cost, 0 * cost + 1)

  rng, state, limits = np.random.default_rng(0), RunState(), Limits(2)
  both = selection.in_order([policy(100, 2.1, True), policy(0, 0, False)], limits, 0)
  selector = SafePolicySelector()
  selection.conclude(state, both, limits, selector, lambda _: Size(5000), play)
  assert state.safe_policy['return'] == 100


@pytest.mark.parametrize(
  ('gain', 'cost', 'is_first'), [(99, 1, True), (95, 1, False), (120, 3, False)]
)
def test_the_mode_comes_first_if_it_is_safe_and_as_good(gain, cost, is_first):
  both = [candidate(100, 1, True), candidate(gain, cost, False)]
  assert (selection.in_order(both, Limits(2), 0)[0] is both[1]) == is_first


def test_the_certificate_of_a_risk_is_the_exact_binomial_one():
  limits, fresh = (
    Limits({'a': 5, 'b': 5}, 0.05),
    {'a': np.zeros(72), 'b': np.arange(72)},
  )
  found = SafePolicySelector().certificate(
    fresh, {}, limits, number=1, largest_cost=1e9
  )
  exact = [stats.binomtest(k, 72).proportion_ci().high for k in (0, 66)]
  assert list(found['share_over_limit_bound'].values()) == pytest.approx(exact)
  assert limits.broken(found, '_bound') == ['/b']


def test_the_bound_on_cvar_holds_and_is_near():
  """The costliest tenth of a unit exponential has a mean of 1 + ln 10."""
  rng, limits, bounds = np.random.default_rng(0), Limits(9, 0.1, 'cvar'), []
  for _ in range(100):
    seen = core.EpisodeTotals(*rng.exponential(size=(3, 50)))
    found = SafePolicySelector(max_episode_cost=20).certificate(
      rng.exponential(size=4000),
      measures(seen, limits),
      limits,
      number=1,
      largest_cost=0,
    )
    bounds.append(found['cvar_bound'] / (1 + np.log(10)))
  assert np.mean(np.array(bounds) < 1) <= 0.03 and np.median(bounds) < 1.2


def test_few_episodes_go_to_the_best_policy_and_not_to_one_that_cannot_pass():
  """An early episode cost so much that no policy can be confirmed."""

  def policy(gain, cost, updates):
    made = candidate(gain, cost, True, updates)
    return made._replace(found=made.found | {'steps': updates, 'episodes': 16})

  def play(policy, number, size):
    cost = rng.uniform(0, 3.4, size.episodes)
    return core.EpisodeTotals(0 * cost + policy.found['return'], cost, 0 * cost + 1)

  rng, state, limits = np.random.default_rng(0), RunState(largest_cost=900), Limits(2)
  both = selection.in_order([policy(100, 1.95, 9), policy(10, 1.5, 1)], limits, 0)
  selector = SafePolicySelector()
  selection.conclude(state, both, limits, selector, lambda x: Size(int(900 * x)), play)
  assert (state.safe_policy, state.unconfirmed_policy['return']) == (None, 100)
  assert state.unconfirmed_policy['episodes'] == 900
