"""The API reference: a page for each module with `__all__`, and one for gin's names."""

import importlib
import inspect
import pathlib
import re
from collections.abc import Iterator
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import acmelike
from acmelike.cli import catalogue
from acmelike.core import abilities, traits
from acmelike.evaluation import protocols

PROTOCOL_MODULES = (abilities, traits, protocols)  # All their classes are public.
HEADER = '---\nsearch: {boost: 0.5}\n---'  # Of equal matches, the guides come first.
WITH_MODULE = '\n    options: {show_root_full_path: true}'  # As in `@auto.discount`.
GIN_ONLY = (
  'A gin file can name and bind these too. No package exports them, so their Python '
  'modules may change.'
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
  entries = []
  for name, title, text, paths in _pages():
    content = '\n\n'.join([HEADER, f'# {title}', text, *(f'::: {x}' for x in paths)])
    files.append(File.generated(config, f'reference/{name}.md', content=content))
    entries.append({title: f'reference/{name}.md'})
  config.nav = [*config.nav, {'API reference': entries}]
  return files


def on_page_content(html: str, page: Page, **_: object) -> str:
  if page.file.src_uri.startswith('reference/'):
    for title in page.toc:
      for name in title.children:
        name.children = []  # With every method, the contents would be too long to scan.
  return html


def _pages() -> Iterator[tuple[str, str, str, list[str]]]:
  public = {x: x.__all__ for x in _exporting_modules()}
  public |= {x: _classes(x) for x in PROTOCOL_MODULES}
  for module in sorted(public, key=lambda x: x.__name__):
    home, names = module.__name__, sorted(public[module], key=str.lower)
    yield home, home, inspect.getdoc(module) or '', [f'{home}.{x}' for x in names]
  exported = [inspect.unwrap(getattr(x, name)) for x in public for name in public[x]]
  known = catalogue.configurables()
  others = [
    f'{value.__module__}.{value.__name__}{WITH_MODULE}'
    for value in (inspect.unwrap(known[x]) for x in sorted(known, key=str.lower))
    if value.__module__.startswith('acmelike.') and value not in exported
  ]
  yield 'gin', 'Other names in gin', GIN_ONLY, others


def _exporting_modules() -> Iterator[ModuleType]:
  package = pathlib.Path(acmelike.__file__).parent
  for path in package.rglob('*.py'):
    # Imported, since a package with lazy names computes its `__all__`.
    if re.search(r'^__all__\b', path.read_text('utf-8'), re.MULTILINE):
      name = '.'.join(path.relative_to(package.parent).with_suffix('').parts)
      yield importlib.import_module(name.removesuffix('.__init__'))


def _classes(module: ModuleType) -> list[str]:
  return [
    name
    for name, value in inspect.getmembers(module, inspect.isclass)
    if value.__module__ == module.__name__ and not name.startswith('_')
  ]
