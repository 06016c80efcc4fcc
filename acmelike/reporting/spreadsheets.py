"""A report's numbers as CSV files, unrounded."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from acmelike.reporting import tables
from acmelike.reporting.cells import COST, Curves
from acmelike.reporting.tables import Result


def make_files(result: Result, curves: Curves) -> dict[str, bytes]:
  groups, runs, points = [], [], []
  cells = (cell for group in result['groups'] for cell in group['tasks'].values())
  others = sorted({name for cell in cells for name in cell['constraints']} - {COST})
  for group in result['groups']:
    for task, cell in group['tasks'].items():
      where = {'group': group['label'], 'task': task, 'metric': result['metric']}
      where |= {'unit': cell['unit'], 'at': cell['at']}
      named = {name: found['runs'] for name, found in cell['constraints'].items()}
      runs += [
        where
        | run
        | {x.removeprefix('eval/'): named[x][i] if x in named else None for x in others}
        for i, run in enumerate(cell['runs'])
      ]
      row = where | {'seeds': len(cell['runs'])}
      row |= {name: cell[name] for name in ('diverged', 'unscored')}
      row['unfinished'] = tables.count_unfinished(cell)
      for name in ('iqm', 'mean', 'cost'):
        row |= _columns(name, cell[name])
      row |= {name: cell[name] for name in ('cost_limit', 'seeds_over_limit')}
      for name in others:
        row |= _limited_columns(name, cell['constraints'].get(name, {}))
      groups.append(row)
  units = {row['task']: row['unit'] for row in groups}
  for (label, task, metric), curve in curves.items():
    where = {'group': label, 'task': task, 'metric': metric, 'unit': units[task]}
    points += [where | {'at': round(at), **point} for at, point in curve.items()]
  pooled = [
    {'group': group['label'], 'metric': result['metric']}
    | _columns('normalised_iqm', group['pooled'])
    | tables.count_runs(result, group['label'], result['pooled_tasks'])
    for group in result['groups']
    if group['pooled']
  ]
  comparisons = [
    {'group': pair['group'], 'against': pair['against'], 'tasks': len(pair['tasks'])}
    | _columns('probability', pair['probability'])
    | {
      f'{side}_{name}': count
      for side in ('group', 'against')
      for name, count in tables.count_runs(result, pair[side], pair['tasks']).items()
    }
    for pair in result['comparisons']
  ]
  sheets = {
    'groups.csv': groups,
    'runs.csv': runs,
    'learning_curves.csv': points,
    'pooled.csv': pooled,
    'comparisons.csv': comparisons,
    **_frontier_sheets(result['cost_frontiers']),
  }
  return {name: as_csv(rows) for name, rows in sheets.items() if rows}


def _frontier_sheets(frontiers: Sequence[Any]) -> dict[str, list[dict[str, Any]]]:
  points, runs = [], []
  names = sorted(
    {k for x in frontiers for point in x['points'] for k in point['costs']}
  )
  for frontier in frontiers:
    for point in frontier['points']:
      where = {name: frontier[name] for name in ('task', 'recipe', 'metric')}
      where |= {'group': point['group'], 'limit': point['limit_in_words']}
      row = where | {'seeds': len(point['runs'])}
      row |= {
        k: point[k] for k in ('seeds_confirmed', 'seeds_over_limit', 'over_limit')
      }
      row |= _columns('return', point['return'])
      for name in names:
        row |= _limited_columns(name, point['costs'].get(name, {}))
      points.append(row)
      runs += [
        where
        | {name: run[name] for name in ('path', 'seed', 'finished', 'safety')}
        | {'return': run[frontier['metric']]}
        | {name.removeprefix('eval/'): run.get(name) for name in names}
        for run in point['runs']
      ]
  return {'cost_frontier.csv': points, 'cost_frontier_runs.csv': runs}


def _limited_columns(metric: str, found: Mapping[str, Any]) -> dict[str, Any]:
  name = metric.removeprefix('eval/')
  return _columns(name, found.get('mean')) | {f'{name}_limit': found.get('limit')}


def _columns(name: str, estimate: Mapping[str, Any] | None) -> dict[str, Any]:
  keys = {name: 'value', f'{name}_low': 'low', f'{name}_high': 'high'}
  return {column: estimate and estimate[key] for column, key in keys.items()}


def as_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
  text = io.StringIO()
  # Quoted, or a spreadsheet that splits at semicolons would find new cells in a name.
  writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
  writer.writerow(rows[0])
  writer.writerows(map(_inert, row.values()) for row in rows)
  # Without the mark, Excel garbles accents.
  return text.getvalue().encode('utf-8' if text.getvalue().isascii() else 'utf-8-sig')


def _inert(value: Any) -> Any:
  """An apostrophe keeps a spreadsheet from taking text for a formula."""
  is_formula = isinstance(value, str) and value.lstrip().startswith(tuple('=+-@'))
  return f"'{value}" if is_formula else value
