"""One run's gin configuration, kept apart from any other's in the process."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence

import gin

from acmelike import recipe_files
from acmelike.experiment import gin_parsing
from acmelike.experiment.binding_checks import BindingChecks

# Gin keeps its state in these globals, and has no public way to set it aside.
_GLOBALS = ('_CONFIG', '_OPERATIVE_CONFIG', '_IMPORTS', '_SINGLETONS')
_ALWAYS_IMPORTED = ('acmelike', 'gin', 'haiku', 'jax', 'optax')
_LOCK = threading.RLock()


class Configuration:
  """The bindings in force. Get one from `configured`."""

  def __init__(self, reader: gin_parsing.Reader):
    self._checks = BindingChecks(reader.bindings)

  @property
  def bound_names(self) -> set[str]:
    """The settings that were bound, rather than left at their defaults."""
    return set(gin_parsing.settings_in(gin.config_str()))

  def operative(self) -> str:
    """Every setting in use, defaults included. Build and trace all parts first."""
    self._include_parts_not_yet_called()
    self._import_users_parts()
    return gin.operative_config_str()

  def import_paths(self) -> list[str]:
    """The folders, outside Python's own, from which modules have been imported."""
    folders = set()
    for name, module in list(sys.modules.items()):
      if '.' not in name and name not in ('__main__', 'acmelike'):
        found = getattr(module, '__dict__', {})  # Some modules answer to any attribute.
        places = found.get('__path__') or [found.get('__file__')]
        folders |= {
          os.path.dirname(os.path.abspath(place)) for place in places if place
        }
    return sorted(f for f in folders if not f.startswith((sys.prefix, sys.base_prefix)))

  def check_all_bindings_act(self) -> list[str]:
    """See `BindingChecks.check_all_act`. Build and trace all parts first."""
    self._include_parts_not_yet_called()
    return self._checks.check_all_act()

  def _import_users_parts(self) -> None:
    """Python may have registered them, but a new process has only the gin file."""
    for _, selector in list(gin.config._OPERATIVE_CONFIG):
      module = gin.config._REGISTRY[selector].wrapped.__module__
      if module == '__main__':
        warnings.warn(
          f'{selector} is defined in the script itself, so other processes cannot load '
          'this run. Move it to a module.',
          stacklevel=1,
        )
      elif module in sys.modules and module.partition('.')[0] not in _ALWAYS_IMPORTED:
        gin.parse_config(f'import {module}')

  def _include_parts_not_yet_called(self) -> None:
    """Gin records only what has been called; a part may be called later, or never."""
    operative = gin.config._OPERATIVE_CONFIG
    while True:
      called = {selector for _, selector in operative}
      references = list(gin.config.iterate_references(operative))
      waiting = [
        r
        for r in references
        if r.config_key not in operative and (r.scopes or r.config_key[1] not in called)
      ]
      if not waiting:
        return
      for reference in waiting:
        selector = reference.configurable.selector
        values = gin.config._get_bindings(selector, reference.scopes)
        operative[reference.config_key] = values


@contextlib.contextmanager
def configured(
  files: Sequence[str | os.PathLike[str]],
  bindings: Sequence[str] = (),
  import_paths: Sequence[str] = (),
) -> Iterator[Configuration]:
  """Within this, gin holds these files and bindings alone; later ones win.

  Haiku constructs its modules, and so reads their bindings, while JAX traces. So
  trace everything within the context; what is compiled no longer needs it.
  """
  with _LOCK, gin.unlock_config(), gin.config_scope(None):
    before = {name: getattr(gin.config, name) for name in _GLOBALS}
    python_path = list(sys.path)
    try:
      for name, value in before.items():
        setattr(gin.config, name, type(value)())
      for folder in (*import_paths, os.getcwd()):
        gin_parsing.add_import_path(folder)
      reader = gin_parsing.Reader()
      for file in files:
        reader.read_file(recipe_files.find(file))
      for binding in bindings:
        reader.read_text(binding)
      yield Configuration(reader)
    finally:
      sys.path[:] = python_path
      for name, value in before.items():
        setattr(gin.config, name, value)
