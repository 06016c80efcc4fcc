"""Rewards and costs that are computed from columns."""

import ast
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from acmelike.datasets.tabular.columns import Columns
from acmelike.errors import AcmelikeError, UsageError

Read = Callable[[str], np.ndarray]  # From a column's name in the file to its numbers.

_MAX_LENGTH = 1000
_OPERATORS: dict[type, Callable] = {
  ast.Add: np.add,
  ast.Sub: np.subtract,
  ast.Mult: np.multiply,
  ast.Div: np.divide,
  ast.Pow: np.power,
  ast.Mod: np.mod,
  ast.USub: np.negative,
  ast.UAdd: np.positive,
  ast.Not: np.logical_not,
  ast.And: np.logical_and,
  ast.Or: np.logical_or,
  ast.Lt: np.less,
  ast.LtE: np.less_equal,
  ast.Gt: np.greater,
  ast.GtE: np.greater_equal,
  ast.Eq: np.equal,
  ast.NotEq: np.not_equal,
}
_UNARY = ('abs', 'sqrt', 'exp', 'log', 'sin', 'cos', 'tanh')
_FUNCTIONS: dict[tuple[str, int], Callable] = {
  **{(name, 1): getattr(np, name) for name in _UNARY},
  ('min', 2): np.minimum,
  ('max', 2): np.maximum,
  ('clip', 3): np.clip,
}
_ALLOWED = (
  'It may hold columns (in `backticks` if need be), numbers, + - * / ** %, '
  'comparisons, and, or, not, `a if b else c`, column[0], abs, sqrt, exp, log, sin, '
  'cos, tanh, min(a, b), max(a, b) and clip(x, low, high).'
)


