import numpy as np

from acmelike.evaluation.lifetimes import summarize


def _summary(scores):
  ones = np.ones(len(scores))
  found = {'final': scores, 'uniform': 0 * ones, 'optimal': ones, 'healthy': ones > 0}
  return summarize(found)


def test_the_score_has_an_interval_only_where_the_levels_support_one():
  for scores in (np.array([0.9, 0.91, 0.92]), np.ones(64)):
    assert 'score_low' not in _summary(scores)


def test_the_interval_holds_when_some_levels_are_solved_and_others_not():
  random = np.random.default_rng(0)
  trials = (random.random((200, 16)) < 0.8) + 0.02 * random.normal(size=(200, 16))
  held = [x['score_low'] <= 0.8 <= x['score_high'] for x in map(_summary, trials)]
  assert np.mean(held) >= 0.92
