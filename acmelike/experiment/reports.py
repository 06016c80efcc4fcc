"""Rows of metrics: when they are due, what goes into them, and where they go."""

import contextlib
import time
import warnings
from collections.abc import Iterator

from acmelike.experiment.assessment import Assessor
from acmelike.experiment.history import History
from acmelike.experiment.loggers import GuardedWriter
from acmelike.experiment.offline import OfflineData
from acmelike.experiment.phase import Parts
from acmelike.experiment.progress import Progress
from acmelike.experiment.run_directory import RunDirectory
from acmelike.experiment.settings import Experiment
from acmelike.loop import LoopState


class Reporter:
  """Makes one phase's rows. They fall on iteration counts, never on the clock."""

  _run: RunDirectory
  _progress: Progress
  _clock_origin: float

  def __init__(self, experiment: Experiment, parts: Parts, data: OfflineData | None):
    self._experiment, self._parts = experiment, parts
    self._every = parts.iterations_in(experiment.report_every or parts.horizon // 100)
    self.assessor = Assessor(experiment, parts, data)
    self._writers: list[GuardedWriter] = []
    self._warned: set[str] = set()

  @contextlib.contextmanager
  def writing(
    self, run: RunDirectory, history: History, iterations: int
  ) -> Iterator[Progress]:
    """Opens the loggers and the progress bar, which `report` needs."""
    self._run, self._clock_origin = run, time.monotonic() - history.seconds
    parts = self._parts
    first_step = parts.position(history.reported_at) + 1 if history.rows else 0
    with contextlib.ExitStack() as stack:
      for logger in self._experiment.loggers:
        writer = GuardedWriter(logger, run.path, first_step)
        self._writers.append(stack.enter_context(contextlib.closing(writer)))
      spent = iterations * parts.per_iteration
      self._progress = Progress(spent, parts.budget, f'{parts.unit}s')
      yield stack.enter_context(contextlib.closing(self._progress))

  def next_report(self, history: History) -> int:
    """The iteration of the next row. The first and the last are evaluations."""
    due = (history.reported_at // self._every + 1) * self._every
    return min(due, self.assessor.next_evaluation(history.reported_at))

  def report(self, state: LoopState, history: History) -> LoopState:
    """Writes a row. If a signal interrupts this, the row is still due."""
    parts, loop = self._parts, self._parts.loop
    counts = parts.counts(state)
    with history.timing('evaluate_seconds'):
      assessed = self.assessor.assess(state, history, self._run)
    state, metrics = loop.report(state)
    history.seconds = time.monotonic() - self._clock_origin
    row: dict[str, float] = {'steps': counts.steps, 'updates': counts.updates}
    row['seconds'] = history.seconds
    if self._experiment.earlier_phases:
      row['phase'] = history.phase
    if counts.iterations:
      elapsed = history.train_seconds - history.train_seconds_at_last_row
      spent = (counts.iterations - history.reported_at) * parts.per_iteration
      row[f'{parts.unit}s_per_second'] = spent / (elapsed or 1)
      row |= metrics
    if counts.updates and hasattr(loop.learner, 'learning_rate_at'):
      row['learner/learning_rate'] = float(
        loop.learner.learning_rate_at(counts.updates - 1)
      )
    row |= assessed

    self._run.append_row(row)
    history.rows += 1
    history.reported_at, history.last_row = counts.iterations, row
    history.train_seconds_at_last_row = history.train_seconds
    for writer in self._writers:
      writer.write(parts.position(counts.iterations), row)
    self._progress.note(row)
    self._warn(row, parts.in_words(counts))
    return state

  def _warn(self, row: dict[str, float], when: str) -> None:
    """A compiled part cannot print, so it reports 'warning/what_happened' instead."""
    for name in sorted(row.keys() - self._warned):
      if name.startswith('warning/'):
        self._warned.add(name)
        text = name.removeprefix('warning/').replace('_', ' ')
        warnings.warn(f'By {when}: {text}.', stacklevel=1)
