import numpy as np
import pytest

from acmelike.config.gin_parsing import settings_in
from acmelike.errors import UsageError
from acmelike.tuning import ranges


@pytest.mark.parametrize(
  'text',
  [
    'real(-1, 1)',
    'real(0.99991, 0.99992)',
    'real(1000, 5000)',
    'log(1e-8, 1e3)',
    'near_one(0.9, 0.99999)',
    'int(-3, 4)',
    'log_int(1, 1e6)',
  ],
)
def test_values_are_gin_numbers_in_the_range_and_near_what_was_drawn(text):
  _, values = ranges.parse(f'a/B.c = {text}  # A comment.')
  assert ranges.parse(f'X={values}') == ('X', values)
  ends = sorted(values.coordinate(repr(x)) for x in (values.low, values.high))
  for drawn in [*ends, *np.random.default_rng(0).uniform(*ends, 100)]:
    value = values.value_at(drawn)
    number = settings_in(f'X = {value}')['X']
    assert values.low <= number <= values.high
    assert isinstance(number, int) == values.is_whole
    allowed = 0.5 if values.is_whole else (ends[1] - ends[0]) / 100
    assert values.coordinate(value) == pytest.approx(drawn, abs=allowed)
  assert values.is_whole or any(float(x) % 1 for x in values.probes())


def test_choices_are_any_gin_values():
  given = """[(64, 64), 'a, "b"]', @x/Y(), @z, %M, None, {'k': [1]}, 1e3]"""
  _, choices = ranges.parse(f'X={given}')
  read = [settings_in(f'X = {value}')['X'] for value in choices.values]
  assert read == settings_in(f'X = {given}')['X']
  assert choices.values[2:5] == ('@x/Y()', '@z', '%M')
  assert (choices.coordinate('1000'), choices.coordinate('@y')) == (7, None)


@pytest.mark.parametrize(
  ('text', 'words'),
  [
    ('X', 'A range is a name'),
    ('X=3', 'A range is a name'),
    ('=log(1, 2)', 'A range is a name'),
    ('X=logg(1, 2)', "Did you mean 'log'"),
    ('X=log(0, 1)', 'above 0'),
    ('X=real(2, 1)', 'the lower first'),
    ('X=real(1, 1)', 'the lower first'),
    ('X=real(1)', 'two numbers'),
    ('X=real(0, 1e999)', 'neither beyond'),
    ("X=real('a', True)", 'two numbers'),
    ('X=int(0.5, 2)', 'whole'),
    ('X=near_one(0.9, 1)', 'below 1'),
    ('X=[1]', 'from 2 to 100'),
    ('X=[1, 1.0]', 'all differ'),
    ('X=[1, 2', 'not closed'),
    ('X=[1, 2]\nY=3', 'one range at a time'),
  ],
)
def test_a_bad_range_is_refused(text, words):
  with pytest.raises(UsageError, match=words):
    ranges.parse(text)
