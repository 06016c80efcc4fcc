"""The tables of results.py on learned rules."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from trainer import Options, Row, train, train_rows
from workloads import predictions
from workloads.judging import judging, paired, search
from workloads.report import interval, line

from acmelike.experiment import load_rule
from acmelike.learners import LearnedRule

_BRIEF = ('LifetimeEvaluator.baseline=None', 'Experiment.evaluations=1')
ROWS = {
  'lpg': Row('lpg', 3, _BRIEF),
  'lpg-taught': Row('lpg_taught', 3, _BRIEF),
  'lpg-longer': Row('lpg_taught', 1, (*_BRIEF, 'STEPS=6000')),
  'groove': Row('groove', 5, _BRIEF),
  'random': Row('groove', 5, (*_BRIEF, 'MetaGradientSource.sampler=@RandomSampler()')),
  'lpg-es': Row('lpg_es', 3, _BRIEF),
  'time-aware': Row('ta_lpg', 3, (*_BRIEF, 'STEPS=1700')),
  'time-blind': Row(
    'ta_lpg', 3, (*_BRIEF, 'STEPS=1700', 'UpdateRule.time_aware=False')
  ),
}


def _task(name: str, lifetime: int, *more: str) -> list[str]:
  return [f'ENV={name!r}', f'LIFETIME={lifetime}', *more]


def _chains(shortest: int, longest: int, *more: str) -> list[str]:
  lengths = f"make_environment.kwargs={{'lengths': {shortest, longest}}}"
  return _task('chain:short', 100, lengths, *more)


_DISCOVERY = {
  'chains of 11 to 30': _chains(11, 30),
  'the same, y frozen': _chains(11, 30, 'RuleAgent.prediction_cost=0'),
  'chains of 31 to 50': _chains(31, 50),
  'chain:long_noisy': _task('chain:long_noisy', 200),
  'platform:stay': _task('platform:stay', 50),
  'grid:tiny': _task('grid:tiny', 50),
}
_AS_TABLES = (
  ('grid:tiny', 50),
  ('grid:medium', 200),
  ('chain:short', 100),
  ('chain:long_noisy', 200),
  ('platform:stay', 50),
)
_NETWORK_CHOICES = {'policy': (1e-3, 3e-4, 3e-3), 'critic': (1e-2, 1e-3, 3e-3, 3e-2)}


def _run_dirs(name: str, options: Options) -> list[str]:
  runs = train_rows({name: ROWS[name]}, options)[name]
  return [str(options.run_dir(name, seed)) for seed in range(len(runs))]


def _rules(name: str, options: Options) -> list[LearnedRule]:
  return [load_rule(run_dir) for run_dir in _run_dirs(name, options)]


def _means(scores: Iterable[Any], form: str = '.3f') -> str:
  return ', '.join(f'{np.mean(x):{form}}' for x in scores)


def _words(settings: Any) -> str:
  return ', '.join(f'{name} {x:g}' for name, x in settings.items())


def discovery(options: Options) -> None:
  rules = _rules('lpg', options)
  line('levels', 'by seed', is_header=True)
  for name, bindings in _DISCOVERY.items():
    with judging('gin/lpg.gin', bindings, levels=128) as judge:
      line(name, _means(judge.scores(rule) for rule in rules))
  figure = options.folder / 'predictions.png'
  print(f'\nR squared of the values that y gives: {predictions.draw(rules, figure)}')
  print(f'The figure is {figure}.')


def _beside_a2c(row: str, tasks: Sequence[tuple[str, int]], options: Options) -> None:
  rules = _rules(row, options)
  header = 'levels', 'updates', 'untuned, by seed', 'A2C', 'tuned A2C', 'less tuned A2C'
  line(*header, 'tuned too', "the rule's factors", "A2C's", is_header=True)
  for name, lifetime in tasks:
    with judging(f'gin/{ROWS[row].recipe}.gin', _task(name, lifetime), 128) as judge:
      ours, theirs = judge.best_factors(rules[0]), judge.best_factors(None)
      untuned, a2c = np.stack([judge.scores(x) for x in rules]), judge.scores(None)
      tuned = np.stack([judge.scores(x, ours) for x in rules])
      best = judge.scores(None, theirs)
    cells = _means(untuned), _means([a2c]), _means([best]), paired(untuned, best)
    line(name, lifetime, *cells, paired(tuned, best), _words(ours), _words(theirs))


def _returns(
  name: str, bindings: Sequence[str], rules: Sequence[str | None], options: Options
) -> list[float]:
  """Of ordinary runs, on seeds 0, 1, ... by each of the rules; None is A2C."""
  bindings = (*bindings, 'Experiment.evaluations=1')
  rows = {
    (name, seed): Row('learned_rule', 1, (*bindings, f'RULE={rule!r}'))
    if rule
    else Row('a2c', 1, bindings)
    for seed, rule in enumerate(rules)
  }
  return [run['eval/return'] for run in train(rows, options)[name]]


def control(options: Options) -> None:
  rules = _run_dirs('lpg-taught', options)
  line('task', 'learner', 'settings', 'return', 'by seed', is_header=True)
  for task in ('CartPole', 'Acrobot'):
    for name, each in {'rule': 3 * rules, 'a2c': 3 * len(rules) * [None]}.items():
      found = _returns(f'{name}-{task}', [f'ENV={task!r}'], each, options)
      line(task, name, 'untuned', interval(found), _means(found, '.0f'))

  def tuned(count: int, **rates: float) -> list[float]:
    bindings = [f'{role}/Optimizer.learning_rate={x}' for role, x in rates.items()]
    name = '-'.join(['a2c-CartPole', *map(str, rates.values())])
    return _returns(name, bindings, count * [None], options)

  best = search(lambda **x: np.mean(tuned(3, **x)), _NETWORK_CHOICES)
  found = tuned(3 + 3 * len(rules), **best)[3:]  # Other seeds than chose it.
  line('CartPole', 'a2c', _words(best), interval(found), _means(found, '.0f'))


def minatar(options: Options) -> None:
  rules = _run_dirs('lpg-taught', options)
  line('game', 'the rule, by seed', 'A2C', is_header=True)
  for game in ('Breakout', 'SpaceInvaders'):
    bindings = f"ENV='gymnax:{game}-MinAtar'", 'STEPS=2.5e5'
    found = [
      _returns(f'{name}-{game}', bindings, each, options)
      for name, each in {'rule': rules, 'a2c': len(rules) * [None]}.items()
    ]
    line(game, *(_means(x, '.1f') for x in found))


def _worst_fifth(scores: np.ndarray) -> float:
  return np.sort(scores)[: len(scores) // 5].mean()


def _rivals(names: Sequence[str], options: Options) -> None:
  scores = []
  for name, rules in {name: _rules(name, options) for name in names}.items():
    with judging(f'gin/{ROWS[name].recipe}.gin', ROWS[name].bindings, 1024) as judge:
      scores.append(np.stack([judge.scores(rule) for rule in rules]))
  line('levels', *names, 'difference', is_header=True)
  for title, statistic in (('all', np.mean), ('the worst fifth', _worst_fifth)):
    cells = (_means(map(statistic, each)) for each in scores)
    line(title, *cells, paired(*scores, statistic))


TABLES = {
  'discovery': discovery,
  'taught': lambda options: _beside_a2c('lpg-taught', _AS_TABLES, options),
  'longer': lambda options: _beside_a2c('lpg-longer', _AS_TABLES, options),
  'control': control,
  'minatar': minatar,
  'sampling': lambda options: _rivals(('groove', 'random'), options),
  'evolution': lambda options: _beside_a2c('lpg-es', [('grid:tiny', 20)], options),
  'time': lambda options: _rivals(('time-aware', 'time-blind'), options),
}


def show(part: str, options: Options) -> None:
  TABLES[part](options)
