import itertools

from acmelike.tuning.objective import ESTIMATE, RETURN, Objective, Result
from acmelike.tuning.results import compare

LIMITED = Objective([RETURN], limits={'cost_limit': 5})


def ended(objective, last, state='finished', **summary):
  row = {'steps': 10, **{f'eval/{name}': x for name, x in last.items()}}
  return objective.result(row | summary, [{'steps': 5}, row], state)


def assert_in_order(objective, *results):
  for better, worse in itertools.pairwise(results):
    assert objective.rank(better) > objective.rank(worse), (better, worse)


def test_under_a_limit_a_safe_policy_beats_any_return_without_one():
  greedy, policy = {'return': 900, 'cost': 50}, {'return': 3}
  results = [
    ended(LIMITED, {'return': 0, 'cost': 0}, safe_policy=policy),
    ended(LIMITED, greedy, safe_policy={'return': -7}, unconfirmed_policy=policy),
    ended(LIMITED, greedy, 'pruned', safe_policy={'return': -8}),
    ended(LIMITED, greedy, unconfirmed_policy={'return': 800}),
    ended(LIMITED, {'return': 1, 'cost': 6}),
    ended(LIMITED, greedy),
    Result('diverged'),
  ]
  assert_in_order(LIMITED, *results)
  assert [x.value for x in results] == [3, -7, -8, 800, 1, 900, None]


def test_a_limit_that_is_only_reported_against_does_not_rank():
  summary = {'constrained': False, 'cost_limit': 5, 'safe_policy': {'return': 1}}
  result = ended(Objective([RETURN]), {'return': 9, 'cost': 50}, **summary)
  assert (result.value, result.standing) == (9, None)


def test_a_curve_has_no_value_where_any_limit_is_broken():
  objective = Objective([RETURN], limits={'cost_limit': {'a': 1, 'b': 0}}, phase=1)
  rows = [
    {'steps': n, 'phase': phase, RETURN: 7, 'eval/cost/a': a, 'eval/cost/b': b}
    for n, (phase, a, b) in enumerate([(0, 0, 0), (1, 1, 0), (1, 2, 0), (1, 0, 0.1)])
  ]
  assert objective.curve(rows) == [(1, 7), (2, None), (3, None)]
  risky = Objective([RETURN], limits={'cost_limit': 5, 'risk': 0.1})
  row = {'steps': 0, RETURN: 7, 'eval/cost': 1, 'eval/share_over_limit': 0.2}
  assert risky.curve([row]) == [(0, None)]


def test_an_estimate_that_the_logs_do_not_support_ranks_below_those_they_do():
  objective = Objective([ESTIMATE])
  supported = {'policy_value': 1, 'policy_value_low': 0}
  assert_in_order(
    objective,
    ended(objective, supported),
    ended(objective, {'policy_value': 1e6}),
    ended(objective, {'discount': 0.99}),
  )


def test_a_score_is_preferred_and_a_loss_is_minimised():
  objective = Objective(['eval/score', RETURN])
  assert ended(objective, {'score': 0.5, 'return': 9}).value == 0.5
  assert ended(objective, {'return': 9}).value == 9
  least = Objective(['eval/loss'], minimize=True)
  assert_in_order(least, ended(least, {'loss': 1}), ended(least, {'loss': 2}))


def test_of_equal_returns_the_sooner_wins_but_is_not_called_better():
  objective = Objective([RETURN])
  soon, late = (Result('finished', RETURN, 5, curve=[(0, x), (1, 5)]) for x in (5, 0))
  assert_in_order(objective, soon, late)
  assert compare([soon] * 9, [late] * 9, objective)['verdict'] == 'unclear'


def test_on_fresh_seeds_a_run_with_no_result_is_a_loss():
  objective, lost = Objective([RETURN]), Result('diverged')
  good, poor = ([Result('finished', RETURN, x)] * 5 for x in (2, 1))
  assert compare(good, poor, objective)['verdict'] == 'better'
  assert compare([lost] * 5, poor, objective)['verdict'] == 'worse'
  assert compare([*good[:3], lost, lost], poor, objective)['verdict'] == 'unclear'
