"""One run's gin configuration, kept apart from any other's in the process."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gin

from acmelike import recipe_files
from acmelike.errors import UsageError, suggest
from acmelike.experiment import gin_parsing
from acmelike.experiment.gin_parsing import MACRO, Binding

# Gin keeps its state in these globals, and has no public way to set it aside.
_GLOBALS = ('_CONFIG', '_OPERATIVE_CONFIG', '_IMPORTS', '_SINGLETONS')
_LOCK = threading.RLock()


class Configuration:
  """The bindings in force. Get one from `configured`."""

  def __init__(self, reader: gin_parsing.Reader):
    self.import_paths = reader.import_paths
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
    return gin.operative_config_str()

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
      if binding in acting or binding.is_shipped:
        continue
      self._check_scope_is_known(binding)
      if not self._is_before_a_swap(binding):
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
      if binding.selector == MACRO and binding.scope in self._macros_under(binding):
        raise UsageError(f'{binding.where}: The macro {binding.name} refers to itself.')

  def _macros_under(self, binding: Binding) -> set[str]:
    found = _macros_in([binding])
    while more := _macros_in(self._live[n, MACRO, 'value'] for n in found) - found:
      found |= more
    return found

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

  def _is_before_a_swap(self, binding: Binding) -> bool:
    position = {b: i for i, b in enumerate(self._bindings)}
    return any(
      position[self._live[old.key]] > max(position[old], position[binding])
      for old in self._bindings
      if any(_parts_in([old.value])) or old.name == 'ENV'
    )

  def _why_idle(self, binding: Binding) -> str:
    if binding.selector == MACRO:
      for user in self._bindings:
        now = self._live[user.key]
        if binding.scope in _macros_in([user]) - _macros_in([now]):
          return f'{now.name} is bound to {now.value!r} instead ({now.where}).'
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


def _parts_in(values: Iterable[Any]) -> Iterator[Any]:
  references = gin.config.iterate_references(list(values))
  return (r for r in references if r.config_key[1] not in (MACRO, 'gin.constant'))


def _macros_in(bindings: Iterable[Binding]) -> set[str]:
  references = gin.config.iterate_references([binding.value for binding in bindings])
  return {r.config_key[0] for r in references if r.config_key[1] == MACRO}
