import pytest

from acmelike.errors import UsageError
from acmelike.tuning import inspection
from acmelike.tuning.spaces import gather
from tests import commands
from tests.tuning.fakes import LEANING


def vet(*texts, defaults=()):
  probes = {name: x.probes() for name, x in gather([], texts=texts).space.items()}
  return inspection.vet([commands.TINY], LEANING, probes, defaults, fit=True)


@pytest.mark.parametrize(
  ('text', 'words'),
  [
    ('Lean.rat=real(0, 1)', "Did you mean 'rate'"),
    ('NUM_ENV=[2, 4]', "Did you mean 'NUM_ENVS'"),
    ('Drift.rate=real(0, 1)', 'no effect'),
    ('NUM_ENVS=int(0, 4)', 'With 0: .*at least 1'),
    ('Lean.count=real(1, 100)', 'whole number'),
    ("MLPTorso.hidden_sizes=[(4,), 'wide']", "With 'wide'"),
  ],
)
def test_a_range_that_cannot_work_is_refused_by_name(text, words):
  with pytest.raises(UsageError, match=f'over {text.partition("=")[0]} .*{words}'):
    vet('Lean.rate=real(0, 1)', text)


def test_a_default_range_that_does_not_fit_is_left_out():
  found = vet('Lean.count=[1, 2]', 'Drift.rate=[0, 1]', defaults=['Drift.rate'])
  assert list(found['left_out']) == ['Drift.rate']


def test_a_range_may_be_for_one_of_several_components():
  found = vet('Phase.learner=[@Lean, @Drift]', 'Lean.count=int(1, 2)')
  assert (found['left_out'], len(found['yardsticks'])) == ({}, 2)


def test_the_untuned_values_are_found_through_macros_and_scopes():
  names = [
    'EnvironmentSource.num_envs',
    'MLPTorso.hidden_sizes',
    'Lean.rate',
    'No.such',
  ]
  bindings = [*LEANING, 'Lean.cost_limit = 2']
  found = inspection.describe([commands.TINY], bindings, names, fit=True)
  assert found['values'] == dict(zip(names, ['4', '(4,)', '-0.5'], strict=False))
  assert (found['metrics'], found['limits']) == (['eval/return'], {'cost_limit': 2})
