import numpy as np
import pytest
from scipy import stats

from acmelike.reporting import statistics


@pytest.mark.parametrize('count', range(1, 10))
def test_interquartile_mean_is_scipys_trimmed_mean(count):
  scores = np.random.default_rng(count).lognormal(size=(3, count))
  expected = stats.trim_mean(scores, 0.25, axis=-1)
  np.testing.assert_allclose(statistics.interquartile_mean(scores), expected)


def test_interval_is_scipys_with_each_task_resampled_apart():
  random = np.random.default_rng(0)
  strata = [random.normal(0, 1, 12), random.normal(1, 3, 9)]

  def pooled(*samples, axis):
    return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis=axis)

  expected = stats.bootstrap(strata, pooled, method='percentile', random_state=random)
  found = statistics.estimate(statistics.interquartile_mean, strata)
  bounds = found['low'], found['high']
  assert bounds == pytest.approx(tuple(expected.confidence_interval), abs=0.05)
  assert found == statistics.estimate(statistics.interquartile_mean, strata)


def test_the_spread_between_tasks_is_not_uncertainty():
  found = statistics.estimate(statistics.mean, [np.zeros(4), np.full(4, 10.0)])
  assert found == {'value': 5, 'low': 5, 'high': 5}


def test_a_resampled_mean_of_coin_tosses_is_binomial():
  found = statistics.estimate(statistics.mean, [np.arange(20) % 2])
  low, high = stats.binom.interval(0.95, 20, 0.5)
  assert (found['low'], found['high']) == (low / 20, high / 20)


def test_probability_of_improvement_is_mann_whitney_averaged_over_tasks():
  random = np.random.default_rng(0)
  ours, theirs = random.integers(0, 9, (2, 14)), random.integers(0, 7, (2, 11))

  def chance(x1, x2, y1, y2, axis=-1):
    wins = [
      stats.mannwhitneyu(x, y, axis=axis, method='asymptotic').statistic
      for x, y in ((x1, y1), (x2, y2))
    ]
    return np.mean(wins, axis=0) / (14 * 11)

  samples = [*ours, *theirs]
  expected = stats.bootstrap(samples, chance, method='percentile', random_state=random)
  found = statistics.probability_of_improvement(list(ours), list(theirs))
  assert found['value'] == pytest.approx(chance(*samples))
  bounds = found['low'], found['high']
  assert bounds == pytest.approx(tuple(expected.confidence_interval), abs=0.015)


def test_one_seed_gives_no_interval():
  found = statistics.estimate(statistics.mean, [np.ones(1), np.arange(3)])
  assert found == {'value': 1, 'low': None, 'high': None}
