"""The tables of results.py on Disco103."""

from trainer import Options, Row, train
from workloads.report import interval, line

_SEEDS, _SEARCH_SEED = 3, 100
_BRIEF = ('Experiment.evaluations=2', 'Evaluator.episodes=100')
_PPO_SETTINGS = {
  'usual': ('Optimizer.learning_rate=1.5e-3', 'PPOLearner.entropy_cost=0.01'),
  'faster': ('Optimizer.learning_rate=4e-3', 'PPOLearner.entropy_cost=0.01'),
  'fastest': ('Optimizer.learning_rate=1e-2', 'PPOLearner.entropy_cost=0.01'),
  'less-entropy': ('Optimizer.learning_rate=4e-3', 'PPOLearner.entropy_cost=0.003'),
  'more-entropy': ('Optimizer.learning_rate=1.5e-3', 'PPOLearner.entropy_cost=0.04'),
}


def _disco(recipe: str, options: Options, *bindings: str) -> Row:
  if options.disco is None:
    raise SystemExit('For Disco103, give --disco.')
  return Row(recipe, 1, (*_BRIEF, f'WEIGHTS={str(options.disco)!r}', *bindings))


def show(part: str, options: Options) -> None:
  seeds = options.seeds_up_to(_SEEDS)
  if part == 'search':
    seeds = range(_SEARCH_SEED, _SEARCH_SEED + 1)
    rows = {
      f'ppo-breakout-{name}': Row('ppo_minatar', 1, (*_BRIEF, *bindings))
      for name, bindings in _PPO_SETTINGS.items()
    }
  elif part == 'breakout':
    rows = {
      'disco-breakout': _disco('disco_minatar', options),
      'ppo-breakout': Row('ppo_minatar', 1, _BRIEF),
    }
  else:
    tasks = 'CartPole', 'Acrobot'
    rows = {f'disco-{x}': _disco('disco', options, f'ENV={x!r}') for x in tasks}
  runs = {(name, seed): row for name, row in rows.items() for seed in seeds}
  summaries = train(runs, options)
  line('row', 'steps', 'return', 'by seed', is_header=True)
  for name, found in summaries.items():
    greedy = [x['eval/return'] for x in found]
    each = ', '.join(f'{x:.4g}' for x in greedy)
    line(name, f'{found[0]["steps"]:,}', interval(greedy), each)
