"""A report's figures. A group has one colour and marker in all of them."""

import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import lines, ticker
from matplotlib.figure import Figure

from acmelike.reporting import drawing, frontier_figure, tables
from acmelike.reporting.cells import Curve, Curves
from acmelike.reporting.statistics import Estimate
from acmelike.reporting.tables import Result

STYLE: Any = {
  'text.parse_math': False,  # A name with dollar signs is still a name.
  'text.usetex': False,
  'axes.formatter.use_mathtext': False,
  'axes.formatter.useoffset': False,
  'axes.grid': True,
  'axes.axisbelow': True,
  'axes.spines.right': False,
  'axes.spines.top': False,
  'axes.titlesize': 'medium',
  'grid.alpha': 0.3,
  'pdf.fonttype': 42,  # Publishers refuse the default, Type 3.
}
_LIMIT: Any = {'color': 'black', 'linestyle': '--', 'linewidth': 1}


def make_files(result: Result, curves: Curves) -> dict[str, bytes]:
  contents = {}
  with matplotlib.rc_context(STYLE), warnings.catch_warnings():
    warnings.filterwarnings('ignore', 'Glyph .* missing')  # The tables have the name.
    for name, figure in _figures(result, curves):
      # Without a date, so that the same runs give the same bytes.
      for kind, metadata in (('png', None), ('pdf', {'CreationDate': None})):
        file = io.BytesIO()
        figure.savefig(
          file, format=kind, dpi=150, metadata=metadata, bbox_inches='tight'
        )
        contents[f'{name}.{kind}'] = file.getvalue()
  return contents


def _figures(result: Result, curves: Curves) -> Iterator[tuple[str, Figure]]:
  styles = {x['label']: drawing.style_of(i) for i, x in enumerate(result['groups'])}
  costly = [
    (task, name)
    for task in result['tasks']
    for name in sorted(
      {
        x
        for cell in tables.cells_of(result, task).values()
        for x in cell['constraints']
      }
    )
  ]
  yield 'learning_curves', _learning_curves(result, curves, costly, styles)
  yield 'interquartile_mean', _interquartile_means(result, styles)
  if result['comparisons']:
    yield 'probability_of_improvement', _improvement(result, styles)
  if costly and result['metric'] not in {name for _, name in costly}:
    yield 'return_against_cost', _against_cost(result, costly, styles)
  if result['cost_frontiers']:
    yield 'cost_frontier', frontier_figure.draw(result['cost_frontiers'])


def _learning_curves(
  result: Result,
  curves: Curves,
  costly: Sequence[tuple[str, str]],
  styles: Mapping[str, Any],
) -> Figure:
  panels = []
  for task in result['tasks']:
    metrics = [result['metric'], *(name for own, name in costly if own == task)]
    panels += [(task, metric) for metric in dict.fromkeys(metrics)]
  figure, grid = drawing.panels(len(panels), height=3.6, legend_rows=len(styles))
  has_limit = False
  for axes, (task, metric) in zip(grid, panels, strict=True):
    cells = tables.cells_of(result, task)
    for label, cell in cells.items():
      _draw_curve(axes, curves.get((label, task, metric), {}), styles[label])
      axes.set_xlabel(cell['unit'])
    if is_cost := (task, metric) in costly:
      has_limit |= _draw_limits(axes.axhline, _limits(cells, metric), styles)
      drawing.spread_if_crowded(axes, 'y', _limits(cells, metric))
    statistic = 'mean' if is_cost else 'IQM'
    axes.set(title=drawing.wrapped(task), ylabel=f'{metric}, {statistic}')
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=''))
  _add_legend(figure, result, styles, has_limit, len(panels))
  return figure


def _draw_curve(axes: Any, curve: Curve, style: Mapping[str, Any]) -> None:
  if curve:
    values, lows, highs = np.array(
      [drawing.triple(point) for point in curve.values()]
    ).T
    axes.plot(list(curve), values, markersize=5, markevery=[-1], **style)
    axes.fill_between(list(curve), lows, highs, color=style['color'], alpha=0.2, lw=0)
    seeds = np.array([(x['lowest_seed'], x['highest_seed']) for x in curve.values()])
    seeds[[x['low'] is not None for x in curve.values()]] = np.nan  # It has a band.
    axes.plot(list(curve), seeds, color=style['color'], alpha=0.5, linewidth=0.6)


