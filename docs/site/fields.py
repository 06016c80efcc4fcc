"""Teaches griffe, which reads the source for the reference, about our classes."""

import re
from collections.abc import Iterator
from typing import Any

import griffe

COMPONENT = {'acmelike.components.component', 'acmelike.component'}
RECORDS = {'typing.NamedTuple', 'acmelike.core.composition.Traits'}
DATACLASS = griffe.ExprName('dataclasses.dataclass')


class Fields(griffe.Extension):
  """Gives each component and record one table of its fields and their defaults."""

  def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
    bases = {x.canonical_path for x in cls.bases if isinstance(x, griffe.Expr)}
    if COMPONENT & {x.callable_path for x in cls.decorators} or RECORDS & bases:
      # Then griffe's own extension collects the fields, inherited ones too.
      cls.decorators.append(griffe.Decorator(DATACLASS, lineno=None, endlineno=None))

  def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
    """A comment beside a field or a constant describes it."""
    comment = re.search(r'  # (?!type:|noqa)(.+)', attr.source)
    if comment and not attr.docstring:
      attr.docstring = griffe.Docstring(comment[1], parent=attr)

  def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
    tables = {cls: _fields(cls) for cls in _dataclasses(pkg)}
    for cls, fields in tables.items():
      cls.docstring = cls.docstring or griffe.Docstring('', parent=cls)
      # `Attributes` may also describe properties, which stay in that section.
      names, sections = {x.name for x in fields}, cls.docstring.parsed
      for section in _attribute_sections(cls):
        section.value = [x for x in section.value if x.name not in names]
      sections.append(griffe.DocstringSectionParameters(fields, title='Fields:'))
      sections[:] = [x for x in sections if x.value]
      for name in {'__init__', *names} & cls.members.keys():
        cls.del_member(name)


def _dataclasses(module: griffe.Module) -> Iterator[griffe.Class]:
  for member in module.members.values():
    if isinstance(member, griffe.Module):
      yield from _dataclasses(member)
    # A constructor that griffe made up has no line.
    elif isinstance(member, griffe.Class):
      constructor = member.members.get('__init__')
      if constructor and not constructor.lineno:
        yield member


def _fields(cls: griffe.Class) -> list[griffe.DocstringParameter]:
  described = {
    attribute.name: attribute.description
    for owner in [*reversed(cls.mro()), cls]
    for section in _attribute_sections(owner)
    for attribute in section.value
  }
  return [
    griffe.DocstringParameter(
      x.name,
      annotation=x.annotation,
      value=x.default,
      description=described.get(x.name, x.docstring.value if x.docstring else ''),
    )
    for x in list(cls.parameters)[1:]
  ]


def _attribute_sections(cls: griffe.Class) -> list[griffe.DocstringSection]:
  sections = cls.docstring.parsed if cls.docstring else []
  return [x for x in sections if isinstance(x, griffe.DocstringSectionAttributes)]
