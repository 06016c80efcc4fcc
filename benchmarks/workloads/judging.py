"""Trains fresh agents on the same held-out levels, by rules and by A2C."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from acmelike.evaluation import lifetimes
from acmelike.experiment.settings import configured_experiment
from acmelike.learners import A2CLearner, LearnedRule
from acmelike.runs.configuration import configured

# Factors on the recipe's settings. A rule and A2C get the same search.
CHOICES = {
  'rate': (1.0, 0.25, 0.5, 2.0, 4.0),
  'entropy': (1.0, 0.2, 3.0),
  'critic': (1.0, 0.25, 2.0),
}
UNTUNED = dict.fromkeys(CHOICES, 1.0)

Factors = Mapping[str, Any]


def search(figure: Callable[..., float], choices: Mapping[str, Sequence[float]]) -> Any:
  """The best settings. From the first of each, it varies one at a time."""
  best, figure = {name: x[0] for name, x in choices.items()}, functools.cache(figure)
  for name, values in choices.items():
    best = max((best | {name: x} for x in values), key=lambda x: figure(**x))
  return best


def _changed(component: Any, **fields: Any) -> Any:
  """Past the fields' checks, since the values are traced."""
  component = copy.copy(component)
  vars(component).update(fields)
  return component


def _faster(optimizer: Any, factor: Any) -> Any:
  return _changed(optimizer, schedule=lambda _: factor)


class Judge:
  """Its agents are those of the present gin configuration. None stands for A2C."""

  def __init__(self, levels: int):
    self.lifetimes = configured_experiment().phase.build().loop.source.lifetimes
    self._test, others = jax.random.split(jax.random.key(1000), (2, levels, 3))
    self._search = others[:64]
    self._by_rule, self._by_a2c = (
      lifetimes.on_each_level(self.lifetimes, live, chunk_size=32)
      for live in (self._live_by_rule, self._live_by_a2c)
    )

  def scores(self, rule: LearnedRule | None, factors: Factors = UNTUNED) -> np.ndarray:
    """On each level."""
    return self._scores(rule, factors, self._test)

  def best_factors(self, rule: LearnedRule | None) -> Factors:
    """As found on other levels."""
    return search(lambda **x: self._scores(rule, x, self._search).mean(), CHOICES)

  def _scores(
    self, rule: LearnedRule | None, factors: Factors, keys: Any
  ) -> np.ndarray:
    live = self._by_rule if rule else self._by_a2c
    return lifetimes.level_scores(live((rule and rule.weights, factors), keys))

  def _live_by_rule(self, given: Any, task: Any, key: Any) -> Any:
    (weights, factors), agent = given, self.lifetimes.agent
    agent = _changed(
      agent,
      policy_optimizer=_faster(agent.policy_optimizer, factors['rate']),
      prediction_optimizer=_faster(agent.prediction_optimizer, factors['critic']),
      entropy_cost=factors['entropy'] * agent.entropy_cost,
    )
    changed = dataclasses.replace(self.lifetimes, agent=agent)
    return changed.live_by_rule(weights, task, key)

  def _live_by_a2c(self, given: Any, task: Any, key: Any) -> Any:
    factors, a2c = given[1], self.lifetimes.make_learner(A2CLearner)
    critic_optimizer = _faster(a2c.critic.optimizer, factors['critic'])
    a2c = _changed(
      a2c,
      optimizer=_faster(a2c.optimizer, factors['rate']),
      critic=_changed(a2c.critic, optimizer=critic_optimizer),
      entropy_cost=factors['entropy'] * a2c.entropy_cost,
    )
    return self.lifetimes.live_by_learner(a2c, task, key)


@contextlib.contextmanager
def judging(recipe: str, bindings: Sequence[str], levels: int) -> Iterator[Judge]:
  with configured([recipe], bindings):
    yield Judge(levels)


def paired(
  ours: np.ndarray, theirs: np.ndarray, statistic: Callable[[Any], Any] = np.mean
) -> str:
  """The difference of two sets of scores [seeds, levels], and its 95% interval.

  The bootstrap draws both seeds and levels, the same ones for the two sides.
  """
  ours, theirs = np.broadcast_arrays(ours, theirs)
  random = np.random.default_rng(0)

  def difference(at: Any) -> float:
    return np.mean(
      [statistic(a) - statistic(b) for a, b in zip(ours[at], theirs[at], strict=True)]
    )

  draws = (np.ix_(*(random.choice(n, n) for n in ours.shape)) for _ in range(4000))
  low, high = np.percentile([difference(at) for at in draws], (2.5, 97.5))
  return f'{difference(...):+.3f} ({low:+.3f} to {high:+.3f})'
