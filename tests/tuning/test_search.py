import math

import numpy as np
import pytest

from acmelike.tuning.importance import importances
from acmelike.tuning.search import propose
from acmelike.tuning.spaces import gather

pytest.importorskip('optuna')

SPACE = gather(
  [], texts=['A=log(1e-5, 1)', 'B=real(0, 1)', 'C=int(1, 9)', "D=['x', 'y', 'z']"]
).space


def searched(measure, seed):
  tried = []
  for _ in range(30):
    values = propose(SPACE, tried, seed)
    tried.append((values, (measure(values),)))
  return tried


@pytest.mark.parametrize('seed', range(3))
def test_later_trials_are_better_and_the_setting_that_matters_is_found(seed):
  tried = searched(lambda x: -abs(math.log10(float(x['A'])) + 3), seed)
  distances = [-rank[0] for _, rank in tried]
  assert np.median(distances[15:]) < 0.8  # Of random draws, it is 1.25.
  shares = importances(SPACE, tried)
  assert shares['A'] > 0.4 and sum(shares.values()) - shares['A'] < 0.1


def test_a_choice_can_matter_and_noise_seldom_does():
  rng = np.random.default_rng(0)
  values = [x for x, _ in searched(lambda _: rng.random(), 0)]
  by_choice = [(x, (rng.random() + (x['D'] == "'y'"),)) for x in values]
  shares = importances(SPACE, by_choice)
  assert shares['D'] == max(shares.values()) > 0
  noises = [
    importances(SPACE, [(x, (rng.random(),)) for x in values]) for _ in range(40)
  ]
  assert sum(any(shares.values()) for shares in noises) <= 6
  assert importances(SPACE, by_choice[:9]) == {}
  assert importances(SPACE, [(x, (1,)) for x in values]) == {}


def test_no_settings_are_tried_twice_even_while_they_run():
  space, tried = gather([], texts=['A=int(1, 4)', 'B=[1, 2, 1e3]']).space, []
  tried.append(({'A': '2', 'B': '1000'}, (0,)))  # As the untuned recipe writes it.
  while values := propose(space, tried, 0):
    tried.append((values, (len(tried),) if len(tried) % 3 else None))
  assert len({(x['A'], float(x['B'])) for x, _ in tried}) == len(tried) == 12
