"""Evaluates and validates during one phase, and keeps the policies worth keeping."""

import math
import re
from typing import Any

from acmelike.core import Tree, costs, find, streams
from acmelike.core.abilities import UsesModel, Validatable
from acmelike.core.restarts import restarts_of
from acmelike.core.traits import LearnerTraits
from acmelike.datasets.scores import D4RL_SCALE
from acmelike.errors import DivergenceError
from acmelike.evaluation.dynamics import dynamics_error
from acmelike.evaluation.protocols import Evaluation, RollsOut
from acmelike.evaluation.validation import Validation
from acmelike.evaluation.video import VideoWriter
from acmelike.experiment.episode_monitor import EpisodeMonitor
from acmelike.experiment.phase import BuiltPhase
from acmelike.experiment.settings import Experiment
from acmelike.loop import Counts, LoopState
from acmelike.runs import arrays, handover
from acmelike.runs.run_directory import (
  BEST_VALIDATION_POLICY,
  RunDirectory,
)
from acmelike.runs.run_state import RunState
from acmelike.sources.offline import OfflineData
from acmelike.utils.progress import say


class Monitor:
  """Evaluates in the environment if there is one, and validates on any dataset."""

  def __init__(
    self, experiment: Experiment, phase: BuiltPhase, data: OfflineData | None
  ):
    self._experiment, self._phase, self._data = experiment, phase, data
    every = experiment.evaluator.every or phase.horizon // experiment.evaluations
    self._evaluate_every = phase.iterations_in(every)
    if phase.environment is None:  # Only the last policy is evaluated then.
      self._evaluate_every = phase.iterations
    self.restarts = restarts_of(phase.environment)
    self._evaluation: Evaluation | None = None
    self._episodes: EpisodeMonitor | None = None
    self._video: VideoWriter | None = None
    self.limits: costs.Limits | None = None
    self._criterion: str | None = None
    self._validation = self._prepare_validation(data) if data else None
    if not phase.is_preparatory:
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
    if rolls_out := find(RollsOut, self._evaluation):
      self._episodes = EpisodeMonitor(experiment, phase, rolls_out, subject.limits)
      self.limits = subject.limits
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
    self, state: LoopState, run_state: RunState, run: RunDirectory, stops: bool = False
  ) -> dict[str, float]:
    """The 'eval/...', 'validation/...' and 'simulator/...' values due in a row now.

    If the run `stops` here, they are those of a last row.
    """
    counts, params = self._phase.counts(state), self._phase.loop.params(state)
    values: dict[str, float] = {}
    is_last = stops or counts.iterations == self._phase.iterations
    if is_last or counts.iterations == self.next_evaluation(counts.iterations - 1):
      if self._evaluation and (is_last or self._phase.environment is not None):
        with self.restarts.during('evaluation'):
          values |= self._evaluate(params, counts, run_state, run, is_last)
      if source := find(UsesModel, self._phase.loop.source):
        steps = source.synthetic_steps(state.source)
        error = dynamics_error(self._phase.environment, steps)
        values |= {} if error is None else {'eval/dynamics_error': error}
      if self._video:
        path = run.video_at(self._phase.position(counts.iterations))
        key = streams.key(self._experiment.seed, streams.VIDEO)
        before = self._video.steps_taken
        with self.restarts.during('a video'):
          self._video.record(params, key, path)
        run_state.count_steps('video', self._video.steps_taken - before)
      self._announce(values, counts)
    if self._validation:
      values |= self._finite(self._validation.losses(state.learner), counts)
      name, best = self._criterion, run_state.best_validation_policy
      if name and counts.updates and (best is None or values[name] < best[name]):
        found = {'updates': counts.updates, name: values[name]}
        run_state.best_validation_policy = found
        run_state.kept[BEST_VALIDATION_POLICY] = arrays.to_arrays(params)
    return values | self.restarts.metrics()

  def conclusions(self, run_state: RunState, run: RunDirectory) -> dict[str, Any]:
    """The summary's results, once the last row is written."""
    results: dict[str, Any] = {
      name: value
      for name, value in run_state.last_row.items()
      if name.startswith(('eval/', 'validation/', 'train/total_', 'callback/'))
    }
    results |= self.restarts.summary()
    if self._episodes:
      results |= self._episodes.conclusions(run_state, run)
    elif (limit := LearnerTraits.of(self._phase.loop.learner).cost_limit) is not None:
      limits = costs.Limits(limit)
      results |= limits.description()
      results['safety'] = handover.estimated_safety(results, limits)
    if run_state.best_validation_policy:
      results['best_validation_policy'] = run_state.best_validation_policy
    if self._data:
      results['dataset'] = self._data.summary()
    return results

  def _evaluate(
    self,
    params: Tree,
    counts: Counts,
    run_state: RunState,
    run: RunDirectory,
    is_last: bool,
  ) -> dict[str, float]:
    if not self._episodes:
      assert self._evaluation
      result = self._evaluation.run(params, run_state.largest_cost)
      return self._finite(result.values, counts)
    values, candidates = self._episodes.evaluate(params, counts, run_state, is_last)
    self._finite(values, counts)
    self._episodes.select(candidates, run_state, run, is_last)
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
    labels |= {
      x: x.replace('/', ' ') for x in re.findall(r'eval/(cost/\S+)', ' '.join(values))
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

  def _finite(self, values: dict[str, float], counts: Counts) -> dict[str, float]:
    if bad := [name for name, value in values.items() if not math.isfinite(value)]:
      raise DivergenceError(
        f'The evaluation at {self._phase.in_words(counts)} gave NaN or infinity in '
        f'{bad[0]}.'
      )
    return values
