"""Draws return against cost: a panel for each task and cost, a line for each recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import lines
from matplotlib.figure import Figure

from acmelike.reporting import drawing
from acmelike.reporting.handed_over import OVER

_KEY: dict[str, Any] = {
  'mean over its limit': {'marker': 'o', 'markerfacecolor': 'white', 'markersize': 8},
  'a seed': {'marker': '.'},
  'a seed over its limit': {'marker': 'x', 'markersize': 5},
  "a point's limit": {'marker': '|', 'markersize': 11, 'linestyle': ':'},
}


def draw(frontiers: Sequence[Mapping[str, Any]]) -> Figure:
  recipes = dict.fromkeys(frontier['recipe'] for frontier in frontiers)
  styles = {recipe: drawing.style_of(i) for i, recipe in enumerate(recipes)}
  panels = dict.fromkeys(
    (x['task'], name)
    for x in frontiers
    for point in x['points']
    for name in point['costs']
  )
  entries = styles | {
    k: {'color': '0.3', 'linestyle': 'none'} | x for k, x in _KEY.items()
  }
  figure, grid = drawing.panels(len(panels), height=4.4, legend_rows=len(entries) // 2)
  for axes, (task, name) in zip(grid, panels, strict=True):
    limits: dict[str, float | None] = {}
    for frontier in (x for x in frontiers if x['task'] == task):
      points = [point for point in frontier['points'] if name in point['costs']]
      _draw_recipe(axes, points, name, frontier['metric'], styles[frontier['recipe']])
      limits |= {point['group']: point['costs'][name]['limit'] for point in points}
      axes.set_ylabel(f'{frontier["metric"].removeprefix("eval/")}, IQM')
    for limit in sorted({x for x in limits.values() if x is not None}):
      axes.axvline(limit, color='0.6', linestyle='--', linewidth=0.8, zorder=1)
      above = axes.get_xaxis_transform()
      axes.text(limit, 1.01, f'{limit:g}', transform=above, ha='center', color='0.4')
    axes.grid(False, axis='x')
    drawing.spread_if_crowded(axes, 'x', limits)
    axes.set_title(drawing.wrapped(task), pad=20)
    axes.set_xlabel(f'{name.removeprefix("eval/").replace("_", " ")}, mean')
  drawing.add_legend(
    figure,
    [lines.Line2D([], [], **style) for style in entries.values()],
    [drawing.wrapped(name, 60) for name in entries],
    len(panels),
  )
  return figure


def _draw_recipe(
  axes: Any, points: Sequence[Any], name: str, gain: str, style: Mapping[str, Any]
) -> None:
  colour, own = style['color'], [point['costs'][name] for point in points]
  xs, ys = [x['mean']['value'] for x in own], [x['return']['value'] for x in points]
  axes.plot(xs, ys, color=colour, linestyle=style['linestyle'])
  limits = [cost['limit'] for cost in own]
  for point, cost in zip(points, own, strict=True):
    for run in point['runs']:
      mark = _KEY['a seed over its limit' if run['safety'] == OVER else 'a seed']
      axes.plot(run[name], run[gain], color=colour, alpha=0.6, **mark)
    (x, *across), (y, *upright) = map(drawing.triple, (cost['mean'], point['return']))
    axes.plot(across, [y, y], [x, x], upright, color=colour, linewidth=1, alpha=0.5)
    if (limit := cost['limit']) is not None:
      axes.plot(
        [x, limit], [y, y], color=colour, markevery=[1], **_KEY["a point's limit"]
      )
    face = 'white' if point['over_limit'] else colour
    axes.plot(
      x, y, style['marker'], color=colour, markerfacecolor=face, markersize=8, zorder=3
    )
    if point['cost_limit'] is not None and (limit is None or limits.count(limit) > 1):
      axes.annotate(  # Its limit in this panel does not say which point it is.
        point['limit_in_words'],
        (x, y),
        xytext=(6, -12),
        textcoords='offset points',
        fontsize='x-small',
        color=colour,
      )
