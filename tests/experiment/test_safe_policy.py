import jax
import numpy as np
import pytest

import acmelike
from acmelike import core, testing
from acmelike.actors import FeedForwardActor
from acmelike.errors import UsageError
from acmelike.experiment import Evaluator, SafePolicySelector, intervals
from acmelike.experiment.evaluation import Player
from tests import fakes, runs

COSTS = {
  'normal': (lambda rng, size: rng.normal(5, 2, size), 5),
  'rare': (lambda rng, size: 100.0 * (rng.random(size) < 0.1), 10),
  'skewed': (lambda rng, size: rng.exponential(5, size), 5),
}


@pytest.mark.parametrize('name', COSTS)
def test_the_bound_errs_no_more_than_it_says_and_is_not_idle(name):
  draw, mean = COSTS[name]
  samples = draw(np.random.default_rng(0), (3000, 64))
  bounds = np.array([intervals.upper_bound(x, error_rate=0.05) for x in samples])
  assert 0.003 < np.mean(bounds < mean) <= 0.05


class Coin:
  """Stands in for a `Player`, with costs of a known mean."""

  episodes = 16

  def __init__(self, mean):
    self._mean, self._rng, self.keys = mean, np.random.default_rng(0), set()

  def play(self, params, key, episodes):
    self.keys.add(str(jax.random.key_data(key)))
    cost = self._rng.exponential(self._mean, episodes)
    return core.EpisodeTotals(cost, cost, cost)


def test_many_tries_rarely_let_an_unsafe_policy_through_and_each_is_on_new_episodes():
  selector, key = SafePolicySelector(confidence=0.9), jax.random.key(0)

  def share_of_runs_that_pass(player):
    def run():
      return any(
        selector.test(player, None, key, 5.0, number) for number in range(1, 31)
      )

    return np.mean([run() for _ in range(100)])

  unsafe = Coin(5.001)
  assert share_of_runs_that_pass(unsafe) <= 0.1
  assert len(unsafe.keys) == 30
  assert share_of_runs_that_pass(Coin(3.0)) > 0.95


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


def test_the_best_policy_under_the_limit_is_kept_beside_the_last(cli, tmp_path):
  bindings = [
    'Phase.learner=@Reckless',
    'Experiment.cost_limit=1.5',
    'Evaluator.every=64',
  ]
  summary = acmelike.train(
    runs.TINY, [*bindings, 'Evaluator.episodes=300'], run_dir=tmp_path
  )
  kept = summary['safe_policy']
  assert summary['eval/cost_low'] > 1.5
  assert summary['eval/share_over_limit'] > 0.9
  safe_steps = [r['steps'] for r in runs.rows(tmp_path) if r.get('eval/cost', 9) < 1.5]
  assert kept['steps'] == max(safe_steps) > 0
  assert kept['cost'] < kept['cost_bound'] <= 1.5
  again = acmelike.evaluate(tmp_path, safe=True, episodes=1000, seed=7)
  assert again['eval/cost'] == pytest.approx(kept['cost'], abs=0.2)
  assert again['eval/return'] == pytest.approx(kept['return'], abs=0.2)
  policies = [acmelike.load_policy(tmp_path, safe=safe) for safe in (True, False)]
  careful, last = (np.mean([policy([0, 0]) for _ in range(200)]) for policy in policies)
  assert careful < 0.5 < last
  assert '95% confidence' in cli('train', f'--run_dir={tmp_path}')[1]


def test_it_is_said_plainly_when_there_is_none(cli, tmp_path):
  _, out, _ = cli(*runs.flags('Experiment.cost_limit=0.01', run_dir=tmp_path))
  assert 'none: no policy of this run was shown to hold the limit' in out
  with pytest.raises(UsageError, match='has no safe policy'):
    acmelike.load_policy(tmp_path, safe=True)


def test_evaluation_does_not_favour_short_episodes():
  """Walks end after 3, 5 and 6 steps with chances 4, 3 and 9 in 16."""
  policy = fakes.make_policy(testing.LineWalk())
  params = core.zeros_like_spec(jax.eval_shape(policy.init, jax.random.key(0)))
  evaluator = Evaluator(episodes=2500, sample_actions=True)
  totals = Player(evaluator, testing.LineWalk(), FeedForwardActor(policy)).play(
    params, jax.random.key(0)
  )
  assert len(totals.length) == 2500
  assert totals.length.mean() == pytest.approx(81 / 16, abs=0.075)
