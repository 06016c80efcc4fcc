"""A run's configuration as text to compare, with nothing imported."""

import pathlib
import re
from typing import Any

from acmelike.core.costs import Limits
from acmelike.errors import UsageError
from acmelike.reporting.notes import printable
from acmelike.runs.trusted_reader import stored_settings


class Settings:
  """The bindings of a config.gin.

  Attributes:
    values: by binding, with each macro replaced by its value.
    macros: for each binding that was given a macro, the macro's name.
  """

  def __init__(self, path: pathlib.Path):
    found = stored_settings(path)
    bindings = {name: value for name, value in found.items() if '.' in name}
    self.macros = {n: v[1:] for n, v in bindings.items() if repr(v).startswith('%')}
    try:
      self.values = {name: _expand(value, found) for name, value in bindings.items()}
    except RecursionError:
      raise UsageError(f'{path} has a macro that stands for itself.') from None
    phase = str(self.values.get('Experiment.phase', ''))
    self._scope = phase.lstrip('@').split('/')[:-1]

  def get(self, name: str) -> Any:
    """As the last phase sees it; None if it is not set."""
    for depth in range(len(self._scope), -1, -1):
      if (scoped := '/'.join([*self._scope[:depth], name])) in self.values:
        return self.values[scoped]
    return None

  @property
  def learner(self) -> str:
    return component_in(as_text(self.get('Phase.learner'))) or 'learner'

  @property
  def is_constrained(self) -> bool:
    """Whether it trains under its limit, rather than only reports against it."""
    return self._own_limit() is not None

  @property
  def cost_limits(self) -> Limits | None:
    value = (
      self._own_limit() if self.is_constrained else self.get('Experiment.cost_limit')
    )
    risk, measure = self.get('RiskBuilder.risk'), self.get('RiskBuilder.measure')
    try:
      return Limits(value, risk, measure or 'chance')
    except (UsageError, TypeError):
      return None

  @property
  def limits(self) -> dict[str, float]:
    """The most that each limited metric may be."""
    if not (limits := self.cost_limits):
      return {}
    return {f'eval/{limits.statistic}{k}': x for k, x in limits.allowed().items()}

  def _own_limit(self) -> Any:
    own = self.get(f'{self.learner}.cost_limit')
    builder = component_in(as_text(self.get('Phase.builder')))
    return self.get(f'{builder}.cost_limit') if own is None else own


def as_text(value: Any) -> str:
  """The same for values that mean the same: 1e6 and 1000000, or (1, 2) and [1, 2]."""
  if isinstance(value, list):
    return f'[{", ".join(map(as_text, value))}]'
  if isinstance(value, dict):
    pairs = sorted(f'{as_text(k)}: {as_text(v)}' for k, v in value.items())
    return f'{{{", ".join(pairs)}}}'
  if type(value) in (int, float) and abs(value) < 2**53:
    if float(brief := f'{value:g}') == value:
      return brief.replace('e+0', 'e').replace('e+', 'e').replace('e-0', 'e-')
    return repr(int(value) if value == int(value) else value)
  return printable(repr(value))


def component_in(text: str) -> str | None:
  """The name in a reference: 'Critic' in '@cost/Critic()'."""
  match = re.fullmatch(r'@(?:\w+[/.])*(\w+)(?:\(\))?', text)
  return match[1] if match else None


def _expand(value: Any, macros: dict[str, Any]) -> Any:
  if isinstance(value, list | tuple):
    return [_expand(x, macros) for x in value]
  if isinstance(value, dict):
    return {k: _expand(v, macros) for k, v in value.items()}
  if repr(value).startswith('%') and value[1:] in macros:
    return _expand(macros[value[1:]], macros)
  return value
