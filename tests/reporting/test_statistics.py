import numpy as np
import pytest
from scipy import stats

from acmelike.evaluation import bootstrap
from acmelike.reporting import statistics


@pytest.mark.parametrize('count', range(1, 10))
def test_interquartile_mean_is_scipys_trimmed_mean(count):
  scores = np.random.default_rng(count).lognormal(size=(3, count))
  expected = stats.trim_mean(scores, 0.25, axis=-1)
  np.testing.assert_allclose(statistics.interquartile_mean(scores), expected)


_SHAPES = {
  'normal': lambda r, n: r.normal(size=n),
  'skewed': lambda r, n: r.lognormal(size=n),
  'two peaks': lambda r, n: r.normal(size=n) + 10 * (r.random(n) < 0.7),
}


@pytest.mark.parametrize('shape', _SHAPES)
@pytest.mark.parametrize(
  ('statistic', 'seeds', 'tasks'),
  [
    (statistics.interquartile_mean, 5, 1),
    (statistics.interquartile_mean, 5, 2),
    (statistics.mean, 10, 1),
  ],
)
def test_intervals_hold_the_truth_and_are_not_vast(shape, statistic, seeds, tasks):
  random, draw = np.random.default_rng(0), _SHAPES[shape]
  population = draw(random, 100_000)
  samples = draw(random, (250, tasks, seeds))
  found = [statistics.estimate(statistic, list(strata)) for strata in samples]
  lows, highs = np.array([(x['low'], x['high']) for x in found]).T
  truth, count = statistic(population), seeds * tasks
  assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92
  students = 2 * stats.t.ppf(0.975, count - 1) * population.std() / count**0.5
  assert np.mean(highs - lows) < 2 * students


@pytest.mark.parametrize(
  ('statistic', 'strata'),
  [
    (statistics.interquartile_mean, [np.arange(4.0)]),
    (statistics.interquartile_mean, [np.arange(3.0), np.arange(20.0)]),
    (statistics.mean, [np.arange(9.0)]),
    (statistics.mean, [np.zeros(20)]),
  ],
)
def test_seeds_that_are_few_or_all_alike_give_no_interval(statistic, strata):
  found = statistics.estimate(statistic, strata)
  assert found['low'] is found['high'] is None


def test_a_large_sample_gets_nearly_scipys_interval():
  samples = np.random.default_rng(0).normal(size=1000)
  expected = stats.ttest_1samp(samples, 0).confidence_interval()
  assert bootstrap.interval_of_mean(samples) == pytest.approx(tuple(expected), abs=0.01)


def test_the_spread_between_tasks_is_not_uncertainty():
  scores = np.linspace(-0.1, 0.1, 10)
  found = statistics.estimate(statistics.mean, [scores, scores + 10])
  assert 4.9 < found['low'] < 5 < found['high'] < 5.1


@pytest.mark.parametrize('seeds', [2, 3, 5, 10])
def test_the_probabilitys_interval_holds_whatever_the_probability_of_a_win(seeds):
  found = [
    statistics.probability_of_improvement(
      [np.where(np.arange(seeds) < wins, 1, -1)], [np.zeros(seeds)]
    )
    for wins in range(seeds + 1)
  ]
  for probability in np.linspace(0, 1, 101):
    holds = [x['low'] <= probability <= x['high'] for x in found]
    assert stats.binom.pmf(range(seeds + 1), seeds, probability) @ holds >= 0.92
  exact = stats.binomtest(1, seeds).proportion_ci()
  assert (found[1]['low'], found[1]['high']) == pytest.approx(tuple(exact))


def test_probability_of_improvement_is_mann_whitney_averaged_over_tasks():
  random = np.random.default_rng(0)
  ours, theirs = random.integers(0, 9, (2, 14)), random.integers(0, 7, (2, 11))

  def probability(x1, x2, y1, y2, axis=-1):
    wins = [
      stats.mannwhitneyu(x, y, axis=axis, method='asymptotic').statistic
      for x, y in ((x1, y1), (x2, y2))
    ]
    return np.mean(wins, axis=0) / (14 * 11)

  samples = [*ours, *theirs]
  found = statistics.probability_of_improvement(list(ours), list(theirs))
  assert found['value'] == pytest.approx(probability(*samples))


def test_one_seed_gives_no_interval():
  found = statistics.estimate(statistics.mean, [np.ones(1), np.arange(3)])
  assert found == {'value': 1, 'low': None, 'high': None}
