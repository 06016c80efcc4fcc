"""Modules, and packages' names, that are imported on first use."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_getattr(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
  """A `__getattr__` for `package`, given the submodule that holds each name."""

  def find(name: str) -> Any:
    if name not in homes:
      raise AttributeError(f'module {package!r} has no attribute {name!r}')
    return getattr(importlib.import_module(f'{package}.{homes[name]}'), name)

  return find


class LazyModule:
  def __init__(self, name: str, **known: Any):
    vars(self).update(known, __name__=name, __spec__=None)  # `import` reads these two.

  def __getattr__(self, member: str) -> Any:
    self._leave()
    return getattr(importlib.import_module(self.__name__), member)

  def stand_in_while_importing(self, user: str) -> None:
    """So that the module `user` gets this one from its own `import` statement."""
    sys.modules.setdefault(self.__name__, self)  # type: ignore[arg-type]
    try:
      importlib.import_module(user)
    finally:
      self._leave()

  def _leave(self) -> None:
    if sys.modules.get(self.__name__) is self:
      del sys.modules[self.__name__]
