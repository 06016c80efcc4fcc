"""Turns one block of cells into arrays by role, and finds its bad rows."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acmelike.datasets.buffers import narrow
from acmelike.datasets.tabular import cells
from acmelike.datasets.tabular.columns import Roles
from acmelike.datasets.tabular.formulas import Formula
from acmelike.datasets.tabular.tables import Block
from acmelike.errors import UsageError

FLAGS = ('terminated', 'truncated', 'done', 'last', 'first')
_LETTERS = {'t': 1, 'y': 1, 'f': 0, 'n': 0}  # In other columns, F may mean a fault.
_NOT_FINITE = 'not a finite number'
_NOT_A_TIME = 'not a number or a known format of timestamp (see Layout.time_format)'


class Steps:
  """A block's values, and what is wrong with its rows."""

  def __init__(
    self, block: Block, parser: cells.CellParser, shapes: dict[str, tuple[int, ...]]
  ):
    """`shapes` holds those of the columns' cells in earlier blocks, and is added to."""
    self._block, self._parser, self._shapes = block, parser, shapes
    self._numbers: dict[str, np.ndarray] = {}
    self.faults = np.zeros(block.size, np.int32)  # 0, or 1 + an index into `reasons`.
    # A column, or None for the whole row, and what is wrong with it.
    self.reasons: list[tuple[str | None, str]] = []
    for row, reason in block.broken.items():
      self._mark(np.arange(block.size) == row, None, reason)

  def vector(self, names: Sequence[str]) -> np.ndarray:
    """One column keeps its shape and whole numbers. Several are joined as float32."""
    parts = [narrow(self._read(name)) for name in names]
    for name, part in zip(names, parts, strict=True):
      self._check(part, name)
    if len(parts) == 1 and (parts[0].ndim > 1 or parts[0].dtype.kind != 'f'):
      return parts[0]
    parts = [part.reshape(len(part), -1) for part in parts]
    return np.concatenate(parts, axis=1, dtype=np.float32)

  def computed(self, formula: Formula, role: str) -> np.ndarray:
    def read(name: str) -> np.ndarray:
      self._check(self._read(name), name)
      return self._read(name).astype(np.float64)

    values = formula(read, self._block.size)
    # Learners use 32 bits, where a larger number is infinite.
    unusable = ~np.isfinite(narrow(values))
    self._mark(unusable, None, f'the {role} comes out as {_NOT_FINITE}')
    return values

  def flag(self, names: Sequence[str]) -> np.ndarray:
    flags = np.zeros(self._block.size, bool)
    for name in names:
      values = self._single(self._read(name), name)
      if np.isnan(values).any():
        letters = [str(cell).lower() for cell in cells.labels(self._block.get(name))]
        spelled = [_LETTERS.get(letter, 2) for letter in letters]
        values = np.where(np.isnan(values), spelled, values)
      self._mark((values != 0) & (values != 1), name, 'neither true nor false')
      flags |= values == 1
    return flags

  def seconds(self, name: str, time_format: str | None) -> np.ndarray:
    values = self._parser.seconds(self._block.get(name), time_format)
    values = self._single(values, name)
    self._mark(~np.isfinite(values), name, _NOT_A_TIME)
    return values

  def optional(self, name: str) -> np.ndarray:
    """A column that was not asked for, so nothing in it is a fault."""
    with contextlib.suppress(UsageError):
      return self._single(self._read(name), name).astype(np.float64)
    return np.full(self._block.size, np.nan)

  def codes(self, names: Sequence[str], known: dict[Any, int], last: int) -> np.ndarray:
    """A number for each label. Rows without one stay with the row before."""
    columns = [cells.labels(self._block.get(name)) for name in names]
    changes = np.arange(self._block.size) == 0
    for name, labels in zip(names, columns, strict=True):
      self._mark(np.equal(labels, np.array(None)) | (labels != labels), name, 'missing')
      changes[1:] |= labels[1:] != labels[:-1]
    starts, codes = np.flatnonzero(changes), []
    for label in zip(*(labels[starts] for labels in columns), strict=True):
      if all(part is not None and part == part for part in label):
        last = known.setdefault(label, len(known))
      codes.append(last)
    return np.repeat(np.array(codes, np.int32), np.diff(starts, append=len(changes)))

  def blank(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """Those of the `rows`, a mask, that have nothing in any of these columns."""
    for name in names:
      if rows.any():
        rows = rows & np.equal(cells.labels(self._block.get(name)), np.array(None))
    return rows

  def message(self, row: int) -> str:
    name, problem = self.reasons[self.faults[row] - 1]
    if name is None:
      return f'{self._block.place(row)}: {problem}.'
    cell = cells.labels(self._block.get(name)[row : row + 1])[0]
    shape = self._shapes.get(name)
    if problem == _NOT_FINITE and shape:
      problem = f'not {" by ".join(map(str, shape))} finite numbers'
      values = self._numbers[name][row].reshape(-1)
      if (finite := np.isfinite(narrow(values))).any():
        cell, problem = values[np.argmin(finite)].item(), _NOT_FINITE
        name = f'{name}[{np.argmin(finite)}]'
    what = 'it is empty' if cell is None else f'{repr(cell)[:80]} is {problem}'
    return f'{self._block.place(row)}, column {name!r}: {what}.'

  def _read(self, name: str) -> np.ndarray:
    if name not in self._numbers:
      values = self._parser.numbers(self._block.get(name))
      if not values.size:
        values = np.full(self._block.size, np.nan)
      shape = self._shapes.get(name, values.shape[1:])
      if values.shape[1:] != shape:
        values = np.full((self._block.size, *shape), np.nan)
      elif name not in self._shapes and not np.isnan(values).all():
        self._shapes[name] = shape
      self._numbers[name] = values
    return self._numbers[name]

  def _single(self, values: np.ndarray, name: str) -> np.ndarray:
    if values.size != len(values):
      raise UsageError(
        f'{self._block.place(0)}, column {name!r}: there must be one value a row, '
        f'but the shape is {values.shape[1:]}.'
      )
    return values.reshape(-1)

  def _check(self, values: np.ndarray, name: str) -> None:
    if values.dtype.kind == 'f' and not (finite := np.isfinite(values)).all():
      self._mark(~finite.reshape(len(values), -1).all(axis=1), name, _NOT_FINITE)

  def _mark(self, rows: np.ndarray, name: str | None, problem: str) -> None:
    if rows.any():
      if (name, problem) not in self.reasons:
        self.reasons.append((name, problem))
      self.faults[rows & (self.faults == 0)] = self.reasons.index((name, problem)) + 1


def read_steps(
  steps: Steps, roles: Roles, formulas: Mapping[str, Formula]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
  """The arrays, and which rows hold just an observation, and so may close an episode.

  Call it after the roles that such a row must have too: its episode and time.
  """
  arrays = {'observation': steps.vector(roles['observation'])}
  seen = steps.faults == 0
  with np.errstate(over='ignore'):
    actions = steps.vector(roles['action']).astype(np.float32, copy=False)
  arrays['action'] = actions[:, None] if actions.ndim == 1 else actions
  step_columns = [*roles['action'], *roles.get('reward', ())]
  closing = steps.blank(step_columns, seen & (steps.faults > 0))
  for role, formula in formulas.items():
    arrays[role] = steps.computed(formula, role)
  for role in FLAGS:
    if role in roles:
      arrays[role] = steps.flag(roles[role])
  if 'next_observation' in roles:
    arrays['next_observation'] = steps.vector(roles['next_observation'])
  return arrays, closing
