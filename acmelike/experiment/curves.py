"""curves.png: score, return, cost against its limit, and the fit to a dataset."""

import pathlib
from collections.abc import Iterable, Mapping

from acmelike.experiment.files import replacing

# For each panel, the metrics that it shows as a line and as dots, and their labels.
_PANELS = {
  'held-out score': {'eval/baseline_score': 'baseline', 'eval/score': 'evaluation'},
  'mean episode return': {'train/return': 'training', 'eval/return': 'evaluation'},
  'mean episode cost': {'train/cost': 'training', 'eval/cost': 'evaluation'},
  'imitation loss': {
    'learner/imitation_loss': 'training',
    'validation/imitation_loss': 'validation',
  },
}


def draw(
  rows: Iterable[Mapping[str, float]],
  against: str,
  cost_limit: float | None,
  path: pathlib.Path,
) -> None:
  """`against` is the metric on the x axis."""
  from matplotlib import figure, ticker

  points: dict[str, list[tuple[float, float]]] = {}
  phase_ends: dict[float, float] = {}
  names: set[str] = set()
  for row in rows:
    names |= row.keys()
    phase_ends[row.get('phase', 0)] = row[against]
    for name in row.keys() & {name for panel in _PANELS.values() for name in panel}:
      points.setdefault(name, []).append((row[against], row[name]))
  if 'eval/levels' not in names:  # A D4RL score only repeats the return.
    points.pop('eval/score', None)
  titles = [title for title, panel in _PANELS.items() if panel.keys() & points.keys()]
  if not titles:
    return
  picture = figure.Figure(figsize=(5.5 * len(titles), 3.8), layout='constrained')
  for axes, title in zip(
    picture.subplots(ncols=len(titles), squeeze=False)[0], titles, strict=True
  ):
    for (name, label), style in zip(
      _PANELS[title].items(), ('C0-', 'C1o'), strict=True
    ):
      if name in points:
        axes.plot(*zip(*points[name], strict=True), style, ms=4, label=label)
    if 'cost' in title and cost_limit is not None:
      axes.axhline(
        cost_limit, color='C3', linestyle='--', label=f'limit {cost_limit:g}'
      )
    for end in list(phase_ends.values())[:-1]:
      axes.axvline(end, color='0.5', linestyle=':', label='next phase')
    axes.set(xlabel=against, ylabel=title)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=''))
    axes.grid(alpha=0.3)
    axes.legend()
  with replacing(path) as temporary:
    picture.savefig(temporary, format='png', dpi=110)
