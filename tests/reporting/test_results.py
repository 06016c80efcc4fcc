import pytest

from acmelike.errors import UsageError
from acmelike.reporting.tables import in_words
from tests.reporting.folders import constrained, on, write_run, write_seeds

_SAC = {'Phase.learner': '@SACLearner'}


def _cell(result, group=0):
  return result['groups'][group]['tasks']['CartPole']


def _warned(result, words):
  return any(words in warning for warning in result['warnings'])


def test_scores_by_hand(undrawn, tmp_path):
  write_seeds(tmp_path / 'ppo', [1, 2, 3, 4, 100])
  write_seeds(tmp_path / 'sac', [3, 5, 6, 7, 8], _SAC)
  result = undrawn()
  assert (_cell(result)['iqm']['value'], _cell(result)['mean']['value']) == (3, 22)
  [pair] = result['comparisons']
  assert (pair['group'], pair['against']) == ('SACLearner', 'PPOLearner')
  assert pair['probability']['value'] == pytest.approx(18.5 / 25)
  assert not result['warnings'] and not result['skipped']


def test_how_far_a_sweep_has_got_names_no_winner(undrawn, tmp_path):
  write_seeds(tmp_path / 'ppo', [100, 101])
  write_run(tmp_path / 'ppo' / 'late', 100, seed=2, stop=250)
  write_seeds(tmp_path / 'sac', [50, 51], _SAC)
  result = undrawn()
  assert result['comparisons'][0]['group'] == 'PPOLearner'
  assert _warned(result, '1 of 3 seeds have no score at 1,000 steps')
  (tmp_path / 'ppo' / 'seed-0' / 'summary.json').unlink()
  assert undrawn()['comparisons'] == []
  assert undrawn(at=250)['comparisons'][0]['group'] == 'PPOLearner'


def test_runs_from_before_and_after_an_edit_are_compared_by_folder(undrawn, tmp_path):
  folders = [tmp_path / 'before', tmp_path / 'after']
  write_seeds(folders[0], [1, 2])
  write_seeds(folders[1], [3, 4])
  assert _warned(undrawn(), '--by_folder')
  [pair] = undrawn(folders, output=tmp_path / 'report', by_folder=True)['comparisons']
  assert [pair['against'], pair['group']] == list(map(str, folders))


def test_unfinished_seeds_are_scored_at_one_point(undrawn, tmp_path):
  write_run(tmp_path / 'a', final=8)
  write_run(tmp_path / 'b', final=16, seed=1, stop=500)
  write_run(tmp_path / 'c', seed=2, stop=0)
  write_run(tmp_path / 'd', final=4, settings=_SAC)
  result = undrawn()
  assert (_cell(result)['at'], _cell(result)['iqm']['value']) == (500, (4 + 8 + 0) / 3)
  assert [run['unscored'] for run in _cell(result)['runs']] == [False, False, True]
  for words in ('Too few seeds', '1 of 3 runs unfinished', 'from 500 to 1,000 steps'):
    assert _warned(result, words)
  assert '3 (2 unfinished)' in in_words(result)

  level = undrawn(at=500)
  assert _cell(level, 1)['iqm']['value'] == 2
  assert not _warned(level, 'different budgets')
  assert _cell(undrawn(at=1000))['iqm']['value'] == pytest.approx(8 / 3)
  with pytest.raises(UsageError, match='It has 1,000 steps, not 2,000'):
    undrawn(at=2000)


def test_an_extended_run_is_unfinished_despite_its_summary(undrawn, tmp_path):
  with open(write_run(tmp_path / 'a') / 'metrics.jsonl', 'a') as file:
    file.write('{"steps": 1100, "updates": 110}\n')
  assert not _cell(undrawn())['runs'][0]['finished']


def test_a_later_phase_may_count_afresh(undrawn, tmp_path):
  metrics = write_run(tmp_path / 'a', offline=True) / 'metrics.jsonl'
  earlier = '{"steps": 0, "updates": 9000, "eval/return": -1}\n'
  metrics.write_text(earlier + metrics.read_text())
  assert _cell(undrawn())['at'] == 1000


def test_cost_is_a_plain_mean_and_lower_is_better(undrawn, tmp_path):
  for seed, cost in enumerate([1, 1, 1, 1, 26]):
    write_run(tmp_path / str(seed), 1, seed, constrained('CPOLearner'), cost=cost)
  write_run(tmp_path / 'ppo', settings={'Experiment.cost_limit': 50}, cost=30)
  result = undrawn()
  cell = _cell(result)
  assert (cell['cost']['value'], cell['cost_limit'], cell['seeds_over_limit']) == (
    6,
    5,
    1,
  )
  assert _cell(result, 1)['cost_limit'] == 50
  assert _warned(result, 'over the limit: CPOLearner.')
  assert result['comparisons'][0]['group'] == 'PPOLearner'
  assert undrawn(metric='eval/cost')['comparisons'][0]['group'] == 'CPOLearner'


def test_tasks_are_normalised_before_they_are_pooled(undrawn, tmp_path):
  write_seeds(tmp_path / 'a', [10, 10])
  write_seeds(tmp_path / 'b', [500, 500], on('Big'))
  write_seeds(tmp_path / 'c', [5, 5], _SAC)
  write_seeds(tmp_path / 'd', [1000, 1000], _SAC | on('Big'))
  write_seeds(tmp_path / 'e', [1, 1], {'Phase.learner': '@TD3Learner'} | on('Other'))
  result = undrawn()
  assert result['pooled_tasks'] == {'Big': [0, 1000], 'CartPole': [0, 10]}
  pooled = [g['pooled'] and g['pooled']['value'] for g in result['groups']]
  assert pooled == [0.75, 0.75, None]
  [pair] = result['comparisons']
  assert pair['probability']['value'] == 0.5
  assert _warned(result, 'Not pooled: TD3Learner; Other.')
  assert 'Big, 0 to 1000' in in_words(result)


@pytest.mark.parametrize(('scale', 'pooled'), [(100, 50), (1, 0)])
def test_scores_are_pooled_as_they_are_if_on_one_scale(
  undrawn, tmp_path, scale, pooled
):
  write_run(tmp_path / 'a', extra={'eval/score': 40, 'eval/score_scale': 100})
  extra = {'eval/score': 60, 'eval/score_scale': scale}
  write_run(tmp_path / 'b', settings=on('Other'), extra=extra)
  result = undrawn()
  assert result['metric'] == 'eval/score'
  assert result['groups'][0]['pooled']['value'] == pooled


def test_runs_with_no_environment_are_scored_by_their_estimate(undrawn, tmp_path):
  metrics = write_run(tmp_path / 'a', offline=True) / 'metrics.jsonl'
  metrics.write_text(metrics.read_text().replace('eval/return', 'eval/policy_value'))
  assert undrawn()['metric'] == 'eval/policy_value'


def test_mistakes(undrawn, tmp_path):
  with pytest.raises(UsageError, match='Found no run'):
    undrawn()
  run = write_run(tmp_path / 'sweep')
  for arguments, message in (
    ({'folders': []}, 'Name a folder'),
    ({'folders': tmp_path / 'swep'}, 'There is no folder.*Did you mean'),
    ({'folders': run / 'config.gin'}, 'is a file'),
    ({'metric': 'eval/retrun'}, "Did you mean 'eval/return'"),
    ({'at': -1}, 'must be a positive number'),
    ({'output': run / 'config.gin'}, 'it is a file'),
  ):
    with pytest.raises(UsageError, match=message):
      undrawn(**arguments)
