"""What a report's figures have in common."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from acmelike.reporting.statistics import Estimate

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ('#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', '#555555')
_MARKERS = 'osD^vP'
_DASHES = ('-', '-.', ':')


def style_of(number: int) -> dict[str, Any]:
  return {
    'color': _COLOURS[number % len(_COLOURS)],
    'marker': _MARKERS[number % len(_MARKERS)],
    'linestyle': _DASHES[number // len(_COLOURS) % len(_DASHES)],
  }


def panels(
  count: int, height: float, width: float = 5.6, legend_rows: int = 0
) -> tuple[Figure, list[Any]]:
  columns = min(count, 2)
  rows = -(-count // columns)
  size = (width * columns, height * rows + 0.22 * legend_rows / columns)
  figure = Figure(figsize=size, layout='constrained')
  return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def add_legend(
  figure: Figure, handles: Sequence[Any], names: Sequence[str], num_panels: int
) -> None:
  longest = max(len(line) for name in names for line in name.splitlines())
  columns = max(1, 56 * min(num_panels, 2) // (longest + 6))
  figure.legend(
    handles, names, loc='outside lower center', ncols=columns, frameon=False
  )


def spread_if_crowded(axes: Any, which: str, limits: Mapping[str, Any]) -> None:
  """One group far over the limit would flatten those near it: go logarithmic there."""
  limit = max(x or 0 for x in limits.values())
  axis = getattr(axes, f'{which}axis')
  lowest, highest = axis.get_data_interval()
  if limit and lowest >= 0 and highest > 6 * limit:
    getattr(axes, f'set_{which}scale')('symlog', linthresh=2 * limit, linscale=1)
    doublings = int(np.log2(highest / limit)) + 1
    ticks = limit * 2.0 ** np.arange(0, doublings, -(-doublings // 7))
    axis.set_ticks([0, *ticks], [f'{tick:g}' for tick in [0, *ticks]])
    axis.set_minor_locator(ticker.NullLocator())
    getattr(axes, f'set_{which}lim')(-0.1 * limit, 1.15 * highest)
    note = f'cost axis: logarithmic above {2 * limit:g}'
    axes.annotate(
      note,
      (1, 0),
      xytext=(0, -36),
      xycoords='axes fraction',
      textcoords='offset points',
      ha='right',
      va='top',
      fontsize='small',
      color='0.4',
    )


def triple(estimate: Estimate) -> tuple[float, float, float]:
  value, low, high = estimate['value'], estimate['low'], estimate['high']
  return (value, value, value) if low is None or high is None else (value, low, high)


def wrapped(text: str, width: int = 50) -> str:
  return textwrap.fill(text, width, max_lines=3, placeholder=' ...')
