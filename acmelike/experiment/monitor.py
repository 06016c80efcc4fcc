"""Evaluates and validates during one phase, and keeps the policies worth keeping."""

import math
import re
from typing import Any

import jax

from acmelike.core import EpisodeTotals, HostEnvironment, Tree, costs, find, streams
from acmelike.core.abilities import UsesModel, Validatable
from acmelike.core.traits import EnvironmentTraits
from acmelike.datasets.scores import D4RL_SCALE
from acmelike.errors import DivergenceError
from acmelike.evaluation import allowance, selection
from acmelike.evaluation.allowance import Allowance
from acmelike.evaluation.dynamics import dynamics_error
from acmelike.evaluation.episodes import as_variant
from acmelike.evaluation.protocols import Evaluation, Result, RollsOut, Size
from acmelike.evaluation.safe_policy import measures
from acmelike.evaluation.selection import Candidate
from acmelike.evaluation.validation import Validation
from acmelike.evaluation.video import VideoWriter
from acmelike.experiment.phase import BuiltPhase
from acmelike.experiment.settings import Experiment, is_constrained
from acmelike.loop import Counts, LoopState
from acmelike.runs import arrays, handover
from acmelike.runs.run_directory import (
  BEST_VALIDATION_POLICY,
  UNCONFIRMED_POLICY,
  RunDirectory,
)
from acmelike.runs.run_state import RunState
from acmelike.sources.offline import OfflineData
from acmelike.utils.progress import say

