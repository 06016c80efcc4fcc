import numpy as np

from acmelike.tuning.objective import RETURN, Objective
from acmelike.tuning.pruning import is_hopeless

MOST, LEAST = Objective([RETURN]), Objective([RETURN], minimize=True)


def curve(value, points=11):
  return [(100 * n, value) for n in range(points)]


def test_only_the_worse_half_stops_and_only_midway():
  peers = [curve(x) for x in range(5)]
  stops = [n for n in range(1, 12) if is_hopeless(curve(1, n), peers, MOST)]
  assert stops == [4, 5, 6, 7, 8, 9]
  assert not is_hopeless(curve(2, 5), peers, MOST)
  assert not is_hopeless(curve(-9, 5), peers[:4], MOST)
  assert [is_hopeless(curve(x, 5), peers, LEAST) for x in (1, 3)] == [False, True]
  assert not is_hopeless([(0, 0), (100, 3), (400, 0)], peers, MOST)  # A mere dip.


def test_what_is_earned_over_the_limit_changes_no_decision():
  rng, objective = (
    np.random.default_rng(0),
    Objective([RETURN], limits={'cost_limit': 1}),
  )
  decisions = set()
  for _ in range(100):
    returns, costs = rng.normal(size=(8, 11)), 3 * rng.random((8, 11))

    def decide(returns, costs=costs):
      own, *peers = (
        objective.curve(
          {'steps': n, RETURN: x, 'eval/cost': y}
          for n, (x, y) in enumerate(zip(*run, strict=True))
        )
        for run in zip(returns, costs, strict=True)
      )
      return is_hopeless(own[:5], peers, objective)

    decisions.add(decision := decide(returns))
    assert decide(returns + (costs > 1) * rng.normal(0, 1e3, (8, 11))) == decision
  assert decisions == {True, False}


def test_a_trial_over_the_limit_stops_only_if_most_were_within_it():
  over, within = curve(None), curve(-5)
  assert is_hopeless(over[:5], [within] * 3 + [over] * 2, MOST)
  assert not is_hopeless(over[:5], [within] * 2 + [over] * 3, MOST)
