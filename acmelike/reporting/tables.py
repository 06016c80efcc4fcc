"""A report's tables as text, which the terminal and the page share."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from acmelike.evaluation.bootstrap import CONFIDENCE
from acmelike.reporting.statistics import Estimate

INTERVALS = (
  f'Brackets hold {CONFIDENCE:.0%} intervals, where the seeds can support one.'
)
_MAX_PAIRS = 15
_MAX_SKIPPED = 20

Result = Mapping[str, Any]


class Table(NamedTuple):
  title: str
  rows: list[list[str]]  # The first is the heading.
  note: str = ''


def in_words(result: Result) -> str:
  """What `acmelike report` prints."""
  tables = [*score_tables(result), *frontier_tables(result), *comparison_tables(result)]
  skipped = [f'Skipped {s["path"]}: {s["reason"]}' for s in result['skipped']]
  if (more := len(skipped) - _MAX_SKIPPED) > 0:
    skipped[_MAX_SKIPPED:] = [f'Skipped {more} more, which the page lists.']
  paragraphs = [
    *map(aligned, tables),
    f'IQM is the interquartile mean. {INTERVALS}',
    '\n'.join(skipped),
    '\n'.join(f'Warning: {warning}' for warning in result['warnings']),
    f'The full report is {result["files"][0]}',
  ]
  return '\n\n'.join(filter(None, paragraphs))


def cells_of(result: Result, task: str) -> dict[str, Any]:
  """By label, the results of the groups that ran the task."""
  return {g['label']: g['tasks'][task] for g in result['groups'] if task in g['tasks']}


def count_unfinished(cell: Mapping[str, Any]) -> int:
  return sum(not _has_ended(run) for run in cell['runs'])


def _has_ended(run: Mapping[str, Any]) -> bool:
  return run['finished'] or run['diverged'] or run['diverged_later']


def count_runs(result: Result, label: str, tasks: Iterable[str]) -> dict[str, int]:
  """A group's runs on these tasks, and how many of them fall short, by cause."""
  cells = [cell for task in tasks if (cell := cells_of(result, task).get(label))]
  return {
    'runs': sum(len(cell['runs']) for cell in cells),
    'diverged': sum(cell['diverged'] for cell in cells),
    'unscored': sum(cell['unscored'] for cell in cells),
    'unfinished': sum(
      not (_has_ended(run) or run['unscored']) for cell in cells for run in cell['runs']
    ),
    'over_limit': sum(cell['seeds_over_limit'] or 0 for cell in cells),
  }


def failures(result: Result, label: str, tasks: Iterable[str]) -> str:
  """Such as '3 of 6 diverged'; empty if there are none."""
  counts = count_runs(result, label, tasks)
  runs = counts.pop('runs')
  return ', '.join(
    f'{count} of {runs} {cause.replace("_", " ")}'
    for cause, count in counts.items()
    if count
  )


def _named(result: Result, label: str, tasks: Iterable[str]) -> str:
  return f'{label} ({text})' if (text := failures(result, label, tasks)) else label


def score_tables(result: Result) -> list[Table]:
  tables = [_of_task(result, task) for task in result['tasks']]
  if pooled := result['pooled_tasks']:
    rows = [
      [_named(result, group['label'], pooled), _shown(group['pooled'])]
      for group in result['groups']
      if group['pooled']
    ]
    ranges = [f'{t}, {r[0]:.4g} to {r[1]:.4g}' for t, r in pooled.items() if r]
    note = (
      'On each task, 0 and 1 are the lowest and highest value of any run here, at any '
      f'time: {"; ".join(ranges)}.'
      if ranges
      else f'These scores are normalised already: {"; ".join(pooled)}.'
    )
    title = f'{len(pooled)} tasks pooled: normalised {result["metric"]}'
    tables.append(Table(title, [['group', 'IQM'], *rows], note))
  return tables


