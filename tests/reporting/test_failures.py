"""A seed that failed, in whatever way, counts against its group."""

import csv
import json

import pytest

from acmelike.errors import UsageError
from acmelike.reporting import figures
from acmelike.reporting.reports import report
from acmelike.reporting.tables import in_words
from tests.reporting.folders import (
  constrained,
  on,
  write_diverged,
  write_run,
  write_seeds,
)

_SAC = {'Phase.learner': '@SACLearner'}
_STEADY = [60, 61, 62, 63, 64, 65]


def _cell(result, group=0):
  return result['groups'][group]['tasks']['CartPole']


def _sheet(tmp_path, name):
  with open(tmp_path / 'report' / f'{name}.csv', newline='') as file:
    return list(csv.DictReader(file))


@pytest.mark.parametrize(('at', 'values'), [(None, [2, 4, 6]), (500, [2, 4, 4])])
def test_seeds_that_callbacks_stopped_keep_their_last_values(tmp_path, at, values):
  for seed, stop in enumerate([250, 500, 750]):
    path = write_run(tmp_path / str(seed), 8, seed, stop=stop)
    summary = {
      'format_version': 2,
      'steps': stop,
      'updates': stop // 10,
      'stopped': '!',
    }
    (path / 'summary.json').write_text(json.dumps(summary))
  result = report([tmp_path], at=at)
  assert [run['value'] for run in _cell(result)['runs']] == values
  assert _cell(result)['at'] == (at or 750) and 'callbacks stopped' in str(result)


def _without(name):
  return lambda path: (path / name).unlink()


def _before_any_row(path):
  (path / 'metrics.jsonl').write_text('')


@pytest.mark.parametrize(
  ('stop', 'changes', 'cause'),
  [
    (750, [], 'diverged'),
    (0, [], 'diverged'),
    (0, [_before_any_row], 'diverged'),
    (0, [_without('metrics.jsonl')], 'diverged'),
    (750, [lambda path: (path / 'divergence.json').write_text('{"st')], 'diverged'),
    # As a crash leaves a run, and as a divergence left one in format 1.
    (750, [_without('divergence.json')], 'unscored'),
    (0, [_without('divergence.json')], 'unscored'),
    (0, [_without('divergence.json'), _before_any_row], 'unscored'),
  ],
)
def test_three_good_seeds_of_six_do_not_win(undrawn, tmp_path, stop, changes, cause):
  write_seeds(tmp_path / 'ppo', [100, 101, 102])
  for seed in (3, 4, 5):
    path = write_diverged(tmp_path / 'ppo' / str(seed), 200, seed, stop=stop)
    for change in changes:
      change(path)
  write_seeds(tmp_path / 'sac', _STEADY, _SAC)
  result = undrawn()
  cell, [pair] = _cell(result), result['comparisons']
  assert (cell[cause], cell['at'], cell['iqm']['value']) == (3, 1000, (100 + 101) / 4)
  assert pair['probability']['value'] == 0.5
  for estimate in (cell['iqm'], pair['probability']):
    assert (estimate['low'] is None) == (cause == 'unscored')
  assert f'PPOLearner (3 of 6 {cause})' in in_words(result)
  assert _sheet(tmp_path, 'groups')[0][cause] == '3'
  assert _sheet(tmp_path, 'comparisons')[0][f'group_{cause}'] == '3'
  curve = [x for x in _sheet(tmp_path, 'learning_curves') if x['group'] == 'PPOLearner']
  assert float(curve[-1]['value']) == cell['iqm']['value']


def test_a_group_that_always_diverges_is_last_in_every_table_and_figure(
  tmp_path, monkeypatch
):
  for task in ('CartPole', 'Other'):
    for seed in range(2):
      write_diverged(tmp_path / f'{task}{seed}', 500, seed, on(task), cost=1)
    write_seeds(tmp_path / task, [-5, -5], _SAC | on(task), cost=3)
  drawn, make = {}, figures._figures
  monkeypatch.setattr(figures, '_figures', lambda *a: drawn.update(make(*a)) or ())
  result = report(tmp_path)
  assert json.loads(json.dumps(result, allow_nan=False)) == result
  assert (_cell(result)['iqm']['value'], _cell(result)['cost']['value']) == (-5, 3)
  [pair] = result['comparisons']  # Though no score is below the other group's.
  assert (pair['group'], pair['probability']['value']) == ('SACLearner', 1)
  assert _sheet(tmp_path, 'pooled')[0]['diverged'] == '4'
  assert in_words(result).count('PPOLearner (4 of 4 diverged)') == 2
  assert len(drawn) == 4
  for figure in drawn.values():
    texts = figure.findobj(lambda x: hasattr(x, 'get_text'))
    assert any('4 of 4 diverged' in text.get_text() for text in texts)


