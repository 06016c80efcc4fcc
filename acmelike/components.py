"""`@component`: an immutable class that gin can build and that checks its fields."""

import collections.abc
import dataclasses
import functools
import inspect
import numbers
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import gin

from acmelike.errors import UsageError, suggest

__all__ = ['Count', 'Fraction', 'Index', 'NonNegative', 'Positive', 'component']

T = TypeVar('T')


@dataclasses.dataclass(frozen=True)
class _Range:
  words: str
  holds: Callable[[float], bool]


Count = Annotated[int, _Range('of at least 1', lambda x: x >= 1)]
Index = Annotated[int, _Range('of at least 0', lambda x: x >= 0)]
Positive = Annotated[float, _Range('above 0', lambda x: x > 0)]
NonNegative = Annotated[float, _Range('of at least 0', lambda x: x >= 0)]
Fraction = Annotated[float, _Range('from 0 to 1', lambda x: 0 <= x <= 1)]

_SEQUENCES = (tuple, list, collections.abc.Sequence)
_UNIONS = (typing.Union, types.UnionType)
_WORDS = {
  bool: 'True or False',
  int: 'a whole number',
  float: 'a finite number',
  str: 'a string',
  type(None): 'None',
  collections.abc.Mapping: 'a dictionary',
  collections.abc.Callable: 'a function or class',
}


class _Mismatch(Exception):
  """A value does not fit an annotation."""


@typing.dataclass_transform(frozen_default=True, eq_default=False)
def component(cls: type[T]) -> type[T]:
  """Makes a class a frozen, gin-configurable dataclass with checked fields.

  Each field is checked against its annotation at construction, before the class's
  own `__post_init__`, which may check fields against each other. Whole floats such
  as `1e6` become ints where an int is wanted, and lists become tuples.
  """
  own_checks = getattr(cls, '__post_init__', None)

  def check_fields(self: Any) -> None:
    hints = typing.get_type_hints(type(self), include_extras=True)
    for field in dataclasses.fields(self):
      if field.init:
        name = f'{type(self).__name__}.{field.name}'
        value = check(name, getattr(self, field.name), hints[field.name])
        object.__setattr__(self, field.name, value)
    if own_checks:
      own_checks(self)

  cls.__post_init__ = check_fields  # type: ignore[attr-defined]
  cls = dataclasses.dataclass(frozen=True, eq=False)(cls)
  cls.__init__ = _naming_what_is_missing(cls)  # type: ignore[method-assign]
  return gin.configurable(cls)


def _naming_what_is_missing(cls: type) -> Any:
  initialize = cls.__init__  # type: ignore[misc]
  signature = inspect.signature(initialize)

  @functools.wraps(initialize)
  def checked(*args: Any, **kwargs: Any) -> None:
    given = signature.bind_partial(*args, **kwargs).arguments
    for name, parameter in signature.parameters.items():
      if parameter.default is parameter.empty and name not in given:
        raise UsageError(
          f'{cls.__name__}.{name} must be bound. If its owner should pass it, write '
          f'@{cls.__name__}, without parentheses. Within a wrapper, construct it in a '
          f'@gin.configurable function that takes {name}.'
        )
    initialize(*args, **kwargs)

  checked.__signature__ = signature  # type: ignore[attr-defined]  # Gin reads it.
  return checked


def parameter_names(constructor: Any) -> list[str]:
  # For a class, gin's scoped references hide the signature behind a metaclass.
  function = constructor.__init__ if inspect.isclass(constructor) else constructor
  return list(inspect.signature(function).parameters)


def construct(constructor: Callable[..., T], offered: dict[str, Any]) -> T:
  """Calls it with those of the offered values that its parameters name."""
  names = parameter_names(constructor)
  return constructor(**{name: offered[name] for name in names if name in offered})


def replace_given(component: Any, **fields: Any) -> Any:
  """`dataclasses.replace`, with those of the fields that are not None."""
  given = {name: value for name, value in fields.items() if value is not None}
  return dataclasses.replace(component, **given)


