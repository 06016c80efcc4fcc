"""Packages whose names are imported on first use."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_getattr(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
  """A `__getattr__` for `package`, given the submodule that holds each name."""

  def find(name: str) -> Any:
    if name not in homes:
      raise AttributeError(f'module {package!r} has no attribute {name!r}')
    return getattr(importlib.import_module(f'{package}.{homes[name]}'), name)

  return find