def frontier_tables(result: Result) -> list[Table]:
  """One for each task on which a recipe has several cost limits."""
  tables = []
  for task in dict.fromkeys(x['task'] for x in result['cost_frontiers']):
    own = [x for x in result['cost_frontiers'] if x['task'] == task]
    points = [(x['recipe'], point) for x in own for point in x['points']]
    names = sorted({name for _, point in points for name in point['costs']})
    rows = [
      ['recipe', 'limit', 'seeds', 'confirmed', 'over', f'IQM of {own[0]["metric"]}']
    ]
    rows[0] += [
      'mean ' + name.removeprefix('eval/').replace('_', ' ') for name in names
    ]
    for recipe, point in points:
      counts = len(point['runs']), point['seeds_confirmed'], point['seeds_over_limit']
      means = (point['costs'].get(name, {}).get('mean') for name in names)
      figures = map(_shown, (point['return'], *means))
      rows.append([recipe, point['limit_in_words'], *map(str, counts), *figures])
    note = (
      'Of the policies that the runs hand over. A run that has none counts as over.'
    )
    tables.append(Table(f'{task}: return against cost', rows, note))
  return tables


def comparison_tables(result: Result) -> list[Table]:
  """One, or none if no two groups share a task."""
  shown = comparisons_to_show(result)
  if not shown:
    return []
  rows = [['group', 'against', 'probability', 'tasks']]
  for pair in shown:
    probability = _shown(pair['probability'], '.2f')
    names = [_named(result, pair[x], pair['tasks']) for x in ('group', 'against')]
    rows.append([*names, probability, str(len(pair['tasks']))])
  better = 'higher' if result['higher_is_better'] else 'lower'
  note = f'The probability that a run has a {better} {result["metric"]} than the other.'
  if any(failures(result, x['label'], result['tasks']) for x in result['groups']):
    note += (
      '\nA run with no score loses to any with one. On return or score, one over the '
      'cost limit loses to any less far over.'
    )
  if len(shown) < len(result['comparisons']):
    note += ' comparisons.csv has every pair.'
  return [Table('Probability of improvement', rows, note)]


def comparisons_to_show(result: Result) -> list[Any]:
  """Of many pairs, only those of the group that wins most."""
  pairs = result['comparisons']
  if len(pairs) <= _MAX_PAIRS:
    return pairs
  [(leader, _)] = collections.Counter(pair['group'] for pair in pairs).most_common(1)
  return [pair for pair in pairs if leader in (pair['group'], pair['against'])]


def _of_task(result: Result, task: str) -> Table:
  cells = cells_of(result, task)
  unit = next(iter(cells.values()))['unit']
  rows = [['group', 'seeds', 'diverged', 'unscored', unit, 'IQM', 'range of seeds']]
  names = sorted({name for cell in cells.values() for name in cell['constraints']})
  for name in names:
    rows[0] += ['mean ' + name.removeprefix('eval/').replace('_', ' '), 'limit']
  rows[0] += ['seeds over']
  for label, cell in cells.items():
    unfinished = count_unfinished(cell)
    seeds = f'{len(cell["runs"])}' + f' ({unfinished} unfinished)' * bool(unfinished)
    counts = [seeds, *(str(cell[name] or '') for name in ('diverged', 'unscored'))]
    row = [label, *counts, f'{cell["at"]:,}', _shown(cell['iqm']), _range(cell)]
    for found in (cell['constraints'].get(name, {}) for name in names):
      limit = found.get('limit')
      row += [_shown(found.get('mean')), '' if limit is None else f'{limit:g}']
    over = cell['seeds_over_limit']
    rows.append([*row, '' if over is None else str(over)])
  columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
  rows = [list(row) for row in zip(*columns, strict=True)]
  return Table(f'{task}: {result["metric"]}', rows)


def _range(cell: Mapping[str, Any]) -> str:
  values, style = [run['value'] for run in cell['runs']], _style(cell['iqm']['value'])
  return f'{min(values):{style}} to {max(values):{style}}' if len(values) > 1 else ''


def _style(value: float) -> str:
  return ',.0f' if 1e3 <= abs(value) < 1e12 else '.4g'


def _shown(estimate: Estimate | None, style: str = '') -> str:
  if estimate is None:
    return ''
  value, low, high = estimate['value'], estimate['low'], estimate['high']
  style = style or _style(value)
  bounds = '' if low is None else f' [{low:{style}}, {high:{style}}]'
  return f'{value:{style}}{bounds}'


def aligned(table: Table) -> str:
  widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
  lines = ['  ' + '  '.join(map(str.ljust, row, widths)).rstrip() for row in table.rows]
  return '\n'.join(filter(None, [table.title, *lines, table.note]))
