import pytest

from acmelike.sweeping import slots
from acmelike.tuning import figures
from tests.tuning import fakes


@pytest.fixture
def workers(monkeypatch):
  """With them a study takes moments, as it also draws nothing."""
  pytest.importorskip('optuna')
  monkeypatch.setattr(slots, 'here', made := fakes.Workers())
  blank = {'trials.png': b'', 'settings.png': b''}
  monkeypatch.setattr(figures, 'make_files', lambda *_: blank)
  return made
