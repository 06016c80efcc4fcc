"""One run's gin configuration, kept apart from any other's in the process."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gin

from acmelike import recipe_files
from acmelike.errors import UsageError, suggest
from acmelike.experiment import gin_parsing
from acmelike.experiment.gin_parsing import MACRO, Binding

# Gin keeps its state in these globals, and has no public way to set it aside.
_GLOBALS = ('_CONFIG', '_OPERATIVE_CONFIG', '_IMPORTS', '_SINGLETONS')
_ALWAYS_IMPORTED = ('acmelike', 'gin', 'haiku', 'jax', 'optax')
_LOCK = threading.RLock()


class Configuration:
  """The bindings in force. Get one from `configured`."""

  def __init__(self, reader: gin_parsing.Reader):
    self._bindings = reader.bindings
    self._live = {binding.key: binding for binding in reader.bindings}
    self._check_macros_are_defined()
    self._check_macros_are_wanted()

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
      if '.' not in name and name not in ('__main__', 'acmelike') and module:
        found = vars(module)
        places = found.get('__path__') or [found.get('__file__')]
        folders |= {
          os.path.dirname(os.path.abspath(place)) for place in places if place
        }
    return sorted(f for f in folders if not f.startswith((sys.prefix, sys.base_prefix)))

  def check_all_bindings_act(self) -> list[str]:
    """Refuses a user's binding that does nothing. Build and trace all parts first.

    Returns:
      The names of those that are excused, since a later binding swapped a part.
    """
    self._include_parts_not_yet_called()
    acting = {
      self._winner(scope, selector, parameter)
      for (scope, selector), values in gin.config._OPERATIVE_CONFIG.items()
      for parameter in values
    }
    excused = []
    for binding in self._live.values():
      if binding in acting or (binding.file and recipe_files.is_shipped(binding.file)):
        continue
      self._check_scope_is_known(binding)
      if self._literal_in_place_of(binding) or not self._was_swapped_out(binding):
        reason = self._why_idle(binding)
        raise UsageError(f'{binding.where}: {binding.name} has no effect: {reason}')
      excused.append(binding.name)
    return excused

  def _check_macros_are_defined(self) -> None:
    defined = {b.scope for b in self._bindings if b.selector == MACRO}
    for binding in self._live.values():
      for name in _macros_in([binding]) - defined:
        hint = suggest(name, defined)
        raise UsageError(f'{binding.where}: The macro {name} is never set.{hint}')
      if binding.selector == MACRO and binding.scope in self._under(binding):
        raise UsageError(f'{binding.where}: The macro {binding.name} refers to itself.')

  def _check_macros_are_wanted(self) -> None:
    wanted = _macros_in(self._bindings)
    for binding in self._live.values():
      if binding.selector == MACRO and binding.scope not in wanted:
        hint = (
          suggest(binding.name, wanted) or f' It uses: {", ".join(sorted(wanted))}.'
        )
        raise UsageError(
          f'{binding.where}: This configuration has no macro {binding.name}.{hint}'
        )

  def _check_scope_is_known(self, binding: Binding) -> None:
    known = {'', *(scope for scope, s in gin.config._OPERATIVE_CONFIG if s != MACRO)}
    known |= {r.config_key[0] for r in _parts_in(b.value for b in self._bindings)}
    is_known = any(f'{scope}/'.startswith(f'{binding.scope}/') for scope in known)
    if binding.selector != MACRO and not is_known:
      hint = suggest(binding.scope, known) or f' Scopes:{" ".join(sorted(known))}.'
      raise UsageError(
        f'{binding.where}: Nothing uses the scope {binding.scope!r}.{hint}'
      )

  def _was_swapped_out(self, binding: Binding) -> bool:
    """Whether a later binding replaced a part that this came with or belonged to."""
    later = self._bindings[self._bindings.index(binding) + 1 :]
    for old in self._bindings:
      is_part = any(_parts_in([old.value])) or old.name == 'ENV'
      if is_part and self._live[old.key] in later and self._live[old.key] is not old:
        name = _target(binding.scope, binding.selector)
        is_named = isinstance(old.value, str) and name.endswith(f'.{old.value}')
        if (
          is_named
          or (old.file and old.file == binding.file)
          or name in self._under(old)
        ):
          return True
    return False

  def _under(self, binding: Binding) -> set[str]:
    """The macros and configurables that a binding leads to, at any depth."""
    found: set[str] = set()
    values = [binding.value]
    while values:
      references = gin.config.iterate_references(values)
      more = {_target(*reference.config_key) for reference in references} - found
      found |= more
      values = [
        b.value for b in self._live.values() if _target(b.scope, b.selector) in more
      ]
    return found

  def _literal_in_place_of(self, macro: Binding) -> Binding | None:
    users = [
      b
      for b in self._bindings
      if macro.selector == MACRO and macro.scope in _macros_in([b])
    ]
    now = [self._live[user.key] for user in users]
    return next((b for b in now if macro.scope not in _macros_in([b])), None)

  def _why_idle(self, binding: Binding) -> str:
    if literal := self._literal_in_place_of(binding):
      return f'{literal.name} is bound to {literal.value!r} instead ({literal.where}).'
    if binding.selector == MACRO:
      return 'no part of this run uses it.'
    name = binding.selector.rpartition('.')[2]
    scopes = [s for s, used in gin.config._OPERATIVE_CONFIG if used == binding.selector]
    if not scopes:
      return f'this run has no {name}.'
    winners = [self._winner(s, binding.selector, binding.parameter) for s in scopes]
    if rivals := sorted(
      {w.name for w in winners if w and len(w.scope) > len(binding.scope)}
    ):
      return f'bindings with a narrower scope win. Bind {" or ".join(rivals)}.'
    if binding not in winners:
      return f'this run has no {name} in the scope {binding.scope!r}.'
    return f'whatever makes the {name} passes its own {binding.parameter}.'

  def _winner(self, scope: str, selector: str, parameter: str) -> Binding | None:
    """The binding that a call in `scope` gets: the one with the narrowest scope."""
    while (scope, selector, parameter) not in self._live and scope:
      scope = scope.rpartition('/')[0]
    return self._live.get((scope, selector, parameter))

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


def _target(scope: str, selector: str) -> str:
  """A macro's name, or a configurable's."""
  return scope if selector == MACRO else selector


def _parts_in(values: Iterable[Any]) -> Iterator[Any]:
  references = gin.config.iterate_references(list(values))
  return (r for r in references if r.config_key[1] not in (MACRO, 'gin.constant'))


def _macros_in(bindings: Iterable[Binding]) -> set[str]:
  references = gin.config.iterate_references([binding.value for binding in bindings])
  return {r.config_key[0] for r in references if r.config_key[1] == MACRO}
