"""What users may rely on. `python -m tests.surface` adds what is new to the record."""

import dataclasses
import importlib
import inspect
import json
import pathlib
import pkgutil
import re

import acmelike
from acmelike import recipe_files
from acmelike.cli import catalogue
from acmelike.cli.main import make_parser
from acmelike.environments.registry import BUILT_IN

RECORD = pathlib.Path(__file__).with_name('surface.json')
METHODS = {
  'Loop': ['close', 'counts', 'init', 'params', 'report', 'run'],
  'Optimizer': ['init', 'step'],
  'PolicyNetwork': ['apply', 'features', 'init'],
  'ValueNetwork': ['apply', 'init'],
}
ABSL_FLAGS = {'--helpfull', '--helpshort', '--undefok'}


def present():
  """For each name, what a caller may give or use: in order, where that matters."""
  return {**dict(_python()), **dict(_gin()), **dict(_flags())}


def breaks(recorded, now):
  for name, old in recorded.items():
    if name not in now:
      yield f'{name} is gone.'
    elif name.endswith('()'):
      if not _accepts_old_calls(old, now[name]):
        yield f'{name} took {old}, and takes {now[name]}.'
    elif gone := set(old) - set(now[name]):
      yield f'{name} has lost {sorted(gone)}.'


def _accepts_old_calls(old, new):
  """'x' is required and 'x=' is not; '*x' can be given only by name."""
  before, after = ([x.rstrip('=') for x in xs if x[0] != '*'] for xs in (old, new))
  added = set(new) - set(old)
  return (
    after[: len(before)] == before
    and all(x in new or f'{x}=' in new for x in old)
    and all(x.endswith('=') for x in added)
  )


def _parameters(function):
  return [
    '*' * (x.kind is not x.POSITIONAL_OR_KEYWORD)
    + x.name
    + '=' * (x.default is not x.empty or 'VAR' in x.kind.name)
    for x in inspect.signature(function).parameters.values()
    if x.name != 'self'
  ]


def _python():
  inner = [x.name for x in pkgutil.iter_modules(acmelike.__path__, 'acmelike.')]
  for home in ['acmelike', *(x for x in inner if '._' not in x)]:
    module = importlib.import_module(home)
    if names := getattr(module, '__all__', ()):
      yield home, sorted(names)
    for name in names:
      yield from _signatures(f'{home}.{name}', getattr(module, name))


def _signatures(name, value):
  if not getattr(value, '__module__', '').startswith('acmelike'):
    return
  if inspect.isfunction(value):
    yield f'{name}()', _parameters(value)
  elif inspect.isclass(value) and not issubclass(value, Exception):
    if not getattr(value, '_is_protocol', False):
      yield f'{name}()', _parameters(value)
    # A component's methods are public as far as a protocol or METHODS names them.
    own = [] if dataclasses.is_dataclass(value) else vars(value)
    names = METHODS.get(value.__name__, own)
    if members := {
      x: getattr(value, x) for x in names if x[0] != '_' or x == '__call__'
    }:
      yield name, sorted(members)
      for member, function in members.items():
        if inspect.isfunction(function):
          yield f'{name}.{member}()', _parameters(function)


def _gin():
  yield 'ENV', sorted(BUILT_IN)
  for name, function in catalogue.configurables().items():
    is_ours = function.__module__.startswith('acmelike')
    yield f'@{name}', [*inspect.signature(function).parameters] * is_ours
  for name, path in recipe_files.shipped().items():
    yield name, sorted(_macros(path))


def _macros(path):
  text = recipe_files.read(path)
  included = re.findall(r"^include '(.+)'", text, re.MULTILINE)
  inherited = [_macros(recipe_files.find(name, path)) for name in included]
  return set(re.findall(r'%([A-Z_]+)', text)).union(*inherited)


def _flags():
  for verb, parser in make_parser().commands.choices.items():
    names = [x for a in parser._actions for x in a.option_strings or [a.dest]]
    yield f'acmelike {verb}', sorted(set(names) - ABSL_FLAGS)
    yield f'acmelike {verb}()', [x for x in names if x[0] != '-']


if __name__ == '__main__':
  if found := list(breaks(json.loads(RECORD.read_text()), present())):
    raise SystemExit('\n'.join(found))
  lines = [f'{json.dumps(k)}: {json.dumps(v)}' for k, v in sorted(present().items())]
  RECORD.write_text('{\n' + ',\n'.join(lines) + '\n}\n')
