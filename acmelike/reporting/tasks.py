"""Names the task of each run: its environment, and its dataset if it has one."""

import collections
import pathlib
from collections.abc import Sequence

from acmelike.datasets.dataset import FROM_FILE
from acmelike.reporting.notes import printable
from acmelike.reporting.runs import Run

BINDINGS = {'make_environment.name', 'Dataset.environment'}


def name_tasks(runs: Sequence[Run]) -> dict[Run, str]:
  """Runs have the same name if and only if they have the same task."""
  keys = {run: (_environment(run), _content(run)) for run in runs}
  choices = {key: _names(run) for run, key in reversed(keys.items())}
  uses = collections.Counter(name for names in choices.values() for name in set(names))
  return {
    run: printable(min(choices[key], key=uses.__getitem__)) for run, key in keys.items()
  }


def _environment(run: Run) -> str:
  get = run.settings.get
  name = get('Dataset.environment') or get('make_environment.name')
  if name == FROM_FILE:
    name = run.record.dataset_environment
  return str(name or get('Phase.environment') or '').lstrip('@')


def _content(run: Run) -> str:
  """A dataset is known by its content, since a path differs between machines."""
  if not run.settings.get('Experiment.dataset'):
    return ''
  has_path = run.settings.get('Dataset.path')  # Random data differs with the seed.
  return str(run.record.dataset_fingerprint if has_path else 'random play')


def _names(run: Run) -> list[str]:
  """From the shortest to the most exact."""
  environment, content = _environment(run), _content(run)
  if not content:
    return [environment or 'unnamed task']
  path = str(run.settings.get('Dataset.path') or content)
  name = pathlib.PureWindowsPath(path).name  # It splits at either kind of slash.
  data = [name, path, f'{name} ({content[:8]})']
  return [f'{environment}, {each}' if environment else each for each in data]
