import itertools

import pytest

from acmelike.errors import UsageError
from tests.reporting.folders import constrained, on, write_run

_RATE = 'Optimizer.learning_rate'


def _lagrangian(multiplier):
  return constrained('LagrangianLearner') | {
    'LagrangianLearner.multiplier': f'@{multiplier}()',
    f'{multiplier}.gain': 0.1,
    _RATE: len(multiplier),
  }


@pytest.mark.parametrize(
  ('settings', 'labels'),
  [
    ([{}], ['PPOLearner']),
    (
      [
        constrained('CPOLearner') | {'STEPS': 7e6},
        {'Phase.learner': '@TRPOLearner'},
        _lagrangian('PIDMultiplier'),
        _lagrangian('GradientMultiplier'),
      ],
      [
        'CPOLearner',
        'LagrangianLearner GradientMultiplier',
        'LagrangianLearner PIDMultiplier',
        'TRPOLearner',
      ],
    ),
    (
      [constrained('CPOLearner', limit) for limit in (10, 2)],
      ['COST_LIMIT=2', 'COST_LIMIT=10'],
    ),
    (
      [{'STEPS': s, _RATE: r} for s, r in itertools.product((1e6, 2e6), (1e-5, 0.1))],
      [f'STEPS={s} {_RATE}={r}' for s in ('1e6', '2e6') for r in ('1e-5', '0.1')],
    ),
    (
      [{}, {'Experiment.placement': '@Devices()', 'Devices.count': 2}],
      ['Devices', 'Experiment.placement unset'],
    ),
    (
      [{'Net.name': repr(f'{"a" * 20}{middle}{"z" * 20}')} for middle in 'bc'],
      [f"Net.name='{'a' * 12}...{'z' * 15}' #{n}" for n in (1, 2)],
    ),
  ],
)
def test_labels(undrawn, tmp_path, settings, labels):
  for number, each in enumerate(settings):
    write_run(tmp_path / str(number), settings=each)
  assert [group['label'] for group in undrawn()['groups']] == labels


def test_what_cannot_affect_results_makes_no_group(undrawn, tmp_path):
  write_run(tmp_path / 'a', settings={'Net.sizes': (1e6, 2), 'Evaluator.every': 5})
  others = {
    'Net.sizes': [1000000, 2.0],
    'Evaluator.every': 50,
    'RATE': 1e-3,
    _RATE: '%RATE',
    'online/make_environment.num_workers': 3,
    'Experiment.loggers': '[@WandbLogger()]',
    'WandbLogger.name': "'b'",
  }
  write_run(tmp_path / 'b', seed=1, settings=others)
  [group] = undrawn()['groups']
  assert len(group['tasks']['CartPole']['runs']) == 2


def test_a_group_spans_tasks_with_their_own_parts_and_budgets(undrawn, tmp_path):
  write_run(tmp_path / 'a', settings={'CartPole.gravity': 9.8})
  write_run(tmp_path / 'b', settings=on('Pendulum') | {'Pendulum.dt': 0.1}, budget=500)
  [group] = undrawn()['groups']
  assert list(group['tasks']) == ['CartPole', 'Pendulum']


def test_ignore_merges_groups(undrawn, tmp_path):
  for seed in (0, 1):
    model = {'MODEL': f"'m{seed}'", 'Experiment.model_from': '%MODEL'}
    write_run(tmp_path / str(seed), seed=seed, settings=model)
  assert len(undrawn()['groups']) == 2
  assert len(undrawn(ignore='MODEL')['groups']) == 1
  assert len(undrawn(ignore=['Experiment.model_from'])['groups']) == 1
  with pytest.raises(UsageError, match="Did you mean 'MODEL'"):
    undrawn(ignore='MODLE')


def test_a_dataset_is_known_by_its_content(undrawn, tmp_path):
  data = [
    ('a/d.h5', 'one'),
    (r'C:\moved.h5', 'one'),
    ('b/d.h5', 'two'),
    ('c/e.h5', '3'),
  ]
  data += [(None, 'random'), (None, 'other random')]
  for seed, (path, content) in enumerate(data):
    dataset = {'Experiment.dataset': '@Dataset()', 'Dataset.path': repr(path)}
    write_run(tmp_path / str(seed), 1, seed, dataset, offline=True, fingerprint=content)
  [group] = undrawn()['groups']
  assert {task: len(cell['runs']) for task, cell in group['tasks'].items()} == {
    'CartPole, a/d.h5': 2,
    'CartPole, b/d.h5': 1,
    'CartPole, e.h5': 1,
    'CartPole, random play': 2,
  }
  assert {(c['unit'], c['at']) for c in group['tasks'].values()} == {('updates', 1000)}


def test_the_same_seed_twice_is_one_seed(undrawn, tmp_path):
  write_run(tmp_path / 'a', stop=500)
  longer = write_run(tmp_path / 'b')
  result = undrawn([tmp_path, longer], output=tmp_path / 'out')
  [run] = result['groups'][0]['tasks']['CartPole']['runs']
  assert run['path'] == str(longer)
  [skipped] = result['skipped']
  assert skipped['reason'] == f'It has the settings and the seed of {longer}.'
