"""Return against cost, for runs that differ in their limits."""

import csv
import json

import pytest

from acmelike.reporting import tables
from acmelike.reporting.reports import report
from tests.reporting.folders import constrained, write_diverged, write_run, write_seeds


def hand_over(path, safe=None, unconfirmed=None):
  records = {'safe_policy': safe, 'unconfirmed_policy': unconfirmed}
  (path / 'policies.json').write_text(json.dumps({'format_version': 2, **records}))


def write_limits(folder, learner='CPOLearner', limits=(10, 2), settings=None):
  """The last policy costs twice its limit, and the one that is kept 80% of it."""
  for limit in limits:
    for seed in range(2):
      path = folder / f'{learner}-{limit}-{seed}'
      own = constrained(learner, limit) | (settings or {})
      write_run(path, 999, seed, own, cost=2 * limit)
      kept = {'return': 10 * limit + seed, 'cost': 0.8 * limit, 'cost_bound': limit}
      hand_over(path, kept)


def figures_of(frontier, cost='eval/cost'):
  return [
    (x['limit_in_words'], x['return']['value'], x['costs'][cost]['mean']['value'])
    for x in frontier['points']
  ]


def test_each_recipe_has_a_line_through_the_policies_that_it_hands_over(
  tmp_path, undrawn
):
  write_limits(tmp_path)
  write_limits(tmp_path, 'LagrangianLearner', (5, 10))
  write_seeds(tmp_path / 'free', [300, 302], cost=40)
  result = undrawn()
  assert {x['recipe']: figures_of(x) for x in result['cost_frontiers']} == {
    'CPOLearner': [('2', 20.5, 1.6), ('10', 100.5, 8)],
    'LagrangianLearner': [('5', 50.5, 4), ('10', 100.5, 8)],
    'PPOLearner': [('none', 301, 40)],
  }
  with open(tmp_path / 'report' / 'cost_frontier.csv') as file:
    first = next(csv.DictReader(file))
  wanted = {
    'cost_limit': '2.0',
    'cost': '1.6',
    'return': '20.5',
    'seeds_confirmed': '2',
  }
  assert first.items() >= wanted.items()
  assert 'CartPole: return against cost' in tables.in_words(result)
  assert not undrawn(at=500)['cost_frontiers']


def test_other_settings_make_other_recipes_and_one_limit_makes_no_frontier(
  tmp_path, undrawn
):
  write_limits(tmp_path / 'a', limits=[2])
  write_limits(tmp_path / 'b', limits=[5], settings={'Optimizer.learning_rate': 0.1})
  assert not undrawn()['cost_frontiers']
  assert not (tmp_path / 'report' / 'cost_frontier.csv').exists()
  write_limits(tmp_path / 'a', limits=[5])
  found = {x['recipe']: len(x['points']) for x in undrawn()['cost_frontiers']}
  assert found == {'Optimizer.learning_rate=0.001': 2, 'Optimizer.learning_rate=0.1': 1}


def test_no_seed_is_left_out_and_those_without_a_policy_are_over(tmp_path, undrawn):
  write_limits(tmp_path, limits=[10])
  settings = constrained('CPOLearner', 2)
  paths = [write_run(tmp_path / f'{i}', 50, i, settings, cost=1.5) for i in range(3)]
  hand_over(paths[0], unconfirmed={'return': 7, 'cost': 1.9})
  hand_over(paths[1])  # Its test failed.
  hand_over(paths[2], {'return': 'high', 'cost': 1})
  write_diverged(tmp_path / 'diverged', 50, 3, settings, cost=1)
  result = undrawn()
  point = result['cost_frontiers'][0]['points'][0]
  assert [(x['safety'], x['eval/return'], x['eval/cost']) for x in point['runs']] == [
    ('unconfirmed', 7, 1.9),
    ('over the limit', 50, 1.5),
    ('unconfirmed', 50, 1.5),
    ('over the limit', 0, 20),
  ]
  assert point['over_limit'] and point['seeds_over_limit'] == 2
  assert any('record of policies is damaged' in x for x in result['warnings'])


def test_named_costs_under_a_risk_and_a_limit_that_a_builder_holds(tmp_path):
  for heat, share in (5, 0.2), (20, 0.01):
    settings = {
      'Phase.builder': '@RiskBuilder()',
      'RiskBuilder.cost_limit': {'heat': heat, 'wear': 1},
      'RiskBuilder.risk': 0.05,
    }
    last = {'eval/cost/heat': 3, 'eval/share_over_limit/heat': share}
    last |= {'eval/cost/wear': 0.5, 'eval/share_over_limit/wear': 0.0}
    write_run(tmp_path / f'{heat}', heat, 0, settings, extra=last)
  result = report(tmp_path)
  [frontier] = result['cost_frontiers']
  assert figures_of(frontier, 'eval/share_over_limit/heat') == [
    ('heat 5, wear 1, risk 0.05', 5, 0.2),
    ('heat 20, wear 1, risk 0.05', 20, 0.01),
  ]
  assert [point['over_limit'] for point in frontier['points']] == [True, False]
  limits = [cost['limit'] for cost in frontier['points'][0]['costs'].values()]
  assert limits == [None, None, 0.05, 0.05]
  assert (tmp_path / 'report' / 'cost_frontier.png').exists()
  assert 'alt="cost frontier"' in (tmp_path / 'report' / 'report.html').read_text()


@pytest.mark.parametrize(('limits', 'sizes'), [((5,), [2]), ((2, 5, 9), [3, 3])])
def test_a_line_goes_along_the_risk_only_if_the_limit_stays(
  tmp_path, undrawn, limits, sizes
):
  for limit in limits:
    for risk in (0.2, 0.05):
      settings = constrained('CPOLearner', limit) | {'RiskBuilder.risk': risk}
      extra = {'eval/share_over_limit': 0.1}
      write_run(tmp_path / f'{limit}-{risk}', 1, 0, settings, cost=1, extra=extra)
  assert [len(x['points']) for x in undrawn()['cost_frontiers']] == sizes


def test_runs_on_logs_alone_have_their_estimates(tmp_path, undrawn):
  for limit in (2, 10):
    path = write_run(
      tmp_path / f'{limit}', 1, 0, constrained('Safe', limit), offline=True
    )
    estimates = {'eval/policy_episode_cost': 4, 'eval/policy_episode_cost_low': 3}
    row = {'steps': 0, 'updates': 1000, 'eval/policy_value': limit, **estimates}
    (path / 'metrics.jsonl').write_text(json.dumps(row))
  [frontier] = undrawn()['cost_frontiers']
  assert figures_of(frontier, 'eval/policy_episode_cost') == [
    ('2', 2, 4),
    ('10', 10, 4),
  ]
  assert [point['seeds_over_limit'] for point in frontier['points']] == [1, 0]
