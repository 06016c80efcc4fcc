import json

from tests import surface


def test_what_the_manual_has_shown_stays_and_what_it_shows_is_recorded():
  recorded, now = json.loads(surface.RECORD.read_text()), surface.present()
  assert surface.missing(recorded, now) == []
  assert surface.missing(surface.shown(now), recorded) == [], 'python -m tests.surface'


def test_a_lost_name_or_member_is_found():
  recorded = {'x': ['a', 'b'], 'y': [], 'z': []}
  assert surface.missing(recorded, {'x': ['b', 'c'], 'z': ['d']}) == ['x a', 'y']
