"""Each value learner's return, with its task's rewards in three units."""

import statistics

from trainer import Options, Row, train_rows
from workloads.report import line

_SCALES = (1e-4, 1.0, 1e4)
_SMALL = ('MLPTorso.hidden_sizes=(64, 64)', 'Evaluator.episodes=100')
_RECIPES = {
  'dqn': ('CartPole', ()),
  'sac': ('Pendulum', ()),
  'iql': ('Pendulum', _SMALL),  # These two learn from random play.
  # At the recipe's 2.5 it stays as poor as such data, in any unit.
  'td3_bc': ('Pendulum', (*_SMALL, 'TD3BCLearner.alpha=250')),
}


def show(part: str, options: Options) -> None:
  rows = {
    f'{recipe}-times-{scale:g}': Row(
      recipe,
      3,
      (
        'import workloads.rescaled',
        f'ENV=@Rescaled{task}',
        f'Rescaled{task}.scale={scale}',
        'Evaluator.every=1e6',
        *bindings,
      ),
    )
    for recipe, (task, bindings) in _RECIPES.items()
    for scale in _SCALES
  }
  runs = train_rows(rows, options)
  line('recipe', *(f'rewards times {x:g}' for x in _SCALES), is_header=True)
  for recipe in _RECIPES:
    cells = []
    for scale in _SCALES:
      x = [run['eval/return'] / scale for run in runs[f'{recipe}-times-{scale:g}']]
      cells.append(f'{statistics.mean(x):.4g} ({min(x):.4g} to {max(x):.4g})')
    line(recipe, *cells)
