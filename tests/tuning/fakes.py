"""A learner whose return follows one setting, and workers that train nothing."""

import contextlib
import dataclasses
import math
import re
from typing import Any

import jax

import acmelike
from acmelike.tuning import pruning
from acmelike.tuning.objective import Objective, Result
from tests import commands

LEANING = ['import tests.tuning.fakes', 'Phase.learner = @Lean', 'Evaluator.every = 64']


@acmelike.component
class Lean:
  """Favours steps to the right by `rate` at each update, which pay and cost."""

  policy: Any
  rate: float = -0.5
  count: int = 1
  nan_after: int = 10**9
  cost_limit: float | None = None

  def init(self, key):
    return {'policy': self.policy.init(key), 'updates': 0}

  def params(self, state):
    return state['policy']

  def step(self, state, sample, key):
    push = jax.numpy.where(state['updates'] >= self.nan_after, math.nan, self.rate)
    policy = jax.tree.map(
      lambda w: w.at[1].add(push) if w.shape == (2,) else w, state['policy']
    )
    return {'policy': policy, 'updates': state['updates'] + 1}, {'push': push}, None


class Workers:
  """In place of `slots.here`. A run's value is highest at `Drift.rate = 0.3`."""

  def __init__(self):
    self.trained, self.before_training = [], lambda given: None

  @contextlib.contextmanager
  def __call__(self, jobs, _):
    yield [self._advance] * (jobs or 1)

  def _advance(self, job, stop):
    given = job['with']
    if job['call'].endswith('describe'):
      settings = dict(re.findall(r'(\S+) ?= ?(.+)', '\n'.join(given['bindings'])))
      value = {'settings': settings, 'bound': list(settings), 'values': {}}
      value |= {'metrics': ['eval/return'], 'limits': None, 'phase': 0, 'unit': 'steps'}
    elif job['call'].endswith('vet'):
      value = {'left_out': {}, 'yardsticks': []}
    elif outcome := self.before_training(given):
      return outcome
    else:
      value = dataclasses.asdict(self._train(given))
      self.trained.append(given['run_dir'])
    return {'status': 'done', 'value': value}

  def _train(self, given):
    rates = re.findall(r'Drift.rate = (\S+)', ' '.join(given['gin_bindings']))
    top = 1 - abs(float(rates[0] if rates else -1) - 0.3) + given['seed'] / 1000
    curve, objective = [], Objective(**given['objective'])
    if objective.metrics != ['eval/return']:
      return objective.result({}, [{'eval/return': top}], 'finished')
    for step in range(11):
      curve.append((step, top * step / 10))
      if is_pruned := pruning.is_hopeless(curve, given['peers'], objective):
        break
    state = 'pruned' if is_pruned else 'finished'
    return Result(state, 'eval/return', curve[-1][1], curve=curve)


def tune(folder, **options):
  usual = {'ranges': 'Drift.rate=real(-1, 1)', 'trials': 12, 'fresh_seeds': 2}
  return acmelike.tune(commands.TINY, folder, **usual | options)
