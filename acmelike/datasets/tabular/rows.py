"""Gathers the rows of tables, block by block, before they are cut into episodes."""

import bisect
import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acmelike.datasets.buffers import Buffer
from acmelike.datasets.layout import Layout
from acmelike.datasets.tabular import timestamps
from acmelike.datasets.tabular.clues import Clues, Mark
from acmelike.datasets.tabular.columns import (
  Columns,
  Roles,
  date_parts,
  key,
  names_clock,
  names_moment,
  names_unit,
)
from acmelike.datasets.tabular.formulas import Formula
from acmelike.datasets.tabular.named_costs import NamedCosts, read_costs, role_of
from acmelike.datasets.tabular.steps import FLAGS, Steps, read_steps
from acmelike.datasets.tabular.tables import Block, Table
from acmelike.datasets.tabular.timestamps import DAY, TimeReader
from acmelike.errors import UsageError
from acmelike.utils import limits

Arrays = dict[str, np.ndarray]  # By role.

DROP_HINT = ' Layout.drop_bad_rows = True leaves such rows out.'
_CHECKS = ('step', 'clock')  # Roles of columns that only confirm the order of rows.
_MESSAGES = 200  # Of bad rows that may yet turn out to be summaries.


def differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
  """Which rows are not the same observation, up to rounding."""
  rows = (a != b).reshape(len(a), a[:1].size).any(axis=1)
  if rows.any():
    close = np.isclose(a[rows], b[rows], rtol=1e-6, atol=1e-9)
    rows[rows] = ~close.reshape(len(close), -1).all(axis=1)
  return rows


def filled(arrays: Arrays, value: Any, dtype: Any = None) -> np.ndarray:
  """An array with that value for each row, on disk if the others are."""
  return np.full(len(arrays['reward']), value, dtype, like=arrays['reward'])


def _holds_timestamps(block: Block, name: str) -> bool:
  with contextlib.suppress(UsageError):  # An array that is not about steps.
    return timestamps.are_timestamps(block.get(name))
  return False


def _holds_unix_times(table: Table, block: Block, name: str) -> bool:
  with contextlib.suppress(UsageError):
    values = table.parser.seconds(block.get(name)[:200], None)
    return timestamps.are_unix_times(values, names_moment(name))
  return False


def _times_from_parts(table: Table, block: Block, names: list[str]) -> np.ndarray:
  """[rows, 2], as a `TimeReader` gives them."""
  times = np.full((block.size, 2), np.nan)
  with contextlib.suppress(UsageError, KeyError):  # Nothing asked for them.
    parts = [table.parser.seconds(block.get(name), None) for name in names]
    times[:] = timestamps.from_parts(parts)[:, None]
  return times


def _usable_date_parts(table: Table, block: Block) -> list[str]:
  """Empty if the day is that of the week, which takes the time back by most of one."""
  if not (names := date_parts(table.columns)):
    return []
  back = -np.diff(_times_from_parts(table, block, names)[:, 0])
  return [] if ((back >= 4 * DAY) & (back <= 7 * DAY)).any() else names


@dataclasses.dataclass
class Places:
  """From the index of a row among all that were read to its file and number."""

  starts: list[int] = dataclasses.field(default_factory=list)
  places: list[Callable[[int], str]] = dataclasses.field(default_factory=list)

  def __call__(self, row: int) -> str:
    block = bisect.bisect_right(self.starts, row) - 1
    return self.places[block](int(row) - self.starts[block])


