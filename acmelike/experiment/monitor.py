"""Evaluates and validates during one phase, and keeps the policies worth keeping."""

import math
import re
from typing import Any

from acmelike.core import EpisodeTotals, Tree, find, streams
from acmelike.core.abilities import UsesModel, Validatable
from acmelike.datasets.scores import D4RL_SCALE
from acmelike.errors import DivergenceError
from acmelike.evaluation import safe_policy
from acmelike.evaluation.dynamics import dynamics_error
from acmelike.evaluation.protocols import Evaluation, RollsOut
from acmelike.evaluation.validation import Validation
from acmelike.evaluation.video import VideoWriter
from acmelike.experiment.phase import BuiltPhase
from acmelike.experiment.settings import Experiment, is_constrained
from acmelike.loop import Counts, LoopState
from acmelike.runs import arrays
from acmelike.runs.run_directory import BEST_VALIDATION_POLICY, RunDirectory
from acmelike.runs.run_state import RunState
from acmelike.sources.offline import OfflineData
from acmelike.utils.progress import say


class Monitor:
  """Evaluates in the environment if there is one, and validates on any dataset."""

  def __init__(
    self, experiment: Experiment, phase: BuiltPhase, data: OfflineData | None
  ):
    self._experiment, self._phase, self._data = experiment, phase, data
    every = experiment.evaluator.every or phase.horizon // 10
    self._evaluate_every = phase.iterations_in(every)
    if phase.environment is None:  # Only the last policy is evaluated then.
      self._evaluate_every = phase.iterations
    self._evaluation: Evaluation | None = None
    self._rolls_out: RollsOut | None = None
    self._video: VideoWriter | None = None
    self.cost_limit: float | None = None
    self._criterion: str | None = None
    self._validation = self._prepare_validation(data) if data else None
    if not phase.trains_model:
      self._criterion = self._validation.criterion() if self._validation else None
      self._prepare_evaluation()

  def _prepare_validation(self, data: OfflineData) -> Validation | None:
    """None unless the phase is offline, and there is something to validate."""
    validator, loop = self._experiment.validator, self._phase.loop
    learner, held_out = find(Validatable, loop.learner), data.preparation.validation
    if not (validator and learner and len(held_out)) or loop.steps_per_call:
      return None
    if (items := data.items(self._phase.adder, held_out)) is None:
      say('No validation: the held-out episodes are too short.')
      return None
    key = streams.key(self._experiment.seed, streams.VALIDATION)
    return Validation(validator, loop.learner, learner.losses, items, key)

  def _prepare_evaluation(self) -> None:
    experiment, phase, data = self._experiment, self._phase, self._data
    named, loop = data.named_environment if data else None, phase.loop
    subject = experiment.subject(
      phase.environment, phase.actor, loop.learner, named, data, loop.source
    )
    self._evaluation = experiment.evaluator.prepare(subject)
    self._rolls_out = find(RollsOut, self._evaluation)
    self.cost_limit = subject.cost_limit if self._rolls_out else None
    if experiment.video:
      sample_actions = experiment.evaluator.sample_actions
      self._video = VideoWriter(
        experiment.video, phase.environment, phase.actor, sample_actions
      )

  def next_evaluation(self, after: int) -> int:
    """The iteration of the next. A phase's last iteration has one."""
    due = (after // self._evaluate_every + 1) * self._evaluate_every
    return min(due, self._phase.iterations)

  def measure(
    self, state: LoopState, run_state: RunState, run: RunDirectory
  ) -> dict[str, float]:
    """The 'eval/...' and 'validation/...' values that are due in a row now."""
    counts, params = self._phase.counts(state), self._phase.loop.params(state)
    values: dict[str, float] = {}
    if counts.iterations == self.next_evaluation(counts.iterations - 1):
      is_last = counts.iterations == self._phase.iterations
      if self._evaluation and (is_last or self._phase.environment is not None):
        values |= self._evaluate(self._evaluation, params, counts, run_state)
      if source := find(UsesModel, self._phase.loop.source):
        steps = source.synthetic_steps(state.source)
        error = dynamics_error(self._phase.environment, steps)
        values |= {} if error is None else {'eval/dynamics_error': error}
      if self._video:
        path = run.video_at(self._phase.position(counts.iterations))
        key = streams.key(self._experiment.seed, streams.VIDEO)
        self._video.record(params, key, path)
      self._announce(values, counts)
    if self._validation:
      values |= self._finite(self._validation.losses(state.learner), counts)
      name, best = self._criterion, run_state.best_validation_policy
      if name and counts.updates and (best is None or values[name] < best[name]):
        found = {'updates': counts.updates, name: values[name]}
        run_state.best_validation_policy = found
        run_state.kept[BEST_VALIDATION_POLICY] = arrays.to_arrays(params)
    return values

  def conclusions(self, run_state: RunState) -> dict[str, Any]:
    """The summary's results, once the last row is written."""
    results: dict[str, Any] = {
      name: value
      for name, value in run_state.last_row.items()
      if name.startswith(('eval/', 'validation/')) or name == 'train/total_cost'
    }
    if self.cost_limit is not None:
      results['cost_limit'] = self.cost_limit
      results['constrained'] = is_constrained(self._phase.loop.learner)
      results['safe_policy'] = run_state.safe_policy
      results['unconfirmed_policy'] = run_state.unconfirmed_policy
    if run_state.best_validation_policy:
      results['best_validation_policy'] = run_state.best_validation_policy
    if self._data:
      results['dataset'] = self._data.summary()
    return results

  def _evaluate(
    self, evaluation: Evaluation, params: Tree, counts: Counts, run_state: RunState
  ) -> dict[str, float]:
    values, episodes = evaluation.run(params, run_state.largest_cost)
    self._finite(values, counts)
    if episodes:
      safe_policy.record_cost(run_state, float(episodes.cost.max()), self.cost_limit)
      self._consider_as_safe_policy(params, episodes, counts, run_state)
    return values

  def _announce(self, values: dict[str, float], counts: Counts) -> None:
    is_d4rl = values.get('eval/score_scale') == D4RL_SCALE
    labels = {
      'return': 'return',
      'cost': 'cost',
      'score': 'approximate D4RL score' if is_d4rl else 'score',
      'wiped_return': 'with memory wiped',
      'baseline_score': "baseline's score",
      'dynamics_error': 'dynamics error',
    }
    variants = re.findall(r'eval/(\w+)/return\b', ' '.join(values))
    labels |= {f'{name}/return': f'as {name}' for name in variants}
    figures = [
      f'{label} {values[f"eval/{name}"]:.4g}'
      for name, label in labels.items()
      if f'eval/{name}' in values
    ]
    if figures:
      say(f'Evaluation at {self._phase.in_words(counts)}: {", ".join(figures)}')

  def _consider_as_safe_policy(
    self, params: Tree, episodes: EpisodeTotals, counts: Counts, run_state: RunState
  ) -> None:
    limit, safe = self.cost_limit, run_state.safe_policy
    if limit is None or episodes.cost.mean() > limit:
      return
    found = safe_policy.measures(episodes, limit)
    if safe and found['return'] <= safe['return']:
      return
    when = {'steps': counts.steps, 'updates': counts.updates}
    if self._rolls_out and (selector := self._experiment.safe_policy):
      found = selector.test(
        self._rolls_out,
        params,
        streams.key(self._experiment.seed, streams.CONFIRMATION),
        episodes,
        limit=limit,
        number=run_state.safety_tests + 1,
        largest_cost=run_state.largest_cost,
        steps=counts.steps,
      )
      run_state.safety_tests, run_state.last_test = (
        run_state.safety_tests + 1,
        when | found,
      )
      safe_policy.record_cost(run_state, found['largest_cost'], limit)
    safe_policy.keep_if_best(run_state, when | found, arrays.to_arrays(params), limit)

  def _finite(self, values: dict[str, float], counts: Counts) -> dict[str, float]:
    if bad := [name for name, value in values.items() if not math.isfinite(value)]:
      raise DivergenceError(
        f'The evaluation at {self._phase.in_words(counts)} gave NaN or infinity in '
        f'{bad[0]}.'
      )
    return values