def _interquartile_means(result: Result, styles: Mapping[str, Any]) -> Figure:
  tasks, pooled = result['tasks'], result['pooled_tasks']
  figure, grid = drawing.panels(
    len(tasks) + bool(pooled), height=1.2 + 0.4 * len(styles)
  )
  for axes, task in zip(grid, tasks, strict=False):
    cells = tables.cells_of(result, task)
    for row, (label, cell) in enumerate(cells.items()):
      _draw_interval(axes, row, cell['iqm'], styles[label])
      for run in cell['runs']:
        marker = 'x' if run['diverged'] or run['unscored'] else '|'
        axes.plot(run['value'], row + 0.25, marker, color=styles[label]['color'])
    _name_rows(axes, [_named(result, label, [task], 30) for label in cells])
    axes.set(title=drawing.wrapped(task), xlabel=f'{result["metric"]}, IQM')
  if pooled:
    groups = [group for group in result['groups'] if group['pooled']]
    for row, group in enumerate(groups):
      _draw_interval(grid[-1], row, group['pooled'], styles[group['label']])
    _name_rows(grid[-1], [_named(result, g['label'], pooled, 30) for g in groups])
    title = f'{len(pooled)} tasks pooled'
    grid[-1].set(title=title, xlabel=f'normalised {result["metric"]}, IQM')
  return figure


def _improvement(result: Result, styles: Mapping[str, Any]) -> Figure:
  pairs = tables.comparisons_to_show(result)
  figure, [axes] = drawing.panels(1, height=1.2 + 0.4 * len(pairs), width=9)
  for row, pair in enumerate(pairs):
    _draw_interval(axes, row, pair['probability'], styles[pair['group']])
  for side, key in ((axes, 'group'), (axes.twinx(), 'against')):
    _name_rows(side, [_named(result, pair[key], pair['tasks'], 36) for pair in pairs])
  axes.axvline(0.5, color='0.4', linewidth=1)
  better = 'higher' if result['higher_is_better'] else 'lower'
  xlabel = f'P(left has a {better} {result["metric"]} than right)'
  axes.set(xlim=(-0.03, 1.03), xlabel=xlabel)
  return figure


def _against_cost(
  result: Result, tasks: Sequence[tuple[str, str]], styles: Mapping[str, Any]
) -> Figure:
  figure, grid = drawing.panels(len(tasks), height=4.2, legend_rows=len(styles))
  has_limit = False
  drawn: set[str] = set()
  for axes, (task, name) in zip(grid, tasks, strict=True):
    cells = tables.cells_of(result, task)
    cells = {
      label: cell for label, cell in cells.items() if name in cell['constraints']
    }
    for label, cell in cells.items():
      style = styles[label] | {'linestyle': 'none'}
      cost, values = cell['constraints'][name], [run['value'] for run in cell['runs']]
      axes.plot(cost['runs'], values, markersize=4, alpha=0.4, **style)
      (x, *across), (y, *upright) = (
        drawing.triple(cost['mean']),
        drawing.triple(cell['iqm']),
      )
      axes.plot(across, [y, y], [x, x], upright, color=style['color'])
      axes.plot(x, y, markersize=8, markeredgecolor='white', **style)
    drawn |= cells.keys()
    has_limit |= _draw_limits(axes.axvline, _limits(cells, name), styles)
    drawing.spread_if_crowded(axes, 'x', _limits(cells, name))
    axes.set(title=drawing.wrapped(task), xlabel=f'{name}, mean')
    axes.set_ylabel(f'{result["metric"]}, IQM')
  styles = {label: style for label, style in styles.items() if label in drawn}
  _add_legend(figure, result, styles, has_limit, len(tasks))
  return figure


def _limits(cells: Mapping[str, Any], metric: str) -> dict[str, Any]:
  return {k: x['constraints'].get(metric, {}).get('limit') for k, x in cells.items()}


def _draw_limits(
  draw: Any, limits: Mapping[str, Any], styles: Mapping[str, Any]
) -> bool:
  """A limit that is one group's alone, among others, takes that group's colour."""
  distinct = sorted(set(limits.values()) - {None})
  for limit in distinct:
    owners = [label for label, own in limits.items() if own == limit]
    is_own = len(owners) == 1 and len(distinct) > 1
    draw(limit, **_LIMIT | ({'color': styles[owners[0]]['color']} if is_own else {}))
  return bool(distinct)


def _draw_interval(
  axes: Any, row: int, estimate: Estimate, style: Mapping[str, Any]
) -> None:
  value, low, high = drawing.triple(estimate)
  axes.hlines(row, low, high, color=style['color'], linewidth=9, alpha=0.4)
  axes.plot(value, row, color=style['color'], marker=style['marker'])


def _name_rows(axes: Any, names: Sequence[str]) -> None:
  axes.set_yticks(range(len(names)), names)
  axes.set_ylim(len(names) - 0.4, -0.6)


def _add_legend(
  figure: Figure,
  result: Result,
  styles: Mapping[str, Any],
  has_limit: bool,
  panels: int,
) -> None:
  entries = [*styles.items(), *[('cost limit', _LIMIT)] * has_limit]
  handles = [lines.Line2D([], [], **style) for _, style in entries]
  names = [_named(result, name, result['tasks'], 60) for name, _ in entries]
  drawing.add_legend(figure, handles, names, panels)


def _named(result: Result, label: str, tasks: Iterable[str], width: int) -> str:
  """The count of failures has a line of its own, so that it is never cut off."""
  return (
    f'{drawing.wrapped(label, width)}\n{tables.failures(result, label, tasks)}'.strip()
  )
