import json

import pytest

from tests import surface


def test_nothing_public_breaks_and_whatever_is_new_is_recorded():
  recorded, now = json.loads(surface.RECORD.read_text()), surface.present()
  assert not list(surface.breaks(recorded, now))
  assert now == recorded, 'If this is meant to be public, run python -m tests.surface'


@pytest.mark.parametrize(
  ('now', 'is_break'),
  [
    (['a', 'b=', 'new=', '*c='], False),
    (['a=', 'b=', '*new=', '*c='], False),
    (['a', 'new=', 'b=', '*c='], True),
    (['a', 'b', '*c='], True),
    (['a', 'b=', '*c=', '*new'], True),
    (['a', 'b=', '*renamed='], True),
  ],
)
def test_what_counts_as_a_break(now, is_break):
  assert any(surface.breaks({'f()': ['a', 'b=', '*c=']}, {'f()': now})) == is_break
  assert len(list(surface.breaks({'x': ['a'], 'y': []}, {'x': ['b']}))) == 2
