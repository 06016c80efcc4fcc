"""Gin's global state: setting it aside, and reading what gin has no public way to."""

import contextlib
import copy
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import gin

_GLOBALS = ('_CONFIG', '_OPERATIVE_CONFIG', '_IMPORTS', '_SINGLETONS')
_ALWAYS_IMPORTED = ('acmelike', 'gin', 'haiku', 'jax', 'optax')
_LOCK = threading.RLock()

Snapshot = dict[str, Any]


def snapshot() -> Snapshot:
  """The bindings in force: not a copy, so it shows what is bound later."""
  return {name: vars(gin.config)[name] for name in _GLOBALS}


@contextlib.contextmanager
def isolated(bindings: Snapshot | None = None) -> Iterator[None]:
  """Within this, gin starts with no bindings, or goes on with those."""
  with _LOCK, gin.unlock_config(), gin.config_scope(None):
    before = snapshot()
    try:
      vars(gin.config).update(bindings or {k: type(x)() for k, x in before.items()})
      yield
    finally:
      vars(gin.config).update(before)


def registry() -> dict[str, Any]:
  """Every configurable, by its full selector."""
  return dict(gin.config._REGISTRY.items())


def is_bound(name: str) -> bool:
  return any(selector.endswith(f'.{name}') for _, selector in gin.config._CONFIG)


def values_bound_to(ending: str) -> list[Any]:
  return [
    copy.deepcopy(value)  # Which is how gin turns references into their values.
    for values in list(gin.config._CONFIG.values())
    for name, value in values.items()
    if name.endswith(ending)
  ]


def import_users_modules() -> None:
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


def record_uncalled() -> None:
  """Gin records only calls, and a component may be called later, or never."""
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


def bindings_to_calls(module: str) -> dict[str, tuple[str, str, str]]:
  """Those whose value is a call of one of that module's functions, by their names."""
  found = {}
  for (scope, selector), values in gin.config._CONFIG.items():
    for parameter, value in values.items():
      is_call = isinstance(value, gin.config.ConfigurableReference) and value.evaluate
      if is_call and value.configurable.module == module:
        short = gin.config._REGISTRY.minimal_selector(selector)
        name = f'{scope}/{short}.{parameter}'.lstrip('/')
        found[scope if selector == 'gin.macro' else name] = scope, selector, parameter
  return found


def value_of(key: tuple[str, str, str]) -> Any:
  """Evaluates a binding, and leaves no trace of that in the operative configuration."""
  before = gin.config._OPERATIVE_CONFIG
  try:
    gin.config._OPERATIVE_CONFIG = {}
    return copy.deepcopy(gin.config._CONFIG[key[:2]][key[2]])
  finally:
    gin.config._OPERATIVE_CONFIG = before
