"""Rows of metrics: when they are due, what goes into them, and where they go."""

import contextlib
import time
import warnings
from collections.abc import Iterator, Sequence

from acmelike.core import costs, find
from acmelike.core.abilities import HasLearningRate
from acmelike.evaluation import selection
from acmelike.experiment.callbacks import Callback, Callbacks
from acmelike.experiment.monitor import Monitor
from acmelike.experiment.phase import BuiltPhase
from acmelike.experiment.settings import Experiment
from acmelike.loop import LoopState
from acmelike.runs.loggers import GuardedWriter
from acmelike.runs.run_directory import RunDirectory
from acmelike.runs.run_state import RunState
from acmelike.sources.offline import OfflineData
from acmelike.utils.progress import Progress, say

# Learners give these in the unit of the rewards that they get, which a dataset scales.
_VALUES = ('learner/value', 'learner/q', 'validation/value', 'validation/q')


class Reporter:
  """Makes one phase's rows. They fall on iteration counts, never on the clock.

  The one exception is the row that a callback's deadline asks for.
  """

  _callbacks: Callbacks
  _run: RunDirectory
  _progress: Progress
  _clock_origin: float

  def __init__(
    self, experiment: Experiment, phase: BuiltPhase, data: OfflineData | None
  ):
    self._experiment, self._phase = experiment, phase
    self._every = phase.iterations_in(experiment.report_every or phase.horizon // 100)
    self.monitor = Monitor(experiment, phase, data)
    self._reward_scale = data.preparation.reward_scale if data else 1
    self._writers: list[GuardedWriter] = []
    self._warned: set[str] = set()
    self.stopped: str | None = None  # Why a callback has ended the run.

  @contextlib.contextmanager
  def writing(
    self,
    run: RunDirectory,
    run_state: RunState,
    iterations: int,
    callbacks: Sequence[Callback],
    is_last_phase: bool,
  ) -> Iterator[Progress]:
    """Opens the loggers and the progress bar, which `report` needs."""
    self._run, self._clock_origin = run, time.monotonic() - run_state.seconds
    phase, self._is_last_phase = self._phase, is_last_phase
    rows = run.rows() if callbacks else ()
    own = [row for row in rows if row.get('phase', 0) == run_state.phase]
    samples = self._experiment.evaluator.sample_actions
    self._callbacks = Callbacks(callbacks, phase, own, samples)
    self.monitor.restarts.keep_in(run.restarts)
    reported = phase.position(max(run_state.reported_at, 0))
    first_step = reported + 1 if run_state.rows else 0
    with contextlib.ExitStack() as stack:
      for logger in self._experiment.loggers:
        writer = GuardedWriter(logger, run.path, first_step)
        self._writers.append(stack.enter_context(contextlib.closing(writer)))
      spent, budget = (n * phase.per_iteration for n in (iterations, phase.iterations))
      self._progress = Progress(spent, budget, f'{phase.unit}s')
      yield stack.enter_context(contextlib.closing(self._progress))

  def next_report(self, run_state: RunState) -> int:
    """The iteration of the next row. The first and the last are evaluations."""
    due = (run_state.reported_at // self._every + 1) * self._every
    return min(due, self.monitor.next_evaluation(run_state.reported_at))

  def is_past_deadline(self) -> bool:
    return time.monotonic() - self._clock_origin >= self._callbacks.deadline

  def report(self, state: LoopState, run_state: RunState) -> LoopState:
    """Writes a row. If a signal interrupts this, the row is still due."""
    phase, loop = self._phase, self._phase.loop
    counts = phase.counts(state)
    state, metrics = loop.report(state)
    if length := metrics.get('train/length'):
      run_state.is_length_steady = length == run_state.episode_length
      run_state.episode_length = length
    self._record_costs(metrics, run_state)
    measured = self._measure(state, run_state)
    row: dict[str, float] = {'steps': counts.steps, 'updates': counts.updates}
    row['seconds'] = run_state.seconds
    if self._experiment.earlier_phases:
      row['phase'] = run_state.phase
    if counts.iterations:
      elapsed = run_state.train_seconds - run_state.train_seconds_at_last_row
      spent = (counts.iterations - run_state.reported_at) * phase.per_iteration
      row[f'{phase.unit}s_per_second'] = spent / (elapsed or 1)
      row |= metrics
    if counts.updates and (learner := find(HasLearningRate, loop.learner)):
      row['learner/learning_rate'] = float(learner.learning_rate_at(counts.updates - 1))
    row = self._in_reward_units(row) | measured
    self._call_back(row, state, run_state)

    self._run.append_row(row)
    run_state.rows += 1
    run_state.reported_at, run_state.last_row = counts.iterations, row
    run_state.train_seconds_at_last_row = run_state.train_seconds
    for writer in self._writers:
      writer.write(phase.position(counts.iterations), row)
    self._progress.note(row)
    if self.stopped:
      say(f'Stopping at {phase.in_words(counts)}: {self.stopped}.')
    self._warn(row, phase.in_words(counts))
    return state

  def _measure(
    self, state: LoopState, run_state: RunState, stops: bool = False
  ) -> dict[str, float]:
    with run_state.timing('evaluate_seconds'):
      measured = self.monitor.measure(state, run_state, self._run, stops)
    run_state.seconds = time.monotonic() - self._clock_origin
    return self._in_reward_units(measured)

  def _in_reward_units(self, row: dict[str, float]) -> dict[str, float]:
    return row | {k: row[k] / self._reward_scale for k in _VALUES if k in row}

  def _call_back(
    self, row: dict[str, float], state: LoopState, run_state: RunState
  ) -> None:
    """If they stop the run, `row` becomes its last."""
    phase = self._phase
    ends_phase = phase.counts(state).iterations == phase.iterations
    is_last_row = ends_phase and self._is_last_phase
    reason = self._callbacks(
      row,
      params=phase.loop.params(state),
      run_dir=self._run.path,
      limits=self.monitor.limits,
      is_last_phase=self._is_last_phase,
      is_last_row=is_last_row,
    )
    is_evaluated = 'eval/return' in row and not self.monitor.limits
    if reason and not (ends_phase or is_evaluated):
      row |= self._measure(state, run_state, stops=True)
      row['seconds'] = run_state.seconds
    self.stopped = None if is_last_row else reason

  def _record_costs(self, metrics: dict[str, float], run_state: RunState) -> None:
    """Some episode cost at least its mean square over its mean, and about that much if
    large costs are rare."""
    found = []
    for suffix in costs.by_suffix(self._phase.spec.costs):
      mean, square = (
        metrics.get(f'train/{x}cost{suffix}', 0) for x in ('', 'squared_')
      )
      found.append(float(f'{square / mean:.5g}') if mean > 0 else 0.0)
    largest = costs.unstack(found, self._phase.spec.costs)
    selection.record_cost(run_state, largest, self.monitor.limits)

  def _warn(self, row: dict[str, float], when: str) -> None:
    """A compiled component cannot print, so it reports 'warning/what_happened'."""
    for name in sorted(row.keys() - self._warned):
      if name.startswith('warning/'):
        self._warned.add(name)
        text = name.removeprefix('warning/').replace('_', ' ')
        warnings.warn(f'By {when}: {text}.', stacklevel=1)