class Rows:
  """The rows so far, as an array for each role, with 'fault', 'closing' and 'mark'.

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
    self.labels: dict[Any, int] = {}
    self.clues = Clues((), origin)
    self.reward_is_computed = self.is_standard = False
    self.named_costs: NamedCosts | None = None  # Unless the layout decides.
    self._named: Roles = {}  # The roles that names give, which all files must share.
    self._units: dict[Any, int] = {}
    self._last_codes = {'episode': 0, 'unit': 0}
    self._clock: dict[str, TimeReader] = {}
    self._date_parts: list[str] = []
    self._reasons: dict[str, int] = {}
    self._messages: dict[int, str] = {}

  def add(self, table: Table) -> None:
    columns = Columns(table.columns, table.name)
    roles = self._match(columns, table)
    formulas = self._formulas(columns, roles)
    checks = [name for role in _CHECKS for name in roles.get(role, ())]
    used = [name for role in roles if role not in _CHECKS for name in roles[role]]
    learned = {*used, *(n for f in formulas.values() if f.is_column for n in f.inputs)}
    used += [name for formula in formulas.values() for name in formula.inputs]
    spare = table.spare
    if spare is None:
      names = () if table.standard else table.columns
      spare = [n for n in names if names_unit(n) or names_clock(n) or names_moment(n)]
    spare = [name for name in spare if name not in learned]
    if not self.roles:
      self.roles, self._named, self._first_file = dict(roles), roles, table.name
      self.reward_is_computed = not formulas['reward'].is_column
      self.is_standard = table.standard
      if self.layout.cost is None:
        self.named_costs = self._recognise_costs(table, formulas['reward'])
      if not table.standard:
        self._note_roles(table, set(used))
    costs = self.named_costs.columns_in(table) if self.named_costs else {}
    if table.spare is not None:  # An array that is asked for must be about steps.
      used += filter(None, costs.values())
    start = self.size
    for block in table.blocks(list(dict.fromkeys(used + checks))):
      if block.size:
        if not self.size:
          self._choose_clues(table, block, spare)
        self._add_block(table, block, roles, formulas, costs, spare)
    self.notes += table.notes
    if self.size > start:
      self.file_ends.append(self.size - 1)
    else:
      self.notes.append(f'{table.name} has no rows.')

  def finish(self) -> Arrays:
    if not self.size:
      raise UsageError(f'{self.origin} holds no steps.')
    return {role: buffer.finish() for role, buffer in self._buffers.items()}

  def count_faults(self, faults: np.ndarray) -> None:
    """Refuses the first bad row, or counts them all. `faults` is 0 for the others."""
    if faults.any():
      row, reasons = int(np.argmax(faults > 0)), list(self._reasons)
      brief = f'{self.places(row)}: {reasons[faults[row] - 1]}.'
      self.first_fault = self._messages.get(row, brief)
      if not self.layout.drop_bad_rows:
        raise UsageError(self.first_fault + ('' if faults.all() else DROP_HINT))
      for reason, count in zip(reasons, np.bincount(faults)[1:], strict=False):
        if count:
          self.dropped[reason] += int(count)

  def reject(self, bad: np.ndarray, problem: str, reason: str, hint: str = '') -> None:
    """Refuses rows that turn out to be bad later, or counts them under `reason`."""
    fault = f'{self.places(int(np.argmax(bad)))}{problem}.'
    if not self.layout.drop_bad_rows:
      raise UsageError(fault + DROP_HINT + hint)
    self.first_fault = self.first_fault or fault
    self.dropped[reason] += int(bad.sum())

  def _match(self, columns: Columns, table: Table) -> Roles:
    """A later file's roles, with its columns in the order of the first's."""
    roles = columns.roles(self.layout)
    for role in {*roles, *self._named} if self._named else ():
      mine, first = roles.get(role, []), self._named.get(role, [])
      if sorted(map(key, mine)) != sorted(map(key, first)):
        raise UsageError(
          f'{table.name} has {limits.some(mine) or "no column"} as its '
          f'{role.replace("_", " ")}, but {self._first_file} has '
          f'{limits.some(first) or "none"}.'
        )
      roles[role] = [columns.find(name, role) for name in first]
    return roles

  def _formulas(self, columns: Columns, roles: Roles) -> dict[str, Formula]:
    given = {x: roles.get(x) or vars(self.layout)[x] for x in ('reward', 'cost')}
    if not given['reward']:
      example = "'a column, or arithmetic on columns' ('0' for none)"
      raise columns.lacks('reward', example)
    if isinstance(self.layout.cost, Mapping):
      del given['cost']
      given |= {role_of(name): x for name, x in self.layout.cost.items()}
    return {role: Formula(x, role, columns) for role, x in given.items() if x}

  def _recognise_costs(self, table: Table, reward: Formula) -> NamedCosts:
    taken = [name for names in self.roles.values() for name in names]
    if not callable(self.layout.reward):  # A function's inputs are all the columns.
      taken += reward.inputs
    return NamedCosts(table, taken, next(iter(self.roles.get('cost', ())), None))

  def _note_roles(self, table: Table, used: set[str]) -> None:
    guessed = [
      f'{role.replace("_", " ")} = {limits.some(names, 4)}'
      for role, names in self.roles.items()
      if vars(self.layout).get(role) is None and role not in _CHECKS
    ]
    if guessed:
      self.notes.append(f'Recognised by name: {"; ".join(guessed)}.')
    used = used.union(self.named_costs.inputs if self.named_costs else ())
    unused = [name for name in table.columns if name not in used and name.strip()]
    if unused:
      self.notes.append(f'Not learned from: {limits.some(unused, 12)}.')

  def _choose_clues(self, table: Table, block: Block, spare: list[str]) -> None:
    """The columns that give the time, and those that may name a unit."""
    if self.layout.time is None and self.layout.max_time_gap is None:
      named = self.roles.get('clock') or list(filter(names_clock, spare))
      stamps = [name for name in spare if _holds_timestamps(block, name)]
      others = () if named else (name for name in spare if name not in stamps)
      unix = [name for name in others if _holds_unix_times(table, block, name)]
      # The date and the time of day may each have a column.
      found = list(dict.fromkeys(named + unix + stamps))
      found = [*found[:1], *(name for name in found[1:] if name in stamps)][:2]
      self._clock = {name: TimeReader(self.layout.time_format) for name in found}
      if found:
        self.roles['clock'] = found[:1]
      elif parts := _usable_date_parts(table, block):
        self._date_parts, self.roles['clock'] = parts, parts[-1:]
    taken = {*self._clock, *self.roles.get('step', ())}
    self.clues = Clues([name for name in spare if name not in taken], self.origin)

  def _times(self, table: Table, block: Block) -> np.ndarray:
    if self._date_parts:
      return _times_from_parts(table, block, self._date_parts)
    found = []
    for name, read in self._clock.items():
      own = name if name in table.columns else Columns(table.columns, '').get(name)
      found.append(np.full((block.size, 2), np.nan))
      if own is not None:
        with contextlib.suppress(UsageError):  # Nothing asked for it.
          found[-1] = read(block.get(own), table.parser)
    of_day = [not ((times < 0) | (times >= DAY)).any() for times in found]
    if len(found) == 2 and of_day[0] != of_day[1]:
      dates = found[of_day[0]]
      if np.isfinite(dates).any() and np.isfinite(found[of_day[1]]).any():
        return dates if (dates % DAY > 0).any() else found[0] + found[1]
    return found[0]

  def _add_block(
    self,
    table: Table,
    block: Block,
    roles: Roles,
    formulas: dict[str, Formula],
    costs: dict[str, str | None],
    spare: list[str],
  ) -> None:
    steps, arrays = Steps(block, table.parser, self.shapes), {}
    for role, known in ('episode', self.labels), ('unit', self._units):
      if role in roles:
        arrays[role] = steps.codes(roles[role], known, self._last_codes[role])
        self._last_codes[role] = arrays[role][-1]
    if 'time' in roles:
      arrays['time'] = steps.seconds(roles['time'][0], self.layout.time_format)
    if 'step' in roles:
      arrays['step'] = steps.optional(roles['step'][0])
    if self._clock or self._date_parts:
      arrays['clock'] = self._times(table, block)
    values, closing = read_steps(steps, roles, formulas)
    arrays |= values | read_costs(steps, costs)
    arrays['closing'] = closing & any(role in roles for role in ('episode', *FLAGS))
    if self.layout.unit is None:
      self.clues.add(block, spare)
    if table.spare is not None and self.layout.drop_summary_rows:
      timed: Roles = {role: roles[role] for role in ('time', 'step') if role in roles}
      timed['clock'] = [name for name in self._clock if name in table.columns]
      timeless = {
        name: np.isnan(arrays[role].reshape(block.size, -1)[:, 0])
        for role, names in timed.items()
        for name in names
      }
      worded = [*roles.get('unit', ())]
      arrays['mark'] = self.clues.marks(block, steps, spare, worded, timeless)
    arrays['fault'] = self._faults(steps, arrays['closing'], arrays.get('mark'))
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

  def _faults(
    self, steps: Steps, closing: np.ndarray, marks: np.ndarray | None
  ) -> np.ndarray:
    """For each row, 0 or the number of what is wrong with it."""
    bad = (steps.faults > 0) & ~closing
    unsure = np.flatnonzero(bad if marks is None else bad & (marks < Mark.SURE))
    hopeless = len(unsure) > (0 if marks is None else max(8, len(bad) / 2))
    if hopeless and not (self.layout.drop_bad_rows or self._messages):
      raise UsageError(steps.message(unsure[0]) + ('' if bad.all() else DROP_HINT))
    for row in unsure[: _MESSAGES - len(self._messages)]:
      self._messages[self.size + int(row)] = steps.message(row)
    reasons = [f'{name!r} is {why}' if name else why for name, why in steps.reasons]
    codes = [self._reasons.setdefault(x, len(self._reasons) + 1) for x in reasons]
    return np.array([0, *codes], np.int32)[steps.faults * bad]

  def _keep_jumps(self, arrays: Arrays, block: Block) -> None:
    seen, following = arrays['observation'], arrays.pop('next_observation')
    if seen.shape != following.shape:
      if not ((arrays['fault'] > 0) | arrays['closing']).all():
        raise UsageError(
          f'{block.place(0)}: the observation has shape {seen.shape[1:]}, but the '
          f'next observation has shape {following.shape[1:]}.'
        )
      following = seen
    jumps = np.append(differ(following[:-1], seen[1:]), True)
    arrays['jump_rows'] = self.size + np.flatnonzero(jumps)
    arrays['jumps'] = following[jumps]
