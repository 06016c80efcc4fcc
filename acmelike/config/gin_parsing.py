"""Reads gin statements into gin, one at a time, so that each error has its place.

Gin's own parser does the parsing. Following includes and imports here makes both
relative to the file that names them, and keeps a record of every binding.
"""

import contextlib
import dataclasses
import filecmp
import inspect
import pathlib
import re
import sys
import tokenize
from collections.abc import Iterator
from typing import Any

import gin
import haiku as hk
from gin import config_parser

from acmelike.components import check
from acmelike.config import recipe_files
from acmelike.errors import UsageError, suggest

MACRO = 'gin.macro'
_MAX_INCLUDE_DEPTH = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Binding:
  """One `scope/selector.parameter = value`. A macro's name is its scope."""

  scope: str
  selector: str  # In full.
  parameter: str
  value: Any
  name: str  # As written.
  where: str
  file: pathlib.Path | None

  @property
  def key(self) -> tuple[str, str, str]:
    return self.scope, self.selector, self.parameter


class Reader:
  """Binds what it reads. Its `bindings` are in that order, overridden ones too."""

  def __init__(self) -> None:
    self.bindings: list[Binding] = []
    self._open_files: list[pathlib.Path] = []

  def read_file(self, path: pathlib.Path) -> None:
    self._open_files.append(path.resolve())
    self.read_text(self._text_of(path), path)
    self._open_files.pop()

  def _text_of(self, path: pathlib.Path) -> str:
    return recipe_files.read(path)

  def _live(self) -> list[tuple[Binding, Any]]:
    """The bindings in force, with macros replaced by their values."""
    live = {binding.key: binding for binding in self.bindings}

    def plain(value: Any, within: frozenset[str]) -> Any:
      if isinstance(value, gin.config.ConfigurableReference):
        macro = live.get((value.config_key[0], value.config_key[1], 'value'))
        if macro and macro.scope not in within:
          return plain(macro.value, within | {macro.scope})
      if isinstance(value, dict):
        return {key: plain(x, within) for key, x in value.items()}
      is_sequence = type(value) in (list, tuple)
      return [plain(x, within) for x in value] if is_sequence else value

    return [(binding, plain(binding.value, frozenset())) for binding in live.values()]

  def read_text(self, text: str, path: pathlib.Path | None = None) -> None:
    for statement in statements(text, path, _Delegate()):
      where = _where(text, path, statement.location.line_num)
      if isinstance(statement, config_parser.IncludeStatement):
        with _at(where):
          included = self._find_included(statement.filename, path)
        self.read_file(included)
      elif isinstance(statement, config_parser.ImportStatement):
        with _at(where):
          self._import(statement, path)
      elif isinstance(statement, config_parser.BindingStatement):
        with _at(where):
          self._bind(statement, where, path)

  def _find_included(self, name: str, beside: pathlib.Path | None) -> pathlib.Path:
    path = recipe_files.find(name, beside)
    if path.resolve() in self._open_files:
      raise UsageError(f'{path} includes itself.')
    if len(self._open_files) >= _MAX_INCLUDE_DEPTH:
      raise UsageError(f'Includes are nested over {_MAX_INCLUDE_DEPTH} deep.')
    return path

  def _import(self, statement: Any, beside: pathlib.Path | None) -> None:
    if statement.module.startswith('__gin__'):
      raise UsageError(
        'Dynamic registration is not supported. Mark your classes with '
        '@acmelike.component or @gin.configurable, and import their module.'
      )
    try:
      gin.parse_config(statement.format())
    except ImportError as error:
      raise UsageError(
        f'Cannot import {statement.module}: {error}. Modules are looked for beside '
        "the gin file, in the working directory and on Python's path."
      ) from None
    top = statement.module.partition('.')[0]
    sibling = beside and beside.with_name(f'{top}.py')
    loaded = vars(sys.modules[top]).get('__file__')
    if sibling and sibling.exists() and not (loaded and filecmp.cmp(sibling, loaded)):
      raise UsageError(
        f'{sibling} cannot be imported: this process has another module of that name '
        f'({loaded}). Rename it.'
      )

  def _bind(self, statement: Any, where: str, path: pathlib.Path | None) -> None:
    scope, selector, parameter, value, _ = statement
    name = f'{scope}/{selector}' if scope else selector
    if parameter:
      name, configurable = f'{name}.{parameter}', _look_up(selector)
      try:
        gin.bind_parameter((scope, selector, parameter), value)
      except ValueError:
        known = inspect.signature(configurable.wrapped).parameters
        hint = suggest(parameter, known) or f' It has: {", ".join(known)}.'
        raise UsageError(f'{selector} has no parameter {parameter!r}.{hint}') from None
      _check_literal(name, value, configurable.wrapped, parameter)
      selector = configurable.selector
    else:
      scope, selector, parameter = name, MACRO, 'value'
      gin.bind_parameter((scope, selector, parameter), value)
    binding = Binding(scope, selector, parameter, value, name, where, path)
    self.bindings.append(binding)


