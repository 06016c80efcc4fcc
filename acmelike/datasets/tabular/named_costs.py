"""Recognises columns such as cost_heat and cost_wear as costs with names."""

import collections
import re
from collections.abc import Callable, Collection, Mapping

import numpy as np

from acmelike.datasets.buffers import narrow
from acmelike.datasets.tabular.columns import key, words
from acmelike.datasets.tabular.steps import Steps
from acmelike.datasets.tabular.tables import Table
from acmelike.utils import limits

_COLUMN = re.compile(
  r'\W*(?i:(?:infos?[\W_]*)?costs?)(?:[\W_]+|(?=[0-9]|[A-Z][a-z]))'
  r'(?P<name>[^\W_].*?)(?:[(\[][^()\[\]]*[)\]])?\s*'
)
# About a cost, rather than what one step paid.
_REMARKS = re.compile(
  r'\b(limits?|lim|budgets?|thresholds?|bounds?|targets?|remaining|'
  r'(sub)?totals?|sums?|cum(sum|ul\w*)?|acc(um\w*)?|running|so ?far|to ?(go|date)|ytd|'
  r'returns?|ret|ep|episodes?|episodic|mean|avg|average|std|min|max|rate|per|'
  r'weights?|coef\w*|scale|factor|multipliers?|lambda|lagrang\w*|'
  r'values?|critic|adv(antages?)?|loss|estimated?|pred\w*|next|prev\w*|'
  r'id|code|cent(er|re)|type|name|category|currency|unit)\b'
)
_MOST = 10  # `core.costs.MAX_COSTS`, to import which would make `inspect` wait for JAX.
_FEWEST_RISES = 10  # That make a column look like a running total.


def role_of(name: str) -> str:
  """The key of a named cost's array among the rows', and its name in messages."""
  return f'cost[{name!r}]'


class NamedCosts:
  """The costs that a dataset's columns name, where `Layout.cost` is not bound.

  Nothing asked for them, so they never make a row bad. What is in doubt is left out
  with a note, and a limit on it is then refused.

  Args:
    table: the first file.
    taken: its columns that serve for something else.
    plain: its column of a cost with no name, if it has one.
  """

  def __init__(self, table: Table, taken: Collection[str], plain: str | None):
    self._first_file = table.name
    self._seen = {key(column) for column in table.columns}
    self.notes: list[str] = []
    self.columns: dict[str, str] = {}  # By the cost's name.
    found = _candidates(table, taken)
    if not found:
      return
    if doubt := _doubt(found, plain):
      example = dict([(name, columns[0]) for name, columns in found.items()][:2])
      self.notes.append(
        f'No named costs are read, as {doubt}. To read some, bind Layout.cost = '
        f'{example}.'
      )
      return
    self.columns = {name: columns[0] for name, columns in found.items()}
    if others := [x for x in table.columns if _name(x) and x not in self.inputs]:
      self.notes.append(
        f'Not taken for costs, by their names or other uses: {limits.some(others)}.'
      )

  @property
  def inputs(self) -> list[str]:
    return list(self.columns.values())

  def columns_in(self, table: Table) -> dict[str, str | None]:
    """Each cost's column as this file spells it, or None if it has not just one."""
    if table.name == self._first_file:
      return dict(self.columns)
    found = _candidates(table, ())
    if new := [x[0] for x in found.values() if key(x[0]) not in self._seen]:
      self._seen.update(map(key, new))
      self.notes.append(
        f'Not taken for costs, as {self._first_file} lacks them: {limits.some(new)}.'
      )
    own = {key(columns[0]): columns[0] for columns in found.values() if not columns[1:]}
    return {name: own.get(key(column)) for name, column in self.columns.items()}

  def usable(
    self,
    costs: Mapping[str, np.ndarray],
    lengths: np.ndarray,
    locate: Callable[[int], str],
  ) -> dict[str, np.ndarray]:
    """Those of the costs [steps] that have a number for every step."""
    kept = {}
    for name, values in costs.items():
      column = self.columns[name]
      if not (finite := np.isfinite(narrow(values))).all():
        self.notes.append(
          f'{column!r} is not taken for a cost, as it has no finite number at '
          f'{locate(int(np.argmin(finite)))}. Named in Layout.cost, it makes such rows '
          'bad.'
        )
        continue
      kept[name] = values
      changes = np.diff(values)
      changes[np.cumsum(lengths)[:-1] - 1] = 0
      if (changes >= 0).all() and np.count_nonzero(changes) >= _FEWEST_RISES:
        self.notes.append(
          f'{column!r} never falls within an episode. If it is a running total, and '
          'not what each step paid, leave it out of Layout.cost.'
        )
    if kept:
      pairs = '; '.join(f'{name} = {self.columns[name]!r}' for name in kept)
      self.notes.insert(0, f'Costs recognised by name: {pairs} (see Layout.cost).')
    return kept


def read_costs(
  steps: Steps, columns: Mapping[str, str | None]
) -> dict[str, np.ndarray]:
  """A block's arrays by role, with NaN wherever there is no number."""
  lacking = np.full(len(steps.faults), np.nan)
  return {
    role_of(name): lacking if column is None else steps.optional(column)
    for name, column in columns.items()
  }


def _name(column: str) -> str | None:
  """'Cost Joint 1 (Nm)' gives joint_1."""
  if not (found := _COLUMN.fullmatch(column[:1000])):
    return None
  return re.sub(r'[^\w-]+', '_', found['name'].lower()).strip('_-')


def _candidates(table: Table, taken: Collection[str]) -> dict[str, list[str]]:
  found = collections.defaultdict(list)
  for column in table.columns:
    name = _name(column)
    if name and column not in taken and not _REMARKS.search(' '.join(words(column))):
      found[name].append(column)
  return dict(sorted(found.items()))


def _doubt(found: Mapping[str, list[str]], plain: str | None) -> str | None:
  if plain:  # The others may be its parts.
    return f'{plain!r} is the cost'
  for name, columns in found.items():
    if len(columns) > 1:
      return f'{limits.some(columns)} could each be {name!r}'
  if len(found) > _MOST:
    return f'{len(found)} columns look like them, and {_MOST} is the most'
  return None
