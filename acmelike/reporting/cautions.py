"""Warns of whatever makes the numbers say less than they seem to."""

from collections.abc import Sequence

from acmelike.evaluation.bootstrap import FEWEST_FOR_A_MEAN
from acmelike.reporting.cells import COST, SAME_BUDGET, Cell
from acmelike.reporting.notes import Notes, listed
from acmelike.reporting.statistics import FEWEST_FOR_AN_IQM


def add_cautions(cells: Sequence[Cell], metric: str, notes: Notes) -> None:
  tasks = list(dict.fromkeys(cell.task for cell in cells))

  def name(cell: Cell) -> str:
    return cell.group.label + (f' on {cell.task}' if len(tasks) > 1 else '')

  few = [f'{name(c)} ({len(c.runs)})' for c in cells if len(c.runs) < FEWEST_FOR_AN_IQM]
  if few:
    hint = ' If groups should be one, give --ignore=NAME.' if len(few) > 1 else ''
    notes.warn(
      f'Too few seeds: {listed(few)}. An interval needs {FEWEST_FOR_AN_IQM} for the '
      f'IQM, and {FEWEST_FOR_A_MEAN} for a mean.{hint}'
    )
  for cell in cells:
    if len({repr(run.record.git[-1:]) for run in cell.runs}) > 1:
      notes.warn(f'{name(cell)}: its runs come from different versions of the code.')
    worst = f'Each counts as {cell.worst[metric]:.4g}, the worst value on the task.'
    of_all = f'of {len(cell.runs)} seeds'
    if cell.diverged:
      notes.warn(f'{name(cell)}: {len(cell.diverged)} {of_all} diverged. {worst}')
    if cell.unscored:
      notes.warn(
        f'{name(cell)}: {len(cell.unscored)} {of_all} have no score at {cell.at:,.0f} '
        f'{cell.unit}, such as {cell.unscored[0].path}. {worst} If they are still '
        'running, report again later, or give an earlier --at.'
      )
    if metric == 'eval/policy_value' and any(
      f'{metric}_low' not in run.metrics for run in cell.scored
    ):
      notes.warn(f'{name(cell)}: the log cannot support some of its estimated values.')
    if later := [run for run in cell.scored if run.divergence]:
      notes.warn(f'{name(cell)}: {len(later)} {of_all} diverged after this point.')
    if early := [
      x for x in cell.scored if x.stopped and x.reached(cell.unit) < cell.at
    ]:
      notes.warn(
        f'{name(cell)}: callbacks stopped {len(early)} {of_all} before {cell.at:,.0f} '
        f'{cell.unit}. Each keeps its last value from then on.'
      )
    if unfinished := [run for run in cell.scored if not run.has_ended]:
      last = min(unfinished, key=lambda run: run.reached(cell.unit))
      notes.warn(
        f'{name(cell)}: {len(unfinished)} of {len(cell.runs)} runs unfinished, so all '
        f'are scored at {cell.at:,.0f} {cell.unit}. Furthest behind: {last.path}.'
      )
  for task in tasks:
    own = [cell for cell in cells if cell.task == task and cell.scored]
    budgets = [cell.at for cell in own]
    least, most = min(budgets, default=0), max(budgets, default=0)
    if least < SAME_BUDGET * most:
      notes.warn(
        f'On {task}, groups are compared at different budgets, from {least:,.0f} to '
        f'{most:,.0f} {own[0].unit}. --at={least:.0f} takes the last value of each up '
        'to the smallest.'
      )
  if metric != COST and (over := [name(cell) for cell in cells if _is_over(cell)]):
    notes.warn(
      f'Mean cost is over the limit: {listed(over)}. The IQM does not show that.'
    )


def _is_over(cell: Cell) -> bool:
  each = cell.constraints.values()
  return any(limit is not None and x.mean() > limit for x, limit in each)
