"""Reads gin files that may come from a run, and tracks whose each binding is."""

import contextlib
import pathlib
from typing import Any, Literal

from acmelike.config import gin_parsing, recipe_files
from acmelike.config.gin_parsing import Binding, settings_in
from acmelike.errors import UsageError
from acmelike.runs import foreign_settings, import_guard, migrations
from acmelike.runs.run_directory import RunDirectory

_NAMING_RUNS = ('.Experiment.init_from', '.Experiment.model_from', '.load_rule.run_dir')


class TrustedReader(gin_parsing.Reader):
  def __init__(self, guard: import_guard.ImportGuard):
    super().__init__()
    self._guard = guard
    self._is_own: dict[pathlib.Path, bool] = {}  # By the folders of admitted runs.
    self._origin: Literal['user', 'own run', 'foreign run'] = 'user'
    self._foreign: set[Binding] = set()

  def admit(self, run: RunDirectory) -> bool:
    if (place := run.path.resolve()) not in self._is_own:
      self._is_own[place] = self._guard.admit(run)
      if not self._is_own[place]:
        foreign_settings.check_modules_in(run.require_record().dataset_environment)
    return self._is_own[place]

  def read_file(self, path: pathlib.Path) -> None:
    before = self._origin
    if before == 'foreign run':
      pass  # And so is whatever it includes.
    elif run := run_of(path):
      self._origin = 'own run' if self.admit(run) else 'foreign run'
    elif not recipe_files.is_shipped(path):
      self._guard.add_users_folder(path.parent)
    super().read_file(path)
    self._origin = before

  def finish(self) -> None:
    """Call it once all is read, when macros have their last values."""
    for binding, value in self._live():
      name = f'{binding.selector}.{binding.parameter}'
      if binding in self._foreign and binding.parameter == 'kwargs':
        foreign_settings.check_keywords(binding.name, value)
      if binding in self._foreign and name.endswith('make_environment.python'):
        foreign_settings.check_interpreter(value)
      if name.endswith(_NAMING_RUNS) and isinstance(value, str):
        with contextlib.suppress(UsageError):  # Whoever needs the run will say why.
          self._guard.admit(RunDirectory(value), for_its_arrays=True)
    self._guard.open_own_folders()

  def foreign_bindings(self) -> list[tuple[Binding, Any]]:
    """Those in force that a run from elsewhere made, with their values."""
    return [(binding, x) for binding, x in self._live() if binding in self._foreign]

  def _text_of(self, path: pathlib.Path) -> str:
    return _read(path)

  def _import(self, statement: Any, beside: pathlib.Path | None) -> None:
    if self._origin == 'foreign run':
      foreign_settings.check_import(statement.module)
    elif self._origin == 'user':
      self._guard.add_users_names([statement.module])
    super()._import(statement, beside)

  def _bind(self, statement: Any, where: str, path: pathlib.Path | None) -> None:
    super()._bind(statement, where, path)
    if self._origin == 'foreign run':
      self._foreign.add(self.bindings[-1])
      foreign_settings.check_modules_in(statement.value)
    elif self._origin == 'user':
      for text in foreign_settings.strings_in(statement.value):
        self._guard.add_users_names(import_guard.modules_in(text))


def run_of(path: pathlib.Path) -> RunDirectory | None:
  """The run whose config.gin this is, if any."""
  for run in (RunDirectory(path.parent), RunDirectory(path.resolve().parent)):
    if run.config.exists() and run.config.samefile(path) and run.record():
      return run
  return None


def stored_settings(path: pathlib.Path) -> dict[str, Any]:
  return settings_in(_read(path), path)


def _read(path: pathlib.Path) -> str:
  return migrations.upgrade_config(recipe_files.read(path))
