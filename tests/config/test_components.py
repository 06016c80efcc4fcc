import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

import pytest

from acmelike import component
from acmelike.components import Count, Fraction
from acmelike.errors import UsageError
from acmelike.learners import GAE, AdvantageEstimator


@component
class Widget:
  count: Count = 1
  share: Fraction | None = None
  sizes: Sequence[Count] = ()
  flag: bool = False
  mode: Literal['fast', 'careful'] = 'fast'
  estimator: AdvantageEstimator | None = None
  factory: Callable[[], int] = int


def test_values_are_converted_and_then_frozen():
  widget = Widget(count=1e6, share=1, sizes=[2.0, 3], estimator=GAE())
  assert repr((widget.count, widget.share, widget.sizes)) == '(1000000, 1.0, (2, 3))'
  with pytest.raises(dataclasses.FrozenInstanceError):
    widget.count = 2


@pytest.mark.parametrize(
  ('field', 'value', 'message'),
  [
    ('count', 0, 'a whole number of at least 1, but is 0'),
    ('count', 2.5, 'but is 2.5'),
    ('count', True, 'but is True'),
    ('count', '3', "but is '3'"),
    ('count', 10**400, 'a whole number'),
    ('share', float('nan'), 'from 0 to 1 or None, but is nan'),
    ('sizes', 64, 'a list, each item a whole number'),
    ('sizes', (64, -1), r'but is \(64, -1\)'),
    ('flag', 1, 'True or False'),
    ('mode', 'carefull', "Did you mean 'careful'"),
    ('estimator', GAE, r'write @GAE\(\)'),
    ('estimator', 0.9, 'an instance of AdvantageEstimator'),
    ('factory', Widget(), 'Write @Widget, without parentheses'),
  ],
)
def test_a_bad_value_names_its_binding(field, value, message):
  with pytest.raises(UsageError, match=f'Widget.{field} must be .*{message}'):
    Widget(**{field: value})
