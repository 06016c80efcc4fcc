"""The tables of results.py on learned rules.

A table with A2C in it judges all of its rules, and A2C, on the same held-out levels.
A2C's settings are searched on as many others.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from trainer import Options, Row, train_rows
from workloads.report import interval, line

from acmelike import components
from acmelike.environments import TimeLimit
from acmelike.evaluation import lifetimes
from acmelike.experiment import load_rule
from acmelike.experiment.settings import configured_experiment
from acmelike.learners import A2CLearner, LearnedRule
from acmelike.runs.configuration import configured
from acmelike.runs.run_directory import RunDirectory

# The rows that are compared with each other train for about five minutes of a core.
_LEVELS = ('STEPS=3000', 'LifetimeEvaluator.baseline=None')
_TIME = ('STEPS=1700', 'LifetimeEvaluator.baseline=None')
_SAMPLER = 'MetaGradientSource.sampler'
_RATE = 'policy/Optimizer.learning_rate={}'

ROWS = {
  'lpg': Row('lpg', 3),
  'lpg-es': Row('lpg_es', 3),
  'groove': Row('groove', 3, _LEVELS),
  'random': Row('groove', 3, (*_LEVELS, f'{_SAMPLER}=@RandomSampler()')),
  'frozen': Row(
    'groove', 3, (*_LEVELS, f'{_SAMPLER}=@FrozenSampler()', 'FrozenSampler.size=256')
  ),
  'time-aware': Row('ta_lpg', 3, _TIME),
  'time-blind': Row('ta_lpg', 3, (*_TIME, 'UpdateRule.time_aware=False')),
  # An attempt on A2C: longer training, larger steps for the agents, a shorter lifetime.
  'lpg-es-brief': Row('lpg_es', 1, ('STEPS=8000', _RATE.format(80), 'LIFETIME=5')),
}
# Factors on the recipe's learning rate, and entropy costs.
_A2C_SEARCH = list(itertools.product((0.5, 1.0, 2.0, 4.0, 8.0, 16.0), (0.01, 0.05)))


@components.component
class CartPoles(TimeLimit):
  """A family of one level."""

  has_exact_returns = False
  max_episode_steps = property(lambda self: self.max_steps)

  def draw_level(self, key: Any) -> Any:
    return ()

  def at_level(self, level: Any) -> Any:
    return self


class Judge:
  """Trains fresh agents as the present gin configuration's source would."""

  def __init__(self, levels: int):
    lifetimes = configured_experiment().phase.build().loop.source.lifetimes
    # A range, so that one program serves every lifetime.
    self._lifetimes = dataclasses.replace(lifetimes, lifetime=(1, 2))
    self._test, self._search = jax.random.split(jax.random.key(1000), (2, levels, 3))
    self._by_network: dict[str, Any] = {}

  def rule(self, rule: LearnedRule, lifetime: int) -> float:
    if (name := repr(rule.network)) not in self._by_network:
      agent = dataclasses.replace(self._lifetimes.agent, rule=rule.network)
      lifetimes = dataclasses.replace(self._lifetimes, agent=agent)
      self._by_network[name] = self._compile(lifetimes.live_by_rule)
    return self._by_network[name](rule.weights, lifetime, self._test)

  def a2c(self, lifetime: int) -> str:
    best = max(_A2C_SEARCH, key=lambda x: self._a2c(x, lifetime, self._search))
    rate = best[0] * self._lifetimes.agent.policy_optimizer.learning_rate
    return f'{self._a2c(best, lifetime, self._test):.3g} ({rate:g}, {best[1]:g})'

  @functools.cached_property
  def _a2c(self) -> Any:
    def live(settings: Any, task: Any, key: Any) -> Any:
      learner = self._lifetimes.make_learner(A2CLearner)
      # Past the fields' checks, since the settings are traced.
      object.__setattr__(learner.optimizer, 'schedule', lambda _: settings[0])
      object.__setattr__(learner, 'entropy_cost', settings[1])
      return self._lifetimes.live_by_learner(learner, task, key)

    return self._compile(live)

  def _compile(self, live: Any) -> Any:
    compiled = lifetimes.on_each_level(
      self._lifetimes,
      lambda given, task, key: live(given[0], task._replace(lifetime=given[1]), key),
      chunk_size=32,
    )

    def figure(settings: Any, lifetime: int, keys: Any) -> float:
      values = lifetimes.summarize(compiled((settings, lifetime), keys))
      return float(values.get('score', values['return']))

    return figure


