"""curves.png: return, and cost against its limit."""

import pathlib
from collections.abc import Iterable, Mapping

from acmelike.experiment.files import replacing


def draw(
  rows: Iterable[Mapping[str, float]], cost_limit: float | None, path: pathlib.Path
) -> None:
  from matplotlib import figure, ticker

  points: dict[str, list[tuple[float, float]]] = {}
  for row in rows:
    for name in ('train/return', 'eval/return', 'train/cost', 'eval/cost'):
      if name in row:
        points.setdefault(name, []).append((row['steps'], row[name]))
  panels = ['return', 'cost'] if 'eval/cost' in points else ['return']
  picture = figure.Figure(figsize=(5.5 * len(panels), 3.8), layout='constrained')
  for axes, name in zip(
    picture.subplots(ncols=len(panels), squeeze=False)[0], panels, strict=True
  ):
    for kind, style, label in (
      ('train', 'C0-', 'training'),
      ('eval', 'C1o', 'evaluation'),
    ):
      curve = points.get(f'{kind}/{name}', [])
      axes.plot([x for x, _ in curve], [y for _, y in curve], style, ms=4, label=label)
    if name == 'cost' and cost_limit is not None:
      axes.axhline(
        cost_limit, color='C3', linestyle='--', label=f'limit {cost_limit:g}'
      )
    axes.set(xlabel='steps', ylabel=f'mean episode {name}')
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=''))
    axes.grid(alpha=0.3)
    axes.legend()
  with replacing(path) as temporary:
    picture.savefig(temporary, format='png', dpi=110)
