"""One run's gin configuration, kept apart from any other's in the process."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

import gin

from acmelike.config import gin_parsing, recipe_files, state
from acmelike.config.binding_checks import BindingChecks
from acmelike.runs import foreign_settings, import_guard
from acmelike.runs.run_directory import RunDirectory
from acmelike.runs.trusted_reader import TrustedReader, run_of


class Configuration:
  """The bindings in force. Get one from `configured`."""

  def __init__(self, reader: TrustedReader):
    self._checks = BindingChecks(reader.bindings)
    self._foreign = reader.foreign_bindings()

  @property
  def bound_names(self) -> set[str]:
    """The settings that were bound, rather than left at their defaults."""
    return set(gin_parsing.settings_in(gin.config_str()))

  def check_may_train(self) -> None:
    """Refuses what a run from elsewhere may have, but may not act on."""
    for binding, value in self._foreign:
      name = f'{binding.selector}.{binding.parameter}'
      foreign_settings.check_for_training(name, value)

  def operative(self) -> str:
    """Every setting in use, defaults included. Build and trace everything first."""
    state.record_uncalled()
    state.import_users_modules()
    return gin.operative_config_str()

  def import_paths(self) -> list[str]:
    """The folders, outside Python's own, from which modules have been imported."""
    folders = set()
    for name, module in list(sys.modules.items()):
      if '.' not in name and name not in ('__main__', 'acmelike'):
        found = getattr(module, '__dict__', {})  # Some modules answer to any attribute.
        places = found.get('__path__') or [found.get('__file__')]
        folders |= {os.path.dirname(os.path.abspath(x)) for x in places if x}
    return sorted(f for f in folders if not f.startswith((sys.prefix, sys.base_prefix)))

  def check_all_bindings_act(self) -> list[str]:
    """Build and trace everything first."""
    state.record_uncalled()
    return self._checks.check_all_act()


@contextlib.contextmanager
def configured(
  files: Sequence[str | os.PathLike[str]],
  bindings: Sequence[str] = (),
  run: RunDirectory | None = None,
  names: Sequence[str] = (),
) -> Iterator[Configuration]:
  """Within this, gin holds these files and bindings alone; later ones win.

  Haiku constructs its modules, and so reads their bindings, while JAX traces. So
  trace everything within the context; what is compiled no longer needs it.

  Args:
    files: a run's config.gin among them brings that run's modules within reach.
    bindings: the user's own.
    run: one that is resumed.
    names: of environments that the user gave apart from gin, and may be in a module.
  """
  with state.isolated(), import_guard.guarding() as guard:
    paths, reader = [recipe_files.find(x) for x in files], TrustedReader(guard)
    guard.add_users_folder(os.getcwd())
    guard.add_users_names([x for name in names for x in import_guard.modules_in(name)])
    for each in filter(None, [run, *map(run_of, paths)]):
      reader.admit(each)  # Before anything is imported.
    for path in paths:
      reader.read_file(path)
    for binding in bindings:
      reader.read_text(binding)
    reader.finish()
    yield Configuration(reader)