# A test in JAX takes this multiple of training's steps, which are far slower.
_PURE_TEST_STEPS, _TEST_EPISODES = 4, (1000, 32_000)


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
    self.limits: costs.Limits | None = None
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
    self.limits = subject.limits if self._rolls_out else None
    if self.limits and experiment.safe_policy:
      experiment.safe_policy.check_fit(self.limits)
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
        values |= self._evaluate(self._evaluation, params, counts, run_state, run)
      if source := find(UsesModel, self._phase.loop.source):
        steps = source.synthetic_steps(state.source)
        error = dynamics_error(self._phase.environment, steps)
        values |= {} if error is None else {'eval/dynamics_error': error}
      if self._video:
        path = run.video_at(self._phase.position(counts.iterations))
        key = streams.key(self._experiment.seed, streams.VIDEO)
        before = self._video.steps_taken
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
    return values

  def conclusions(self, run_state: RunState, run: RunDirectory) -> dict[str, Any]:
    """The summary's results, once the last row is written."""
    results: dict[str, Any] = {
      name: value
      for name, value in run_state.last_row.items()
      if name.startswith(('eval/', 'validation/', 'train/total_cost'))
    }
    if self._rolls_out:
      steps = {'training': int(run_state.last_row['steps']), **run_state.other_steps}
      results['simulator_steps'] = steps | {'total': sum(steps.values())}
    if self.limits:
      results |= self.limits.description()
      results['constrained'] = is_constrained(self._phase.loop.learner)
      results['safe_policy'] = run_state.safe_policy
      results['unconfirmed_policy'] = run_state.unconfirmed_policy
      has_one = run_state.safe_policy or run_state.unconfirmed_policy
      if not has_one and (unmet := handover.unmet_in_words(run.rows(), self.limits)):
        results['unmet_limits'] = unmet.strip()
    if run_state.best_validation_policy:
      results['best_validation_policy'] = run_state.best_validation_policy
    if self._data:
      results['dataset'] = self._data.summary()
    return results

  def _evaluate(
    self,
    evaluation: Evaluation,
    params: Tree,
    counts: Counts,
    run_state: RunState,
    run: RunDirectory,
  ) -> dict[str, float]:
    if not self._rolls_out:
      return self._finite(evaluation.run(params, run_state.largest_cost).values, counts)
    samples, limits = self._experiment.evaluator.sample_actions, self.limits
    is_last, size = counts.iterations == self._phase.iterations, None
    if self._rolls_out.is_rationed and (left := self._allowance(run_state)):
      size = (
        left.at_end()
        if is_last
        else left.during(counts.iterations / self._phase.iterations)
      )
      if not size.episodes:
        return {}

    def evaluate(size: Size | None, samples: bool) -> tuple[Result, list[Candidate]]:
      assert self._rolls_out
      before = self._rolls_out.steps_taken()
      result = self._rolls_out.run_on(params, run_state.largest_cost, size, samples)
      run_state.count_steps('evaluation', self._rolls_out.steps_taken() - before)
      self._finite(result.values, counts)
      if result.episodes is None:
        return result, []
      largest = jax.tree.map(max, result.episodes.cost)
      selection.record_cost(run_state, largest, limits)
      if not limits:
        return result, []
      found = {
        'steps': counts.steps,
        'updates': counts.updates,
        'sample_actions': samples,
      }
      found |= measures(result.episodes, limits)
      return result, [Candidate(params, found, result.episodes.cost)]

    (values, _), candidates = evaluate(size, samples)
    if limits and is_last:
      left = self._allowance(run_state)
      if samples and not (size and left and left.for_test(1, 1).episodes < 1):
        size = size and left and left.for_test(1, size.episodes)
        steady, more = evaluate(size, False)
        values, candidates = (
          values | as_variant('deterministic', steady.values),
          candidates + more,
        )
      self._conclude(candidates, limits, run_state, run)
    elif limits and candidates:
      selection.keep_if_best(run_state, candidates[0], limits)
    return values

  def _allowance(
    self, run_state: RunState, length: float | None = None
  ) -> Allowance | None:
    """None unless this phase's budget is the steps of a host simulator."""
    phase = self._phase
    if phase.unit != 'step' or not isinstance(phase.environment, HostEnvironment):
      return None
    limit = EnvironmentTraits.of(phase.environment).max_decisions
    if not length and (recent := run_state.episode_length):
      length = recent * (1 if run_state.is_length_steady else 3)
    used = sum(x for name, x in run_state.other_steps.items() if name != 'video')
    longest = min(filter(None, (length, limit)), default=None)
    total = allowance.FRACTION * phase.steps_at_end
    return Allowance(total, used, longest, has_limits=bool(self.limits))

  def _conclude(
    self,
    candidates: list[Candidate],
    limits: costs.Limits,
    run_state: RunState,
    run: RunDirectory,
  ) -> None:
    """Chooses among the last policy's ways of acting, and the best earlier policy."""
    rolls_out, selector = self._rolls_out, self._experiment.safe_policy
    assert rolls_out
    last, length = candidates[0], candidates[0].found['length']
    if earlier := run_state.unconfirmed_policy:
      kept = arrays.from_arrays(
        run_state.kept[UNCONFIRMED_POLICY], last.params, 'A policy'
      )
      earlier = {'sample_actions': last.found['sample_actions'], **earlier}
      candidates = [*candidates, Candidate(kept, earlier)]

    def size_of(fraction: float) -> Size:
      if selector and selector.episodes:
        return Size(selector.episodes)
      if left := self._allowance(
        run_state, 1.2 * length if not run_state.is_length_steady else length
      ):
        return left.for_test(fraction, _TEST_EPISODES[1])
      if isinstance(self._phase.environment, HostEnvironment):
        return Size(4 * max(last.found['episodes'], allowance.USUAL_EPISODES))
      wanted = _PURE_TEST_STEPS * last.found['steps'] / length
      return Size(
        1000 * round(min(max(wanted, _TEST_EPISODES[0]), _TEST_EPISODES[1]) / 1000)
      )

    def play(policy: Candidate, number: int, size: Size) -> EpisodeTotals:
      key = streams.key(self._experiment.seed, streams.CONFIRMATION)
      before, samples = rolls_out.steps_taken(), policy.found['sample_actions']
      fresh = rolls_out.play(
        policy.params, jax.random.fold_in(key, number), size, samples
      )
      run_state.count_steps('safety_tests', rolls_out.steps_taken() - before)
      return fresh

    returns = (x.get('eval/return', x.get('train/return')) for x in run.rows())
    first_return = next((x for x in returns if x is not None), last.found['return'])
    ordered = selection.in_order(candidates, limits, first_return)
    selection.conclude(run_state, ordered, limits, selector, size_of, play)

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
