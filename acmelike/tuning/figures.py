"""A study's figures. A trial's mark shows how it ended, in all of them."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib import lines, ticker
from matplotlib.figure import Figure

from acmelike.reporting.drawing import style_of
from acmelike.reporting.figures import STYLE
from acmelike.tuning import tables
from acmelike.tuning.ranges import Choices, Range
from acmelike.tuning.spaces import Space
from acmelike.tuning.tables import Found

_BLUE, _RED, _GREEN, _PINK, _ORANGE, _, _GREY = (style_of(n)['color'] for n in range(7))
_MARKS: dict[str, dict[str, Any]] = {
  'finished': {'color': _BLUE, 'marker': 'o'},
  'pruned': {'color': _GREY, 'marker': 'v', 'markerfacecolor': 'none'},
  'unconfirmed': {'color': _PINK, 'marker': 'o', 'markerfacecolor': 'none'},
  'unsupported': {'color': _PINK, 'marker': 'D', 'markerfacecolor': 'none'},
  'over the limit': {'color': _RED, 'marker': '^', 'markerfacecolor': 'none'},
  'no result': {'color': _RED, 'marker': 'x'},
  'untuned': {'color': _ORANGE, 'marker': 's'},
  'winner': {'color': _GREEN, 'marker': '*', 'markersize': 14},
}


def make_files(found: Found, space: Space) -> dict[str, bytes]:
  contents = {}
  with matplotlib.rc_context(STYLE), warnings.catch_warnings(action='ignore'):
    drawn = {'trials': _trials(found), 'settings': _settings(found, space)}
    for name, figure in drawn.items():
      kinds = {_kind(found, trial) for trial in found['trials']}
      marks = {kind: mark for kind, mark in _MARKS.items() if kind in kinds}
      handles = [lines.Line2D([], [], ls='', **x) for x in marks.values()]
      figure.legend(handles, marks, loc='outside lower center', ncols=8, frameon=False)
      figure.savefig(file := io.BytesIO(), format='png', dpi=130)
      contents[f'{name}.png'] = file.getvalue()
  return contents


def _trials(found: Found) -> Figure:
  figure = Figure(figsize=(11, 4), layout='constrained')
  order, curves = figure.subplots(1, 2)
  for trial in _from_the_worst(found):
    _mark(order, found, trial, trial['number'])
    kind, points = _kind(found, trial), [x for x in trial['curve'] if x[1] is not None]
    stands_out = kind in ('winner', 'untuned')
    style = {'lw': 2.2, 'zorder': 3} if stands_out else {'lw': 0.8, 'alpha': 0.5}
    marker = '.' if len(points) == 1 else ''
    curves.plot(
      *zip(*points, strict=True), color=_MARKS[kind]['color'], marker=marker, **style
    )
  order.set(xlabel='trial', ylabel=found['metric'])
  order.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
  curves.set(xlabel=found['unit'], ylabel=found['metric'])
  curves.xaxis.set_major_formatter(ticker.EngFormatter(sep=''))
  return figure


def _settings(found: Found, space: Space) -> Figure:
  names = tables.by_importance(found)
  columns = min(len(names), 3)
  rows = -(-len(names) // columns)
  figure = Figure(figsize=(11, 0.4 + 3 * rows), layout='constrained')
  for index, name in enumerate(names, 1):
    axes = figure.add_subplot(rows, columns, index)
    for trial in _from_the_worst(found):
      if (x := space[name].coordinate(trial['values'].get(name, ''))) is not None:
        _mark(axes, found, trial, x)
    _label_axis(axes, name, space[name])
    axes.set_ylabel(found['metric'])
    if shares := found['importances']:
      axes.set_title(f'importance {shares[name]:.0%}')
  return figure


def _label_axis(axes: Any, name: str, values: Range) -> None:
  if isinstance(values, Choices):
    labels = [textwrap.shorten(x, 30, placeholder='...') for x in values.values]
    is_crowded = sum(map(len, labels)) > 30
    axes.set_xticks(range(len(labels)), labels, rotation=30 * is_crowded)
    axes.set_xlim(-0.5, len(labels) - 0.5)
  elif values.is_logarithmic:
    axes.set_xscale('log')
    ends = [values.coordinate(repr(x)) or 0 for x in (values.low, values.high)]
    inner = [float(f'{x:.1g}') for x in np.geomspace(ends[0], ends[1], 4)[1:-1]]
    ticks = dict.fromkeys(map(values.value_at, [*ends, *inner]))
    axes.set_xticks([*map(values.coordinate, ticks)], [f'{float(x):g}' for x in ticks])
    axes.xaxis.set_inverted(ends[0] > ends[1])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
  axes.set_xlabel(name)


def _from_the_worst(found: Found) -> list[Found]:
  return sorted(found['trials'], key=lambda trial: -trial['rank'])


def _kind(found: Found, trial: Found) -> str:
  if trial['value'] is None:
    return 'no result'
  if trial['rank'] == 1 or not trial['number']:
    return 'winner' if trial['rank'] == 1 else 'untuned'
  return trial['standing'] if trial['standing'] in _MARKS else trial['state']


def _mark(axes: Any, found: Found, trial: Found, x: float) -> None:
  """One with no result lies on the edge of the worst values."""
  style = _MARKS[_kind(found, trial)]
  if trial['value'] is None:
    edge = axes.get_xaxis_transform()
    axes.plot(x, float(found['minimize']), transform=edge, clip_on=False, **style)
  else:
    axes.plot(x, trial['value'], **style)
