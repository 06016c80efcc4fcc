"""One HTML page that holds the whole report: no script, and no outside request."""

import base64
from collections.abc import Iterable, Mapping
from html import escape

from acmelike.reporting import tables
from acmelike.reporting.tables import Result, Table

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2, summary { font-size: 1.15rem; font-weight: 600 }
h2, details { margin: 2rem 0 .5rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem 1.25rem .25rem 0; vertical-align: top;
  border-bottom: 1px solid #ddd }
div { overflow-x: auto } p, figcaption { color: #555 }
figure { margin: 1.5rem 0 } img { max-width: 100% }
.warnings { background: #fff6e0; border-left: 4px solid #e69f00;
  padding: .6rem 1rem .6rem 2rem }
</style>"""

_CAPTIONS = {
  'learning_curves': (
    'Learning curves. Intervals are shaded; where there is none, thin lines are the '
    'lowest and the highest seed.'
  ),
  'interquartile_mean': (
    'Interquartile means and their intervals. Ticks are seeds, and crosses those with '
    'no score.'
  ),
  'return_against_cost': 'Each group with its intervals. Small marks are seeds.',
  'cost_frontier': (
    'Each recipe along its limits, which are dashed. These are the policies that the '
    'runs hand over, which need not be their last.'
  ),
  'probability_of_improvement': 'An interval that spans 0.5 shows no difference.',
}


def make_page(result: Result, figures: Mapping[str, bytes]) -> bytes:
  title = escape(f'Report on {result["metric"]}')
  scores, pairs = tables.score_tables(result), tables.comparison_tables(result)
  *of_scores, of_limits, of_pairs = (_figure(name, figures) for name in _CAPTIONS)
  warnings = ''.join(f'<li>{escape(text)}</li>' for text in result['warnings'])
  skipped = [[entry['path'], entry['reason']] for entry in result['skipped']]
  sections = [
    f'{HEAD}\n<title>{title}</title>\n<h1>{title}</h1>',
    f'<p>IQM is the interquartile mean. {tables.INTERVALS}</p>',
    f'<ul class="warnings">{warnings}</ul>' if warnings else '',
    *map(section, scores),
    *of_scores,
    *map(section, tables.frontier_tables(result)),
    of_limits,
    *map(section, pairs),
    of_pairs,
    section(Table('Skipped', [['path', 'reason'], *skipped])) if skipped else '',
    _folded(_differences(result)),
    _folded(_runs(result)),
    '</html>\n',
  ]
  return '\n'.join(filter(None, sections)).encode()


def _differences(result: Result) -> Table:
  groups = result['groups']
  rows = [['setting', *(group['label'] for group in groups)]]
  for name in sorted({name for group in groups for name in group['settings']}):
    rows.append([name, *(group['settings'].get(name, '') for group in groups)])
  return Table('Settings that differ', rows)


def _runs(result: Result) -> Table:
  rows = [['group', 'task', 'seed', result['metric'], 'state', 'path']]
  for group in result['groups']:
    for task, cell in group['tasks'].items():
      for run in cell['runs']:
        names = ('diverged', 'diverged_later', 'unscored', 'finished')
        states = [name.replace('_', ' ') for name in names if run[name]]
        state = [f'{run["value"]:.6g}', ', '.join(states) or 'unfinished']
        rows.append([group['label'], task, str(run['seed']), *state, run['path']])
  return Table('Runs', rows)


def section(table: Table) -> str:
  note = f'<p>{escape(table.note)}</p>' if table.note else ''
  return f'<h2>{escape(table.title)}</h2>\n{_table(table)}{note}'


def _folded(table: Table) -> str:
  if len(table.rows) < 2:
    return ''
  return f'<details><summary>{escape(table.title)}</summary>{_table(table)}</details>'


def _table(table: Table) -> str:
  rows = [_row(table.rows[0], 'th'), *(_row(row, 'td') for row in table.rows[1:])]
  return f'<div><table>\n{"".join(rows)}</table></div>'


def _row(texts: Iterable[str], tag: str) -> str:
  return f'<tr>{"".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)}</tr>\n'


def _figure(name: str, figures: Mapping[str, bytes]) -> str:
  if not (png := figures.get(f'{name}.png')):
    return ''
  width = int.from_bytes(png[16:20]) * 2 // 3  # So that its text matches the page's.
  source = f'data:image/png;base64,{base64.b64encode(png).decode()}'
  image = f'<img alt="{name.replace("_", " ")}" width="{width}" src="{source}">'
  return f'<figure>{image}<figcaption>{_CAPTIONS[name]}</figcaption></figure>'
