"""A phase's evaluations on episodes: their sizes, their steps, and the safe policy."""

import math
from typing import Any

import jax

from acmelike.core import EpisodeTotals, HostEnvironment, Tree, streams
from acmelike.core.costs import Limits
from acmelike.core.restarts import restarts_of
from acmelike.core.traits import EnvironmentTraits
from acmelike.evaluation import allowance, selection
from acmelike.evaluation.allowance import Allowance
from acmelike.evaluation.episodes import as_variant
from acmelike.evaluation.protocols import RollsOut, Size, whole
from acmelike.evaluation.safe_policy import measures
from acmelike.evaluation.selection import Candidate
from acmelike.experiment.phase import BuiltPhase
from acmelike.experiment.settings import Experiment, is_constrained
from acmelike.loop import Counts
from acmelike.runs import arrays, handover
from acmelike.runs.run_directory import UNCONFIRMED_POLICY, RunDirectory
from acmelike.runs.run_state import RunState

# A test in JAX takes this multiple of training's steps, which are far slower.
_PURE_TEST_STEPS = 4
_FEWEST_EPISODES, _MOST_EPISODES = 1000, 32_000

Values = dict[str, float]


class EpisodeMonitor:
  """For an evaluation that `RollsOut`. Call `evaluate`, and then `select`."""

  def __init__(
    self,
    experiment: Experiment,
    phase: BuiltPhase,
    evaluation: RollsOut,
    limits: Limits | None,
  ):
    self._experiment, self._phase, self._evaluation = experiment, phase, evaluation
    self._on_host = isinstance(phase.environment, HostEnvironment)
    self.limits = limits
    if limits and experiment.safe_policy:
      experiment.safe_policy.check_fit(limits)

  def evaluate(
    self, params: Tree, counts: Counts, run_state: RunState, is_last: bool
  ) -> tuple[Values, list[Candidate]]:
    """Under limits, the last policy is also evaluated by its mode."""
    samples, size = self._experiment.evaluator.sample_actions, None
    progress = counts.iterations / self._phase.iterations
    if self._evaluation.is_rationed and (left := self._allowance(run_state)):
      size = left.at_end() if is_last else left.during(progress)
    values, candidates = self._run(params, counts, run_state, size, samples)
    # The last policy is measured, whatever that takes.
    if is_last and not values:
      size = Size(1)
      values, candidates = self._run(params, counts, run_state, size, samples)
    if self.limits and samples and is_last:
      if size and (left := self._allowance(run_state)):
        size = left.for_test(1, size.episodes)
      steady, more = self._run(params, counts, run_state, size, False)
      return values | as_variant('deterministic', steady), candidates + more
    return values, candidates

  def select(
    self,
    candidates: list[Candidate],
    state: RunState,
    run: RunDirectory,
    is_last: bool,
  ) -> None:
    """Keeps the best so far. At the end, tests that and the last policy."""
    if not (self.limits and candidates):
      return
    last = candidates[0]
    if not is_last:
      return selection.keep_if_best(state, last, self.limits)
    if earlier := state.unconfirmed_policy:
      params = arrays.from_arrays(
        state.kept[UNCONFIRMED_POLICY], last.params, 'A policy'
      )
      earlier = {'sample_actions': last.found['sample_actions'], **earlier}
      candidates = [*candidates, Candidate(params, earlier)]

    def play(policy: Candidate, number: int, size: Size) -> EpisodeTotals:
      key = streams.key(self._experiment.seed, streams.CONFIRMATION)
      key, before = jax.random.fold_in(key, number), self._evaluation.steps_taken()
      samples = policy.found['sample_actions']
      with restarts_of(self._phase.environment).during('a safety test'):
        fresh = self._evaluation.play(policy.params, key, size, samples)
      state.count_steps('safety_tests', self._evaluation.steps_taken() - before)
      return fresh

    returns = (x.get('eval/return', x.get('train/return')) for x in run.rows())
    first_return = next((x for x in returns if x is not None), last.found['return'])
    selection.conclude(
      state,
      selection.in_order(candidates, self.limits, first_return),
      self.limits,
      self._experiment.safe_policy,
      lambda fraction: self._test_size(fraction, last.found, state),
      play,
    )

  def conclusions(self, run_state: RunState, run: RunDirectory) -> dict[str, Any]:
    steps = {'training': int(run_state.last_row['steps']), **run_state.other_steps}
    results: dict[str, Any] = {
      'simulator_steps': steps | {'total': sum(steps.values())}
    }
    if self.limits:
      results |= self.limits.description()
      results['constrained'] = is_constrained(self._phase.loop.learner)
      results['safe_policy'] = run_state.safe_policy
      results['unconfirmed_policy'] = run_state.unconfirmed_policy
      has_one = run_state.safe_policy or run_state.unconfirmed_policy
      if not has_one and (unmet := handover.unmet_in_words(run.rows(), self.limits)):
        results['unmet_limits'] = unmet.strip()
    return results

  def _run(
    self,
    params: Tree,
    counts: Counts,
    run_state: RunState,
    size: Size | None,
    samples: bool,
  ) -> tuple[Values, list[Candidate]]:
    if size and not size.episodes:
      return {}, []
    before, largest = self._evaluation.steps_taken(), run_state.largest_cost
    values, episodes = self._evaluation.run_on(params, largest, size, samples)
    run_state.count_steps('evaluation', self._evaluation.steps_taken() - before)
    # The caller reports a divergence, which must leave no trace here.
    if episodes is None or not all(map(math.isfinite, values.values())):
      return values, []
    selection.record_cost(run_state, jax.tree.map(max, episodes.cost), self.limits)
    if not self.limits:
      return values, []
    found = {
      'steps': counts.steps,
      'updates': counts.updates,
      'sample_actions': samples,
    }
    found |= measures(episodes, self.limits)
    return values, [Candidate(params, found, whole(episodes).cost)]

  def _test_size(self, fraction: float, last: dict[str, Any], state: RunState) -> Size:
    selector = self._experiment.safe_policy
    if selector and selector.episodes:
      return Size(selector.episodes)
    length = last['length'] * (1 if state.is_length_steady else 1.2)
    if left := self._allowance(state, length):
      return left.for_test(fraction, _MOST_EPISODES)
    if self._on_host:
      return Size(4 * max(last['episodes'], allowance.USUAL_EPISODES))
    wanted = _PURE_TEST_STEPS * last['steps'] / last['length']
    return Size(int(round(min(max(wanted, _FEWEST_EPISODES), _MOST_EPISODES), -3)))

  def _allowance(
    self, state: RunState, length: float | None = None
  ) -> Allowance | None:
    """None unless this phase's budget is the steps of a host simulator."""
    if self._phase.unit != 'step' or not self._on_host:
      return None
    if not length and (recent := state.episode_length):
      length = recent * (1 if state.is_length_steady else 3)
    limit = EnvironmentTraits.of(self._phase.environment).max_decisions
    return Allowance(
      total=allowance.FRACTION * self._phase.steps_at_end,
      used=sum(x for name, x in state.other_steps.items() if name != 'video'),
      length=min(filter(None, (length, limit)), default=None),
      has_limits=bool(self.limits),
    )
