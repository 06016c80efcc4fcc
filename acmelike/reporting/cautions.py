"""Warns of whatever makes the numbers say less than they seem to."""

from collections.abc import Sequence

from acmelike.reporting.cells import COST, SAME_BUDGET, Cell
from acmelike.reporting.notes import Notes, listed

_ENOUGH_SEEDS = 5


def add_cautions(cells: Sequence[Cell], metric: str, notes: Notes) -> None:
  tasks = list(dict.fromkeys(cell.task for cell in cells))

  def name(cell: Cell) -> str:
    return cell.group.label + (f' on {cell.task}' if len(tasks) > 1 else '')

  if few := [
    f'{name(c)} ({len(c.runs)})' for c in cells if len(c.runs) < _ENOUGH_SEEDS
  ]:
    notes.warn(
      f'Too few seeds: {listed(few)}. With under {_ENOUGH_SEEDS}, intervals are much '
      'too narrow, and one seed gives none.'
      + ' If groups should be one, give --ignore=NAME.'
      * (len(few) > 1)
    )
  for cell in cells:
    if len({repr(run.record.git[-1:]) for run in cell.runs}) > 1:
      notes.warn(f'{name(cell)}: its runs come from different versions of the code.')
    if unfinished := [run for run in cell.runs if not run.finished]:
      last = min(unfinished, key=lambda run: run.rows[-1][cell.unit])
      notes.warn(
        f'{name(cell)}: {len(unfinished)} of {len(cell.runs)} runs unfinished, so all '
        f'are scored at {cell.at:,.0f} {cell.unit}. Furthest behind: {last.path}.'
      )
  for task in tasks:
    own = [cell for cell in cells if cell.task == task]
    least, most = min(c.at for c in own), max(c.at for c in own)
    if least < SAME_BUDGET * most:
      notes.warn(
        f'On {task}, groups are compared at different budgets, from {least:,.0f} to '
        f'{most:,.0f} {own[0].unit}. --at={least:.0f} takes the last value of each up '
        'to the smallest.'
      )
  if metric != COST and (over := [name(cell) for cell in cells if _is_over(cell)]):
    notes.warn(
      f'Mean cost is over the limit: {listed(over)}. The IQM and the probability of '
      'improvement take no account of cost.'
    )


def _is_over(cell: Cell) -> bool:
  costs, limit = cell.values(COST), cell.runs[0].cost_limit
  return costs is not None and limit is not None and costs.mean() > limit
