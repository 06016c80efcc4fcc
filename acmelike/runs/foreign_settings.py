"""Settings by which a run from elsewhere could make installed code do its bidding."""

import importlib.machinery
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from acmelike.errors import UsageError
from acmelike.runs.import_guard import ADVICE, modules_in

_DOTTED_NAME = re.compile(r'([^\W\d]\w*)[.:][\w.:/-]+')
_ADDRESSES = ('ReverbTable.address', 'Devices.coordinator')


def check_import(module: str) -> None:
  """These define no components, and some of them act when they are imported."""
  names = module.split('.')
  if names[0] in sys.stdlib_module_names or '__main__' in names:
    raise UsageError(f'A run from elsewhere may not import {module}. {ADVICE}')


def check_modules_in(value: Any) -> None:
  for text in strings_in(value):
    for module in modules_in(text) if re.match(r'[a-z_\d]+:', text) else ():
      check_import(module)


def check_keywords(name: str, value: Any) -> None:
  """Some simulators import and call what an argument names, such as 'os:system'."""
  for text in strings_in(value):
    top = (found := _DOTTED_NAME.fullmatch(text.strip())) and found[1]
    if top and (top in sys.modules or importlib.machinery.PathFinder.find_spec(top)):
      raise UsageError(
        f'{name} has {text!r}, which may name code, in a run from elsewhere. {ADVICE}'
      )


def check_interpreter(value: Any) -> None:
  if value is not None:
    raise UsageError(
      f'A run from elsewhere may not run {value!r} by make_environment.python. {ADVICE}'
    )


def check_for_training(name: str, value: Any) -> None:
  """Ray runs what its options name, and unpickles what its cluster sends."""
  if '.RayWorkers.' in name or (name.endswith(_ADDRESSES) and value is not None):
    short = '.'.join(name.split('.')[-2:])
    raise UsageError(
      f'A run from elsewhere may not start or join other processes by {short}. {ADVICE}'
    )


def strings_in(value: Any) -> Iterator[str]:
  if isinstance(value, str):
    yield value
  elif isinstance(value, Mapping | list | tuple):
    for each in value.values() if isinstance(value, Mapping) else value:
      yield from strings_in(each)