def statements(text: str, path: pathlib.Path | None, delegate: Any) -> Iterator[Any]:
  """Parses lazily: a statement may need the import that comes before it."""
  parser = None
  try:
    parser = config_parser.ConfigParser(text, delegate)
    yield from parser
  except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError) as e:
    line = getattr(e, 'lineno', None) or (
      parser.current_token.start[0] if parser else 1
    )
    lines = text.splitlines()
    content = ''.join(lines[line - 1 : line]).strip()[:200]
    message = f'{_where(text, path, line)}: {_explain(e, content)}'
    raise UsageError(f'{message}\n    {content}' if path else message) from None


def settings_in(text: str, path: pathlib.Path | None = None) -> dict[str, Any]:
  """The bindings of a flat configuration as plain values, with nothing imported."""
  settings = {}
  for statement in statements(text, path, _TextDelegate()):
    if isinstance(statement, config_parser.BindingStatement):
      scope, selector, parameter, value, _ = statement
      settings[f'{scope}/{selector}.{parameter}'.strip('/.')] = value
  return settings


def includes_of(path: pathlib.Path) -> Iterator[pathlib.Path]:
  """The files that this one includes itself, with nothing imported."""
  text = recipe_files.read(path)
  for statement in statements(text, path, _TextDelegate()):
    if isinstance(statement, config_parser.IncludeStatement):
      with _at(_where(text, path, statement.location.line_num)):
        included = recipe_files.find(statement.filename, path)
      yield included


def _explain(error: Exception, line: str) -> str:
  if isinstance(error, UsageError):
    return str(error).splitlines()[0]  # Gin adds the place, which we have.
  if isinstance(error, RecursionError):
    return 'Brackets are nested too deeply.'
  if bare := re.fullmatch(r'([\w./]+)\s*=\s*([A-Za-z_/~.][^\'"#]*?)\s*(#.*)?', line):
    name, value = bare[1], bare[2]
    if value.capitalize() in ('True', 'False', 'None'):
      return f'Write {value.capitalize()}, not {value}.'
    return (
      f'A string needs quotes, and a component needs @: {name} = {value!r}. In a '
      f'shell, write --gin_bindings="{name}={value!r}".'
    )
  if 'EOF' in str(error):
    return 'A bracket or a quote is not closed.'
  reason = str(error.args[0]).splitlines()[0].rstrip('.')
  if reason.startswith(('malformed', 'Malformed node')):
    reason = 'A value must be a Python literal, an @reference or a %MACRO'
  return f'This is not valid gin. {reason}.'


def _where(text: str, path: pathlib.Path | None, line: int) -> str:
  return f'{path}, line {line}' if path else f'The binding "{text.strip()[:200]}"'


@contextlib.contextmanager
def _at(where: str) -> Iterator[None]:
  try:
    yield
  except UsageError as error:
    raise UsageError(f'{where}: {error}') from None


def _look_up(selector: str) -> Any:
  registry = gin.config._REGISTRY
  matches = registry.matching_selectors(selector)
  if len(matches) > 1:
    raise UsageError(f'{selector!r} could be any of {", ".join(sorted(matches))}.')
  if not matches:
    depth = selector.count('.') + 1
    known = ['.'.join(name.split('.')[-depth:]) for name, _ in registry.items()]
    hint = suggest(selector, known) or ' If it is your own, import its module first.'
    raise UsageError(f'Nothing configurable is called {selector!r}.{hint}')
  return registry[matches[0]]


def _check_literal(name: str, value: Any, function: Any, parameter: str) -> None:
  """Components check themselves. For others, such as optax's, go by the default."""
  declared = inspect.signature(function).parameters.get(parameter)
  is_number = declared is not None and isinstance(declared.default, float)
  if is_number and isinstance(value, str) and not dataclasses.is_dataclass(function):
    check(name, value, float)


class _Delegate(gin.config.ParserDelegate):
  def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
    wrapped = _look_up(scoped_selector.rpartition('/')[2]).wrapped
    if evaluate and inspect.isclass(wrapped) and issubclass(wrapped, hk.Module):
      raise UsageError(
        f'A haiku module is constructed by its network: write @{scoped_selector}, '
        'without parentheses.'
      )
    return super().configurable_reference(scoped_selector, evaluate)


class _Text(str):
  """A reference or a macro, which prints as it was written."""

  def __repr__(self) -> str:
    return str(self)


class _TextDelegate(config_parser.ParserDelegate):
  def configurable_reference(self, scoped_selector: str, evaluate: bool) -> str:
    return _Text(f'@{scoped_selector}{"()" * evaluate}')

  def macro(self, name: str) -> str:
    return _Text(f'%{name}')
