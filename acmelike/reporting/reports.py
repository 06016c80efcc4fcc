"""From folders of runs to a report."""

import collections
import dataclasses
import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any, NoReturn

from acmelike.errors import UsageError, listing, suggest
from acmelike.reporting import destination, figures, page, results, search, spreadsheets
from acmelike.reporting.cautions import add_cautions
from acmelike.reporting.cells import learning_curves, make_cells
from acmelike.reporting.frontiers import make_frontiers
from acmelike.reporting.grouping import group_runs
from acmelike.reporting.notes import Notes, printable
from acmelike.reporting.runs import Run, read_run
from acmelike.reporting.tasks import name_tasks
from acmelike.utils.arguments import AnyPath, as_list

_DEFAULT_METRICS = (
  'eval/score',
  'eval/return',
  'eval/policy_value',
  'validation/diffusion_loss',
)


def report(
  folders: Sequence[AnyPath] | AnyPath,
  *,
  output: AnyPath | None = None,
  metric: str | None = None,
  at: float | None = None,
  ignore: Sequence[str] | str = (),
  by_folder: bool = False,
) -> dict[str, Any]:
  """Does what `acmelike report` does; the arguments are its flags.

  Args:
    folders: run directories, or folders that hold them.
    output: by default report/ in the one folder given, or else in the working one.
    metric: a key of metrics.jsonl. By default the score, or else the return.
    at: scores runs at this many steps (offline, updates), and not at their ends.
    ignore: bindings or macros whose values do not set groups apart.
    by_folder: each of `folders` has groups of its own, as before and after an edit.

  Returns:
    Plain JSON: 'groups', 'comparisons', 'cost_frontiers', 'warnings', 'files' and more.

  Raises:
    UsageError: no run can be used, an argument is wrong, or a file is in the way.
  """
  paths = [_existing(folder) for folder in as_list(folders)]
  if not paths:
    raise UsageError('Name a folder of runs, such as runs/.')
  if at is not None and not (isinstance(at, int | float) and 0 < at < math.inf):
    raise UsageError(f'--at must be a positive number of steps, but is {at!r}.')
  if output is None:
    output = paths[0] / 'report' if len(paths) == 1 else 'report'

  notes = Notes()
  runs = _read_runs(paths, notes)
  metric = _choose_metric(runs, metric)
  task_of = name_tasks(runs)
  folder_of = {
    run: printable(next(path for path in paths if run.path.is_relative_to(path)))
    for run in (runs if by_folder else ())
  }
  groups = group_runs(task_of, as_list(ignore), folder_of)
  cells = make_cells(groups, task_of, metric, at, notes)
  if not cells:
    _give_up('No run can be scored.', notes)
  add_cautions(cells, metric, notes)
  result = results.summarize(groups, cells, metric, notes)
  # A run hands a policy over at its end, and keeps no record of those before.
  result['cost_frontiers'] = [] if at else make_frontiers(cells, notes)
  result |= dataclasses.asdict(notes)

  curves = learning_curves(cells, metric)
  pictures = figures.make_files(result, curves)
  contents = {'report.html': page.make_page(result, pictures)}
  contents |= spreadsheets.make_files(result, curves) | pictures
  written = destination.write(pathlib.Path(os.path.expanduser(output)), contents)
  return result | {'files': [printable(path) for path in written]}


def _existing(folder: str) -> pathlib.Path:
  path = pathlib.Path(os.path.expanduser(folder))
  if os.path.isfile(path):
    raise UsageError(f'{path} is a file. Name a run directory, or a folder of them.')
  if not os.path.isdir(path):
    beside = path.parent.glob('*/') if os.path.isdir(path.parent) else ()
    hint = suggest(str(path), map(str, beside))
    raise UsageError(f'There is no folder {path}.{hint}')
  return path


def _read_runs(folders: Sequence[pathlib.Path], notes: Notes) -> list[Run]:
  runs, paths = [], search.find_runs(folders, notes)
  for path in paths:
    try:
      runs.append(read_run(path, notes))
    except UsageError as error:
      notes.skip(path, str(error).splitlines()[0].replace(f'{path}{os.sep}', ''))
  if not runs:
    where = ', '.join(map(str, folders))
    _give_up(f'Found no run to report on in {where}.', notes)
  if unread := len(paths) - len(runs):
    notes.warn(
      f'{unread} of {len(paths)} runs cannot be read, and count for no group. If they '
      'failed, the rest make their groups look better than they are.'
    )
  return runs


def _give_up(message: str, notes: Notes) -> NoReturn:
  reasons = [f'{x["path"]}: {x["reason"]}' for x in reversed(notes.skipped)]
  raise UsageError(listing(message, reasons))


def _choose_metric(runs: Sequence[Run], asked: str | None) -> str:
  counts = collections.Counter(name for run in runs for name in run.metrics)
  metric = asked or max(_DEFAULT_METRICS, key=counts.__getitem__)
  if metric not in counts:
    if all(run.divergence for run in runs) and not asked:
      raise UsageError(
        f'Every run diverged before it was evaluated: {len(runs)} in all.'
      )
    hint = suggest(asked, counts) if asked else ''
    hint = hint or f' Give --metric one of: {printable(", ".join(sorted(counts)))}.'
    raise UsageError(f'No run has {repr(asked) if asked else "an evaluation"}.{hint}')
  return metric