@contextlib.contextmanager
def judging(files: Sequence[str], *bindings: str, levels: int = 128) -> Iterator[Judge]:
  with configured(files, bindings):
    yield Judge(levels)


Runs = dict[str, list[RunDirectory]]


def _scores(judge: Judge, runs: Sequence[RunDirectory], lifetime: int) -> str:
  return interval([judge.rule(load_rule(run.path), lifetime) for run in runs])


def learning(runs: Runs) -> None:
  line('row', 'own score, first', 'last', 'score', 'tuned A2C', is_header=True)
  for name, seeds in runs.items():
    own = [[r['eval/score'] for r in run.rows() if 'eval/score' in r] for run in seeds]
    ends = [', '.join(f'{scores[end]:.2f}' for scores in own) for end in (0, -1)]
    with judging([ROWS[name].recipe], *ROWS[name].bindings) as judge:
      lifetime = configured_experiment().phase.build().loop.source.lifetime
      line(name, *ends, _scores(judge, seeds, lifetime), judge.a2c(lifetime))


def transfer(runs: Runs) -> None:
  line('task', 'updates', 'rule', 'untrained', 'tuned A2C', is_header=True)
  network = load_rule(runs['lpg'][0].path).network
  untrained = [LearnedRule(network, network.init(jax.random.key(n))) for n in range(3)]
  for name, lifetime, levels in (
    ('grid:medium', 200, 32),
    ('grid:mazes', 200, 32),
    ('chain:long_noisy', 200, 32),
    ('chain:short', 200, 32),
    ('CartPole', 1000, 4),
  ):
    files, binding = ['gin/lpg.gin'], f'ENV={name!r}'
    if name == 'CartPole':
      files.append('gin/with/mlp.gin')
      binding = (
        'ENV=@CartPoles()\nCartPoles.environment=@CartPole()\nCartPoles.max_steps=500'
      )
    with judging(files, binding, levels=levels) as judge:
      blank = interval([judge.rule(rule, lifetime) for rule in untrained])
      line(
        name,
        lifetime,
        _scores(judge, runs['lpg'], lifetime),
        blank,
        judge.a2c(lifetime),
      )


def rivals(runs: Runs) -> None:
  """Seeds differ in their held-out levels, but rows with the same seed do not."""
  line('row', 'own score', 'regret when replayed', 'when fresh', is_header=True)
  for name, seeds in runs.items():
    rows = [list(run.rows()) for run in seeds]
    keys = [f'train/{kind}_level_score' for kind in ('replayed', 'fresh')]
    regrets = [
      ', '.join(
        f'{np.mean([row[key] for row in each[-50:] if key in row]):.2f}'
        for each in rows
      )
      if name == 'groove'
      else ''
      for key in keys
    ]
    line(name, interval([each[-1]['eval/score'] for each in rows]), *regrets)


TABLES = {
  'learning': (learning, ('lpg', 'lpg-es')),
  'longer': (learning, ('lpg-es-brief',)),
  'transfer': (transfer, ('lpg',)),
  'sampling': (rivals, ('groove', 'random', 'frozen')),
  'time': (rivals, ('time-aware', 'time-blind')),
}


def show(part: str, options: Options) -> None:
  print_table, names = TABLES[part]
  rows = {name: ROWS[name] for name in names}
  print_table(
    {
      name: [RunDirectory(options.run_dir(name, seed)) for seed in range(len(found))]
      for name, found in train_rows(rows, options).items()
    }
  )
