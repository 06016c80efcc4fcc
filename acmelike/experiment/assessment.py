"""Judges the policies of one phase, and keeps those that are worth keeping."""

import functools
import math
from typing import Any

from acmelike.core import EpisodeTotals, Tree
from acmelike.datasets.scores import D4RL_SCALE
from acmelike.errors import DivergenceError, UsageError
from acmelike.experiment import arrays, evaluation
from acmelike.experiment.dynamics import dynamics_error
from acmelike.experiment.history import History
from acmelike.experiment.lifetime_evaluation import Examiner, LifetimeEvaluator
from acmelike.experiment.offline import OfflineData
from acmelike.experiment.phase import Parts
from acmelike.experiment.progress import say
from acmelike.experiment.run_directory import (
  BEST_VALIDATION_POLICY,
  SAFE_POLICY,
  RunDirectory,
)
from acmelike.experiment.safe_policy import SafePolicySelector
from acmelike.experiment.settings import Experiment
from acmelike.experiment.task_evaluation import TaskEvaluator, TaskExaminer
from acmelike.experiment.validation import HeldOut
from acmelike.experiment.video import Camera
from acmelike.loop import Counts, LoopState


class Assessor:
  """By episodes where there is an environment, and by the data where there is any."""

  def __init__(self, experiment: Experiment, parts: Parts, data: OfflineData | None):
    self._experiment, self._parts, self._data = experiment, parts, data
    every = experiment.evaluator.every or parts.horizon // 10
    self._evaluate_every = parts.iterations_in(every)
    if parts.environment is None:  # Only the last policy is judged then.
      self._evaluate_every = parts.iterations
    self._player: evaluation.Player | None = None
    self._camera: Camera | None = None
    self.cost_limit: float | None = None
    self._examiner: Any = None
    self._selector: SafePolicySelector | None = None
    self._criterion: str | None = None
    self._variants: dict[str, evaluation.Player] = {}
    self._held_out = self._hold_out(data) if data else None
    if not parts.trains_model:
      self._criterion = self._held_out.criterion() if self._held_out else None
      self._prepare_for_policies()

  def _hold_out(self, data: OfflineData) -> HeldOut | None:
    """None unless the phase is offline, and there is something to validate."""
    validator, loop = self._experiment.validator, self._parts.loop
    if not validator or not hasattr(loop.learner, 'losses'):
      return None
    if getattr(loop.source, 'steps_per_call', 0) or not len(
      data.preparation.validation
    ):
      return None
    items = data.items(self._parts.adder, data.preparation.validation)
    if items is None:
      say('No validation: the held-out episodes are too short.')
      return None
    key = evaluation.stream(self._experiment.seed, evaluation.VALIDATION)
    return HeldOut(validator, loop.learner, items, key)

  def _prepare_for_policies(self) -> None:
    experiment, parts, data = self._experiment, self._parts, self._data
    evaluator, learner = experiment.evaluator, parts.loop.learner
    if isinstance(evaluator, LifetimeEvaluator):
      lifetimes = getattr(parts.loop.source, 'lifetimes', None)
      make: Any = functools.partial(Examiner, evaluator, lifetimes, experiment.seed)
      self._examiner = experiment.placement.make_judge(make, 'assess')
    elif isinstance(evaluator, TaskEvaluator):
      make = functools.partial(
        TaskExaminer, evaluator, parts.environment, parts.actor, experiment.seed
      )
      self._examiner = experiment.placement.make_judge(make, 'assess')
    elif parts.environment is not None:
      named = data.named_environment if data else None
      reference = experiment.reference_returns(parts.environment, named)
      setting = evaluator, parts.environment, parts.actor, reference
      make = functools.partial(evaluation.Player, *setting)
      self._player = experiment.placement.make_judge(make, 'play')
      self._variants = evaluation.players_of_variants(*setting)
      if parts.spec.costs is not None:
        self.cost_limit = experiment.cost_limit_for(learner)
    elif evaluator.actors_of_variants(parts.actor):
      say('Evaluator.variants are not judged, since there is no environment.')
    self._selector = experiment.safe_policy if self.cost_limit is not None else None
    if experiment.video:
      if parts.environment is None:
        raise UsageError('A video needs an environment, and this run has none.')
      sample_actions = experiment.policy_evaluator.sample_actions
      self._camera = Camera(
        experiment.video, parts.environment, parts.actor, sample_actions
      )

  def next_evaluation(self, after: int) -> int:
    """The iteration of the next. A phase's last iteration has one."""
    due = (after // self._evaluate_every + 1) * self._evaluate_every
    return min(due, self._parts.iterations)

  def assess(
    self, state: LoopState, history: History, run: RunDirectory
  ) -> dict[str, float]:
    """The 'eval/...' and 'validation/...' values that are due in a row now."""
    counts, params = self._parts.counts(state), self._parts.loop.params(state)
    values: dict[str, float] = {}
    if counts.iterations == self.next_evaluation(counts.iterations - 1):
      if self._player:
        values |= self._evaluate(self._player, params, counts, history)
      if self._examiner:
        values |= self._finite(self._examiner.assess(params), counts)
      if show := getattr(self._parts.loop.source, 'synthetic_steps', None):
        error = dynamics_error(self._parts.environment, show(state.source))
        values |= {} if error is None else {'eval/dynamics_error': error}
      if self._camera:
        path = run.video_at(self._parts.position(counts.iterations))
        key = evaluation.stream(self._experiment.seed, evaluation.VIDEO)
        self._camera.record(params, key, path)
      self._announce(values, counts)
    is_unplayed = not self._player and not self._parts.trains_model
    if self._data and is_unplayed and counts.iterations == self._parts.iterations:
      values |= self._experiment.estimate_value(self._data, self._parts.actor, params)
    if self._held_out:
      values |= self._finite(self._held_out.losses(state.learner), counts)
      name, best = self._criterion, history.best_validation_policy
      if name and counts.updates and (best is None or values[name] < best[name]):
        history.best_validation_policy = {'updates': counts.updates, name: values[name]}
        history.kept[BEST_VALIDATION_POLICY] = arrays.to_arrays(params)
    return values

  def conclusions(self, history: History) -> dict[str, Any]:
    """The summary's results, once the last row is written."""
    results: dict[str, Any] = {
      name: value
      for name, value in history.last_row.items()
      if name.startswith(('eval/', 'validation/')) or name == 'train/total_cost'
    }
    if self.cost_limit is not None:
      results['cost_limit'] = self.cost_limit
    if self._selector:
      results[SAFE_POLICY] = history.safe_policy
    if history.best_validation_policy:
      results[BEST_VALIDATION_POLICY] = history.best_validation_policy
    if self._data:
      results['dataset'] = self._data.summary()
    return results

  def _evaluate(
    self,
    player: evaluation.Player,
    params: Tree,
    counts: Counts,
    history: History,
  ) -> dict[str, float]:
    key = self._experiment.evaluator.key(self._experiment.seed)
    episodes = player.play(params, key)
    values = self._finite(player.summarize(episodes, self.cost_limit), counts)
    self._consider_as_safe_policy(player, params, episodes, counts, history)
    of_variants = evaluation.play_variants(self._variants, params, key)
    return values | self._finite(of_variants, counts)

  def _announce(self, values: dict[str, float], counts: Counts) -> None:
    labels = {
      'return': 'return',
      'cost': 'cost',
      'score': 'approximate D4RL score'
      if values.get('eval/score_scale') == D4RL_SCALE
      else 'score',
      'wiped_return': 'with memory wiped',
      'baseline_score': "baseline's score",
      'dynamics_error': 'dynamics error',
      **{f'{name}/return': f'as {name}' for name in self._variants},
    }
    figures = [
      f'{label} {values[f"eval/{name}"]:.4g}'
      for name, label in labels.items()
      if f'eval/{name}' in values
    ]
    if figures:
      say(f'Evaluation at {self._parts.in_words(counts)}: {", ".join(figures)}')

  def _consider_as_safe_policy(
    self,
    player: evaluation.Player,
    params: Tree,
    episodes: EpisodeTotals,
    counts: Counts,
    history: History,
  ) -> None:
    selector, limit, best = self._selector, self.cost_limit, history.safe_policy
    if (
      not selector or limit is None or not selector.is_candidate(episodes, limit, best)
    ):
      return
    key = evaluation.stream(self._experiment.seed, evaluation.CONFIRMATION)
    found = selector.test(player, params, key, limit, history.safety_tests + 1)
    history.safety_tests += 1
    if found and (best is None or found['return'] > best['return']):
      history.safe_policy = {'steps': counts.steps, 'updates': counts.updates, **found}
      history.kept[SAFE_POLICY] = arrays.to_arrays(params)

  def _finite(self, values: dict[str, float], counts: Counts) -> dict[str, float]:
    if bad := [name for name, value in values.items() if not math.isfinite(value)]:
      raise DivergenceError(
        f'The evaluation at {self._parts.in_words(counts)} gave NaN or infinity in '
        f'{bad[0]}.'
      )
    return values
