"""curves.png: score, return, cost and its limit, the fit to a dataset, and trials."""

import pathlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from acmelike.core import costs
from acmelike.runs.files import replacing

_STYLES = 'C0-', 'C1o'
_OF_COSTS = re.compile(r'(train|eval)/(cost|share_over_limit|cvar)(/|$)')
# For each panel, the metrics that it shows as a line and as dots, and their labels.
_PANELS = {
  'held-out score': {'eval/baseline_score': 'baseline', 'eval/score': 'evaluation'},
  'mean episode return': {'train/return': 'training', 'eval/return': 'evaluation'},
  'return over all trials of a held-out task': {
    'eval/wiped_return': 'memory wiped',
    'eval/task_return': 'with memory',
  },
  'imitation loss': {
    'learner/imitation_loss': 'training',
    'validation/imitation_loss': 'validation',
  },
  'diffusion loss': {
    'learner/diffusion_loss': 'training',
    'validation/diffusion_loss': 'validation',
  },
}


def draw(
  rows: Iterable[Mapping[str, float]],
  against: str,
  limits: costs.Limits | None,
  path: pathlib.Path,
) -> None:
  """`against` is the metric on the x axis."""
  from matplotlib import figure, ticker

  points: dict[str, list[tuple[float, float]]] = {}
  phase_ends: dict[float, float] = {}
  names: set[str] = set()
  shown = {name for panel in _PANELS.values() for name in panel}
  by_trial: dict[str, list[float]] = {}
  for row in rows:
    names |= row.keys()
    by_trial = _by_trial(row) or by_trial
    phase_ends[row.get('phase', 0)] = row[against]
    for name in filter(lambda x: x in shown or _OF_COSTS.match(x), row):
      points.setdefault(name, []).append((row[against], row[name]))
  if 'eval/levels' not in names:  # A D4RL score only repeats the return.
    points.pop('eval/score', None)
  if by_trial:  # These episodes have other lengths than those of training.
    points['eval/task_return'] = points.pop('eval/return')
  of_costs, lines = _cost_panels(names, limits)
  every = _PANELS | of_costs
  titles = [title for title, panel in every.items() if panel.keys() & points.keys()]
  if not titles:
    return
  count = len(titles) + bool(by_trial)
  picture = figure.Figure(figsize=(5.5 * count, 3.8), layout='constrained')
  panels = list(picture.subplots(ncols=count, squeeze=False)[0])
  if by_trial:
    _draw_trials(panels.pop(), by_trial)
  for axes, title in zip(panels, titles, strict=True):
    for (name, label), style in zip(every[title].items(), _STYLES, strict=True):
      if name in points:
        axes.plot(*zip(*points[name], strict=True), style, ms=4, label=label)
    if (limit := lines.get(title)) is not None:
      axes.axhline(limit, color='C3', ls='--', label=f'limit {limit:g}')
    for end in list(phase_ends.values())[:-1]:
      axes.axvline(end, color='0.5', linestyle=':', label='next phase')
    axes.set(xlabel=against, ylabel=title)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=''))
    axes.grid(alpha=0.3)
    axes.legend()
  with replacing(path) as temporary:
    picture.savefig(temporary, format='png', dpi=110)


def _cost_panels(
  names: set[str], limits: costs.Limits | None
) -> tuple[dict[str, dict[str, str]], dict[str, float]]:
  """A panel for each cost, one more if its risk is limited, and their limits."""
  found = (re.fullmatch(r'(?:train|eval)/cost(/.+|)', name) for name in names)
  statistics = {'cost': 'mean episode cost'}
  if limits and limits.risk:
    words = 'episodes over the limit' if limits.kind == 'chance' else 'CVaR of the cost'
    statistics[limits.statistic] = words
  panels, lines = {}, {}
  for suffix in sorted({x[1] for x in found if x}):
    for name, words in statistics.items():
      title = words + suffix.replace('/', ': ')
      panels[title] = {
        f'train/{name}{suffix}': 'training',
        f'eval/{name}{suffix}': 'evaluation',
      }
      if limits and name == limits.statistic:
        lines[title] = limits.allowed()[suffix]
  return panels, lines


def _by_trial(row: Mapping[str, float]) -> dict[str, list[float]]:
  count = sum(name.startswith('eval/return_trial_') for name in row)
  if not count:
    return {}
  return {
    label: [row[f'eval/{name}_trial_{n + 1}'] for n in range(count)]
    for name, label in (('return', 'with memory'), ('wiped_return', 'memory wiped'))
  } | {'random policy': [row['eval/random_return'] / count] * count}


def _draw_trials(axes: Any, by_trial: Mapping[str, list[float]]) -> None:
  styles = 'C1o-', 'C2s-', 'C7:'
  for (label, returns), style in zip(by_trial.items(), styles, strict=True):
    axes.plot(range(1, len(returns) + 1), returns, style, ms=4, label=label)
  axes.set(xlabel='trial', ylabel='held-out return, at the last evaluation')
  axes.locator_params(axis='x', integer=True)
  axes.grid(alpha=0.3)
  axes.legend(loc='lower center', bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
