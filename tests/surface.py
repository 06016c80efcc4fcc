"""The names that the manual shows. `python -m tests.surface` records the new ones."""

import importlib
import inspect
import json
import pathlib
import pkgutil
import re

import acmelike
from acmelike.cli import catalogue
from acmelike.cli.main import make_parser
from acmelike.config import recipe_files
from acmelike.core import abilities, traits
from acmelike.environments.registry import BUILT_IN
from acmelike.evaluation import protocols
from tests.commands import ROOT

RECORD = pathlib.Path(__file__).with_name('surface.json')
MANUAL = [ROOT / 'README.md', *ROOT.glob('docs/*.md'), *ROOT.glob('examples/*.*')]


def present():
  """For each name, its members, keywords, macros or flags."""
  return {**dict(_python()), **dict(_gin()), **dict(_flags())}


def shown(names):
  """Those in the manual's code, each with the members that the same page shows."""
  pages = [_words_of_code(path) for path in MANUAL]
  found = {}
  for name, members in names.items():
    word = re.split(r'[ @]|\.(?!gin)', name)[-1]
    if beside := set().union(*(words for words in pages if word in words)):
      found[name] = sorted(beside.intersection(members))
  return found


def missing(recorded, now):
  return [
    f'{name} {member}'.strip()
    for name, members in recorded.items()
    for member in (sorted(set(members) - set(now[name])) if name in now else [''])
  ]


def _words_of_code(path):
  text = path.read_text('utf-8')
  if path.suffix == '.md':
    text = ' '.join(re.findall(r'```.*?```|`[^`]+`', text, re.DOTALL))
  return {*re.findall(r'\w+', text), *re.findall(r'gin/[\w/]+\.gin|--[\w-]+', text)}


def _python():
  inner = [x.name for x in pkgutil.iter_modules(acmelike.__path__, 'acmelike.')]
  for home in ['acmelike', *(x for x in inner if '._' not in x)]:
    module = importlib.import_module(home)
    for name in getattr(module, '__all__', ()):
      value, members = getattr(module, name), []
      if inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value):
        members = [x for x in dir(value) if x[0] != '_' and not hasattr(tuple, x)]
      if (inspect.isfunction(value) or inspect.isclass(value)) and not (
        inspect.isclass(value) and issubclass(value, Exception)
      ):
        members += inspect.signature(value).parameters
      yield f'{home}.{name}', members
  for module in (abilities, traits, protocols):
    for name, value in vars(module).items():
      if inspect.isclass(value) and value.__module__ == module.__name__:
        yield f'{module.__name__}.{name}', [x for x in dir(value) if x[0] != '_']


def _gin():
  yield 'ENV', BUILT_IN
  for name, function in catalogue.configurables().items():
    is_ours = function.__module__.startswith('acmelike')
    yield f'@{name}', [*inspect.signature(function).parameters] * is_ours
  for name, path in recipe_files.shipped().items():
    yield name, _macros(path)


def _macros(path):
  text = recipe_files.read(path)
  included = re.findall(r"^include '(.+)'", text, re.MULTILINE)
  inherited = [_macros(recipe_files.find(name, path)) for name in included]
  return set(re.findall(r'%([A-Z_]+)', text)).union(*inherited)


def _flags():
  for name, parser in make_parser().commands.choices.items():
    yield f'acmelike {name}', [x for a in parser._actions for x in a.option_strings]


if __name__ == '__main__':
  recorded, now = json.loads(RECORD.read_text()), present()
  if gone := missing(recorded, now):
    raise SystemExit(f'These are promised, and gone: {gone}')
  for name, members in shown(now).items():
    recorded[name] = sorted({*members, *recorded.get(name, ())})
  lines = [f'{json.dumps(k)}: {json.dumps(v)}' for k, v in sorted(recorded.items())]
  RECORD.write_text('{\n' + ',\n'.join(lines) + '\n}\n')
