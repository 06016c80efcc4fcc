import pytest

from acmelike.reporting import figures
from acmelike.reporting.reports import report


@pytest.fixture
def undrawn(monkeypatch, tmp_path):
  """Reports on tmp_path without figures, which take nearly all of the time."""
  monkeypatch.setattr(figures, 'make_files', lambda *_: {})
  return lambda folders=tmp_path, **options: report(folders, **options)