def check(name: str, value: Any, annotation: Any) -> Any:
  """Returns `value` as `annotation`'s type, or raises a UsageError about `name`."""
  try:
    return _convert(value, annotation)
  except _Mismatch:
    raise UsageError(
      f'{name} must be {_describe(annotation)}, but is {as_gin(value)}.'
      + _hint(value, annotation)
    ) from None


def _convert(value: Any, annotation: Any) -> Any:
  kind = typing.get_origin(annotation) or annotation
  arguments = typing.get_args(annotation)
  if kind is Annotated:
    value = _convert(value, arguments[0])
    fits = all(r.holds(value) for r in arguments[1:] if isinstance(r, _Range))
  elif kind in _UNIONS:
    for option in arguments:
      try:
        return _convert(value, option)
      except _Mismatch:
        continue
    fits = False
  elif kind is Literal:
    fits = value in arguments
  elif kind in (int, float):
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    fits = is_number and abs(value) < 1e300 and (kind is float or value % 1 == 0)
    value = kind(value) if fits else value
  elif kind in _SEQUENCES and (len(arguments) == 1 or ... in arguments):
    fits = isinstance(value, tuple | list)
    value = tuple(_convert(x, arguments[0]) for x in value) if fits else value
  elif kind is collections.abc.Callable:
    fits = callable(value)
  elif kind is Any or not inspect.isclass(kind):
    fits = True
  else:
    # A class has its instances' methods, so it would pass for one of a protocol.
    fits = _is_instance(value, kind) and (kind is type or not inspect.isclass(value))
  if not fits:
    raise _Mismatch
  return value


def _is_instance(value: Any, kind: type) -> bool:
  try:
    return isinstance(value, kind)
  except TypeError:  # A protocol that cannot be checked at run time.
    return True


def _describe(annotation: Any) -> str:
  kind = typing.get_origin(annotation) or annotation
  arguments = typing.get_args(annotation)
  if kind is Annotated:
    ranges = [r.words for r in arguments[1:] if isinstance(r, _Range)]
    return ' '.join([_describe(arguments[0]), *ranges])
  if kind in _UNIONS:
    return ' or '.join(map(_describe, arguments))
  if kind is Literal:
    return 'one of ' + ', '.join(map(repr, arguments))
  if kind in _SEQUENCES and arguments:
    return f'a list, each item {_describe(arguments[0])}'
  return _WORDS.get(kind) or f'an instance of {getattr(kind, "__name__", kind)}'


def name_of(value: Any) -> str | None:
  """The name of a function or class; None for any other value."""
  return getattr(value, '__name__', None) if callable(value) else None


def as_gin(value: Any) -> str:
  """As a gin file would write the value."""
  if name := name_of(value):
    return f'@{name}'
  if isinstance(value, tuple) and any(map(dataclasses.is_dataclass, value)):
    return f'[{", ".join(map(as_gin, value))}]'
  return f'@{type(value).__name__}()' if _is_component(value) else repr(value)


def _is_component(value: Any) -> bool:
  return dataclasses.is_dataclass(value) or type(value).__repr__ is object.__repr__


def _hint(value: Any, annotation: Any) -> str:
  kind = typing.get_origin(annotation) or annotation
  if kind is Literal and isinstance(value, str):
    return suggest(value, map(str, typing.get_args(annotation)))
  if inspect.isclass(value) or inspect.isroutine(value):
    return f' To call it, write @{value.__name__}().'
  if inspect.isclass(kind) and typing.Protocol in kind.__bases__:
    absent = [x for x in vars(kind) if x[0] != '_' and x not in dir(value)]
    return f' It lacks {", ".join(absent)}.' * bool(absent)
  if kind is collections.abc.Callable and _is_component(value):
    return f' Write @{type(value).__name__}, without parentheses.'
  return ''
