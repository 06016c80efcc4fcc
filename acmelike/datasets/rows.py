"""Gathers the rows of tables, block by block, before they are cut into episodes."""

import bisect
import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from acmelike.datasets.buffers import Buffer
from acmelike.datasets.columns import Columns, Roles, key
from acmelike.datasets.formulas import Formula
from acmelike.datasets.layout import Layout
from acmelike.datasets.steps import FLAGS, Steps, read_steps
from acmelike.datasets.tables import Block, Table
from acmelike.errors import UsageError
from acmelike.storage import limits

DROP_HINT = ' Layout.drop_bad_rows = True leaves such rows out.'
_CHECKS = ('step', 'clock')  # Roles of columns that only confirm the order of rows.


def differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
  """Which rows are not the same observation, up to rounding."""
  rows = (a != b).reshape(len(a), a[:1].size).any(axis=1)
  if rows.any():
    close = np.isclose(a[rows], b[rows], rtol=1e-6, atol=1e-9)
    rows[rows] = ~close.reshape(len(close), -1).all(axis=1)
  return rows


@dataclasses.dataclass
class Places:
  """From the index of a row among all that were read to its file and number."""

  starts: list[int] = dataclasses.field(default_factory=list)
  places: list[Callable[[int], str]] = dataclasses.field(default_factory=list)

  def __call__(self, row: int) -> str:
    block = bisect.bisect_right(self.starts, row) - 1
    return self.places[block](int(row) - self.starts[block])


class Rows:
  """The rows so far, as an array for each role, with 'bad' and 'closing'.

  Next observations would nearly double the memory, so they are kept only for the
  rows in 'jump_rows': those where the following row does not repeat them.
  """

  def __init__(self, layout: Layout, origin: str):
    self.layout, self.origin = layout, origin
    self.size = 0
    self.roles: Roles = {}
    self.shapes: dict[str, tuple[int, ...]] = {}
    self.file_ends: list[int] = []
    self.places = Places()
    self.notes: list[str] = []
    self.dropped: collections.Counter[str] = collections.Counter()
    self.first_fault = ''
    self._first_file = ''
    self._buffers: dict[str, Buffer] = collections.defaultdict(lambda: Buffer(origin))
    self._labels: dict[Any, int] = {}
    self._last_label = 0

  def add(self, table: Table) -> None:
    columns = Columns(table.columns, table.name)
    roles = self._match(columns, table)
    formulas = {}
    for role in ('reward', 'cost'):
      if given := roles.get(role) or getattr(self.layout, role):
        formulas[role] = Formula(given, role, columns)
    if 'reward' not in formulas:
      raise columns.lacks(
        'reward', "'a column, or arithmetic on columns' ('0' for none)"
      )
    checks = [name for role in _CHECKS for name in roles.get(role, ())]
    used = [name for role in roles if role not in _CHECKS for name in roles[role]]
    used += [name for formula in formulas.values() for name in formula.inputs]
    if not self.roles:
      self.roles, self._first_file = roles, table.name
      self._note_roles(table, set(used))
    start = self.size
    for block in table.blocks(list(dict.fromkeys(used + checks))):
      if block.size:
        self._add_block(Steps(block, table.parser, self.shapes), block, roles, formulas)
    self.notes += table.notes
    if self.size > start:
      self.file_ends.append(self.size - 1)
    else:
      self.notes.append(f'{table.name} has no rows.')

  def finish(self) -> dict[str, np.ndarray]:
    if not self.size:
      raise UsageError(f'{self.origin} holds no steps.')
    return {role: buffer.finish() for role, buffer in self._buffers.items()}

  def _match(self, columns: Columns, table: Table) -> Roles:
    """A later file's roles, with its columns in the order of the first's."""
    roles = columns.roles(self.layout)
    for role in {*roles, *self.roles} if self.roles else ():
      mine, first = roles.get(role, []), self.roles.get(role, [])
      if sorted(map(key, mine)) != sorted(map(key, first)):
        raise UsageError(
          f'{table.name} has {limits.some(mine) or "no column"} as its '
          f'{role.replace("_", " ")}, but {self._first_file} has '
          f'{limits.some(first) or "none"}.'
        )
      roles[role] = [columns.find(name, role) for name in first]
    return roles

  def _note_roles(self, table: Table, used: set[str]) -> None:
    guessed = [
      f'{role.replace("_", " ")} = {limits.some(names, 4)}'
      for role, names in self.roles.items()
      if getattr(self.layout, role, None) is None and role not in _CHECKS
    ]
    if guessed and not table.standard:
      self.notes.append(f'Recognised by name: {"; ".join(guessed)}.')
    unused = [name for name in table.columns if name not in used and name.strip()]
    if unused and not table.standard:
      self.notes.append(f'Not learned from: {limits.some(unused, 12)}.')

  def _add_block(
    self, steps: Steps, block: Block, roles: Roles, formulas: dict[str, Formula]
  ) -> None:
    arrays = {}
    if 'episode' in roles:
      arrays['episode'] = steps.codes(roles['episode'], self._labels, self._last_label)
      self._last_label = arrays['episode'][-1]
    if 'time' in roles:
      arrays['time'] = steps.seconds(roles['time'][0], self.layout.time_format)
    if 'step' in roles:
      arrays['step'] = steps.counter(roles['step'][0])
    if 'clock' in roles:
      arrays['clock'] = steps.clock(roles['clock'][0], self.layout.time_format)
    values, closing = read_steps(steps, roles, formulas)
    arrays.update(values)
    arrays['closing'] = closing & any(role in roles for role in ('episode', *FLAGS))
    arrays['bad'] = (steps.faults > 0) & ~arrays['closing']
    if arrays['bad'].any():
      self._count(steps, arrays['bad'])
    if 'next_observation' in arrays:
      self._keep_jumps(arrays, block)
    for role, array in arrays.items():
      buffer = self._buffers[role]
      if buffer.size and buffer.row_shape != array.shape[1:]:
        raise UsageError(
          f'{block.place(0)}: the {role} has shape {array.shape[1:]}, but earlier '
          f'ones have shape {buffer.row_shape}.'
        )
      buffer.append(array)
    self.places.starts.append(self.size)
    self.places.places.append(block.place)
    self.size += block.size

  def _count(self, steps: Steps, bad: np.ndarray) -> None:
    self.first_fault = self.first_fault or steps.message(int(np.argmax(bad)))
    if not self.layout.drop_bad_rows:
      raise UsageError(self.first_fault + ('' if bad.all() else DROP_HINT))
    counts = np.bincount(steps.faults[bad])[1:]
    for (name, problem), count in zip(steps.reasons, counts, strict=False):
      if count:
        self.dropped[f'{name!r} is {problem}' if name else problem] += int(count)

  def _keep_jumps(self, arrays: dict[str, np.ndarray], block: Block) -> None:
    seen, following = arrays['observation'], arrays.pop('next_observation')
    if seen.shape != following.shape:
      if not (arrays['bad'] | arrays['closing']).all():
        raise UsageError(
          f'{block.place(0)}: the observation has shape {seen.shape[1:]}, but the '
          f'next observation has shape {following.shape[1:]}.'
        )
      following = seen
    jumps = np.append(differ(following[:-1], seen[1:]), True)
    arrays['jump_rows'] = self.size + np.flatnonzero(jumps)
    arrays['jumps'] = following[jumps]