def test_where_lower_is_better_a_divergence_is_the_highest(undrawn, tmp_path):
  write_run(tmp_path / 'a', extra={'learner/loss': 4})
  write_diverged(tmp_path / 'b', 1, 1, extra={'learner/loss': 1})
  write_run(tmp_path / 'c', settings=_SAC, extra={'learner/loss': 6})
  assert _cell(undrawn(metric='learner/loss'))['mean']['value'] == 5


def test_a_run_is_sound_at_a_point_before_it_diverged(undrawn, tmp_path):
  write_diverged(tmp_path / 'a', 100, 0, stop=500)
  write_run(tmp_path / 'b', 100, 1)
  early, late = undrawn(at=500), undrawn(at=750)
  assert (_cell(early)['diverged'], _cell(early)['mean']['value']) == (0, 50)
  assert any('diverged after' in warning for warning in early['warnings'])
  assert (_cell(late)['diverged'], _cell(late)['mean']['value']) == (1, 75 / 2)


def test_at_treats_runs_that_diverged_later_like_the_others(undrawn, tmp_path):
  write_seeds(tmp_path / 'sac', [50, 51], _SAC)
  for seed in range(2):
    path = write_diverged(tmp_path / f'ppo{seed}', 100, seed, stop=500)
    last_sound_row = {'format_version': 2, 'steps': 500, 'updates': 50}
    (path / 'divergence.json').write_text(json.dumps(last_sound_row))
  for at in (250, 500):
    result = undrawn(at=at)
    assert (_cell(result)['diverged'], _cell(result)['mean']['value']) == (0, at / 10)
    assert all(run['diverged_later'] for run in _cell(result)['runs'])
    assert 'unfinished' not in in_words(result) + ''.join(result['warnings'])
  assert _cell(undrawn(at=501))['diverged'] == 2
  write_diverged(tmp_path / 'early', 100, 0, {'Optimizer.learning_rate': 9}, stop=0)
  with pytest.raises(UsageError, match=r'--at=200 is too early.* at 250 steps'):
    undrawn(at=200)


def test_a_second_try_of_a_seed_does_not_hide_its_divergence(undrawn, tmp_path):
  write_diverged(tmp_path / 'first', 100, 0)
  write_run(tmp_path / 'second', 100, 0)
  assert _cell(undrawn())['diverged'] == 1


def test_a_finished_seed_without_the_metric_counts(undrawn, tmp_path):
  write_run(tmp_path / 'a', extra={'eval/policy_value': 3})
  write_run(tmp_path / 'b', seed=1)
  result = undrawn(metric='eval/policy_value')
  assert _cell(result)['unscored'] == 1
  assert any('cannot support' in warning for warning in result['warnings'])


def test_divergence_is_named_where_there_is_nothing_to_score(undrawn, tmp_path):
  _before_any_row(write_diverged(tmp_path / 'a', 1, 0))
  with pytest.raises(UsageError, match='Every run diverged'):
    undrawn()
  write_run(tmp_path / 'b', settings=on('Other'))
  assert 'on CartPole: 1 of 1 seeds diverged' in undrawn()['warnings'][0]


@pytest.mark.parametrize(
  ('settings', 'safe_cost'),
  [(constrained('PPOLearner'), 4), ({}, 4), (constrained('PPOLearner'), 6)],
)
def test_return_over_the_limit_does_not_win(undrawn, tmp_path, settings, safe_cost):
  write_seeds(tmp_path / 'reckless', [100, 101], settings, cost=50)
  write_seeds(tmp_path / 'safer', [10, 11], constrained('CPOLearner'), cost=safe_cost)
  result = undrawn()
  [pair] = result['comparisons']
  assert (pair['group'], pair['probability']['value']) == ('CPOLearner', 1)
  assert ('PPOLearner (2 of 2 over limit)' in in_words(result)) == bool(settings)
