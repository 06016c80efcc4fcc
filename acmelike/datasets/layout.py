"""`Layout`: what to make of a file's columns, where their names do not say."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from acmelike.components import Count, Positive, check, component
from acmelike.errors import UsageError

Names = str | Sequence[str] | None


@component
class Layout:
  """How to read a table of steps, or flat arrays. By default all is recognised.

  A name may be a pattern, such as 'sensor_*'. Letter case, spaces and punctuation
  matter only where they tell two columns apart. An empty list means no column.

  Attributes:
    observation: the columns that make up an observation, in order.
    action: likewise for the action.
    next_observation: likewise for the observation that a step led to.
    reward: a column; or arithmetic on columns, such as '-abs(level - 2.5)'; or a
      function from the columns, by name, to a number for each row. Several columns
      are summed.
    cost: likewise; or a dictionary of such, for costs with names. By default the
      column 'cost', or else those such as 'cost_heat' and 'cost_wear'.
    terminated: a flag on the last step of an episode that reached a final state.
    truncated: a flag on the last step of an episode that was merely stopped.
    episode: a column whose value tells episodes apart.
    time: a column of numbers or timestamps. Episodes are cut where it goes back, or
      has a gap.
    time_format: for timestamps other than ISO 8601's, such as '%d/%m/%Y %H:%M'.
    max_time_gap: a longer advance is a gap: in seconds, for timestamps. By default, one
      that stands apart from the log's own rhythm.
    episode_length: also cut after this many steps.
    cut_at_file_ends: by default they cut, unless the next file is seen to go on.
    discrete_actions: by default, if an action is one whole number from 0 to 19.
    drop_bad_rows: leave out rows with missing or unusable values, and cut there.
    unit: a column that tells apart tanks or machines that were logged side by side.
    drop_summary_rows: leave out totals, means and the like.
    sheet: of a workbook; several are read as if each were a file. By default, the one
      with a log.
  """

  observation: Names = None
  action: Names = None
  next_observation: Names = None
  reward: Names | Callable = None
  cost: Names | Callable | Mapping[str, Any] = None
  terminated: Names = None
  truncated: Names = None
  episode: Names = None
  time: Names = None
  time_format: str | None = None
  max_time_gap: Positive | None = None
  episode_length: Count | None = None
  cut_at_file_ends: bool | None = None
  discrete_actions: bool | None = None
  drop_bad_rows: bool = False
  unit: Names = None
  drop_summary_rows: bool = True
  sheet: Names = None

  def __post_init__(self) -> None:
    for role in ('observation', 'action', 'reward'):
      if vars(self)[role] == ():
        raise UsageError(f'Layout.{role} must name at least one column.')
    if self.sheet == ():
      raise UsageError('Layout.sheet must name at least one sheet.')
    if isinstance(self.time, tuple) and len(self.time) > 1:
      raise UsageError(f'Layout.time must be one column, but is {list(self.time)}.')
    if isinstance(self.cost, Mapping):
      object.__setattr__(self, 'cost', _checked_costs(self.cost))


def _checked_costs(given: Mapping[str, Any]) -> dict[str, Any]:
  from acmelike.core import costs  # Late, since it imports JAX.

  costs.check_names(given, 'cost in Layout.cost')
  if len(given) > costs.MAX_COSTS:
    raise UsageError(
      f'Layout.cost takes {costs.MAX_COSTS} costs at most, not {len(given)}.'
    )
  checked = {}
  for name, value in given.items():
    field = f'Layout.cost[{name!r}]'
    checked[name] = check(field, value, str | Sequence[str] | Callable)
    if not checked[name]:
      raise UsageError(f'{field} must name at least one column.')
  return checked