class Formula:
  """`Layout.reward` or `Layout.cost`, for the columns of one file."""

  def __init__(self, given: Sequence[str] | Callable, role: str, columns: Columns):
    self._role, self._columns = role, columns
    self._name = f'Layout.{role}'
    self.inputs: list[str] = []  # The columns that it may read.
    self.is_column = False  # Whether it is those as they stand, or their sum.
    self._compute: Callable[[Read], Any]
    if callable(given):
      self.inputs = list(columns.names)
      self._compute = functools.partial(self._call, given)
    elif isinstance(given, str) and not self._is_column(given):
      self._compute = self._parse(given)
    else:
      self.is_column = True
      terms = [self._column(n) for n in ([given] if isinstance(given, str) else given)]
      self._compute = lambda read: sum(term(read) for term in terms)

  def __call__(self, read: Read, rows: int) -> np.ndarray:
    """[rows], float64."""
    with np.errstate(all='ignore'):  # The row is named when NaN comes out.
      values = np.asarray(self._compute(read), np.float64)
    if values.shape not in ((), (rows,), (rows, 1)):
      raise UsageError(
        f'{self._name} must give one number for each row, but gives shape '
        f'{values.shape} for {rows:,} rows.'
      )
    return np.broadcast_to(values.reshape(-1), rows)

  def _is_column(self, text: str) -> bool:
    """'-level' is arithmetic, though it differs from a name only in punctuation."""
    if any(text.lower() == name.strip().lower() for name in self._columns.names):
      return True
    return bool(re.fullmatch(r'[^\W\d][\w ]*', text) and self._columns.get(text))

  def _column(self, name: str, index: int | None = None) -> Callable[[Read], Any]:
    column = self._columns.find(name, self._role)
    self.inputs.append(column)

    def term(read: Read) -> np.ndarray:
      values = read(column)
      values = values.reshape(len(values), -1)
      width = values.shape[1]
      if width > 1 if index is None else index >= width:
        raise UsageError(
          f'{self._name}: {column!r} has {width} numbers a row. Choose one, from '
          f'{name}[0] to {name}[{width - 1}].'
        )
      return values[:, index or 0]

    return term

  def _parse(self, text: str) -> Callable[[Read], Any]:
    quoted = re.findall(r'`([^`]*)`', text)
    source = re.sub(r'`([^`]*)`', lambda match: repr(match[1]), text)
    try:
      if len(text) > _MAX_LENGTH:
        raise SyntaxError(f'over {_MAX_LENGTH:,} characters')
      return self._compile(ast.parse(source.strip(), mode='eval').body, quoted)
    except (SyntaxError, RecursionError, MemoryError, OverflowError) as error:
      raise UsageError(
        f'{self._name} = {text[:200]!r} is neither a column nor arithmetic '
        f'({getattr(error, "msg", "too large")}). {_ALLOWED}'
      ) from None

  def _compile(self, node: ast.expr, quoted: list[str]) -> Callable[[Read], Any]:
    def apply(function: Callable, *nodes: ast.expr) -> Callable[[Read], Any]:
      terms = [self._compile(part, quoted) for part in nodes]
      return lambda read: np.asarray(function(*(t(read) for t in terms)), np.float64)

    match node:
      case ast.Constant(int() | float() as value):
        number = np.float64(value)  # Not an int, whose powers have no bound.
        return lambda read: number
      case ast.Name(name):
        return self._column(name)
      case ast.Constant(str(name)) if name in quoted:
        return self._column(name)
      case ast.Subscript(
        ast.Name(name) | ast.Constant(str(name)), ast.Constant(int(i))
      ):
        spread = self._columns.get(f'{name} {i}')  # As obs_0, obs_1, ...
        return self._column(spread) if spread else self._column(name, i)
      case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
        return apply(_OPERATORS[type(op)], operand)
      case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
        return apply(_OPERATORS[type(op)], left, right)
      case ast.BoolOp(op, values):
        return apply(lambda *xs: functools.reduce(_OPERATORS[type(op)], xs), *values)
      case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
        return apply(functools.partial(_compare, ops), left, *rights)
      case ast.IfExp(test, body, otherwise):
        return apply(np.where, test, body, otherwise)
      case ast.Call(ast.Name(name), parts, []) if (name, len(parts)) in _FUNCTIONS:
        return apply(_FUNCTIONS[name, len(parts)], *parts)
    raise SyntaxError(f'{ast.unparse(node)[:60]} is not allowed')

  def _call(self, function: Callable, read: Read) -> np.ndarray:
    def run(rows: slice) -> np.ndarray:
      lookup = _Lookup(self._columns, self._role, lambda name: read(name)[rows].copy())
      try:
        return np.asarray(function(lookup), np.float64)
      except AcmelikeError:
        raise
      except Exception as error:
        raise UsageError(f'{self._name} raised {error!r}.') from error

    # It sees a block at a time, so looking at other rows would go wrong unseen.
    values = run(slice(None))
    if values.ndim and len(values) > 1:
      half = len(values) // 2
      parts = np.concatenate([run(slice(half)), run(slice(half, None))])
      if parts.shape != values.shape or not np.allclose(parts, values, equal_nan=True):
        raise UsageError(
          f"{self._name} must compute each row's number from that row alone, but "
          'its result changes with the rows around it.'
        )
    return values


def _compare(ops: Sequence[ast.cmpop], *values: Any) -> Any:
  results = (_OPERATORS[type(op)](*values[i : i + 2]) for i, op in enumerate(ops))
  return functools.reduce(np.logical_and, results)


class _Lookup(Mapping):
  """Columns by name, read when they are asked for."""

  def __init__(self, columns: Columns, role: str, read: Read):
    self._columns, self._role, self._read = columns, role, read

  def __getitem__(self, name: str) -> np.ndarray:
    return self._read(self._columns.find(name, self._role))

  def __contains__(self, name: object) -> bool:
    return self._columns.get(str(name)) is not None

  def __iter__(self) -> Iterator[str]:
    return iter(self._columns.names)

  def __len__(self) -> int:
    return len(self._columns.names)
