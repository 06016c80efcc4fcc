"""Rows of metrics: when they are due, what goes into them, and where they go."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Iterator
from typing import Any

from acmelike.core import EpisodeTotals, Tree
from acmelike.errors import DivergenceError
from acmelike.experiment import arrays, evaluation
from acmelike.experiment.loggers import LogWriter
from acmelike.experiment.phase import Parts
from acmelike.experiment.progress import Progress, say
from acmelike.experiment.run_directory import RunDirectory
from acmelike.experiment.settings import Experiment
from acmelike.experiment.video import Camera
from acmelike.loop import Counts, LoopState


@dataclasses.dataclass
class History:
  """What a checkpoint holds besides the loop's state."""

  reported_at: int = -1  # The iteration of the last row.
  rows: int = 0
  last_row: dict[str, float] = dataclasses.field(default_factory=dict)
  seconds: float = 0.0
  compile_seconds: float = 0.0
  train_seconds: float = 0.0
  train_seconds_at_last_row: float = 0.0
  safety_tests: int = 0
  safe_policy: dict[str, Any] | None = None  # What the kept policy's test found.
  safe_params: arrays.Arrays = dataclasses.field(default_factory=dict)


class Reporter:
  """Makes the rows. They fall on iteration counts, never on the clock."""

  _run: RunDirectory
  _progress: Progress
  _clock_origin: float

  def __init__(self, experiment: Experiment, parts: Parts):
    self._experiment, self._parts = experiment, parts
    evaluator, horizon = experiment.evaluator, experiment.phase.horizon
    self._report_every = parts.iterations_in(experiment.report_every or horizon // 100)
    self._evaluate_every = parts.iterations_in(evaluator.every or horizon // 10)
    limit = experiment.cost_limit_for(parts.loop.learner)
    self.cost_limit = limit if parts.spec.costs is not None else None
    self._selector = experiment.safe_policy if self.cost_limit is not None else None
    self._player = evaluation.Player(evaluator, parts.environment, parts.actor)
    self._camera = experiment.video and Camera(
      experiment.video, parts.environment, parts.actor, evaluator.sample_actions
    )
    self._writers: list[LogWriter] = []
    self._warned: set[str] = set()

  @contextlib.contextmanager
  def writing(
    self, run: RunDirectory, history: History, counts: Counts
  ) -> Iterator[Progress]:
    """Opens the loggers and the progress bar, which `report` needs."""
    self._run, self._clock_origin = run, time.monotonic() - history.seconds
    first_step = int(history.last_row.get('steps', -1)) + 1
    with contextlib.ExitStack() as stack:
      for logger in self._experiment.loggers:
        writer = logger.open(run.path, first_step)
        self._writers.append(stack.enter_context(contextlib.closing(writer)))
      self._progress = Progress(counts.steps, self._parts.steps)
      yield stack.enter_context(contextlib.closing(self._progress))

  def next_report(self, history: History) -> int:
    """The iteration of the next row. The first and the last are evaluations."""
    periods = (self._report_every, self._evaluate_every)
    due = [(history.reported_at // period + 1) * period for period in periods]
    return min(*due, self._parts.iterations)

  def report(self, state: LoopState, history: History) -> LoopState:
    """Writes a row. If a signal interrupts this, the row is still due."""
    loop = self._parts.loop
    counts, evaluated = loop.counts(state), {}
    is_last = counts.iterations == self._parts.iterations
    if is_last or counts.iterations % self._evaluate_every == 0:
      evaluated = self._evaluate(loop.params(state), counts, history)
    state, metrics = loop.report(state)
    history.seconds = time.monotonic() - self._clock_origin
    row: dict[str, float] = {'steps': counts.steps, 'updates': counts.updates}
    row['seconds'] = history.seconds
    if counts.iterations:
      elapsed = history.train_seconds - history.train_seconds_at_last_row
      row['steps_per_second'] = (counts.steps - history.last_row['steps']) / (
        elapsed or 1
      )
      row |= metrics
    if counts.updates and hasattr(loop.learner, 'learning_rate_at'):
      row['learner/learning_rate'] = float(
        loop.learner.learning_rate_at(counts.updates - 1)
      )
    row |= evaluated

    self._run.append_row(row)
    history.rows += 1
    history.reported_at, history.last_row = counts.iterations, row
    history.train_seconds_at_last_row = history.train_seconds
    for writer in self._writers:
      writer.write(row)
    self._progress.note(row)
    self._warn(row)
    return state

  def conclusions(self, history: History) -> dict[str, Any]:
    """The summary's results, once the last row is written."""
    results: dict[str, Any] = {
      name: value
      for name, value in history.last_row.items()
      if name.startswith('eval/') or name == 'train/total_cost'
    }
    if self.cost_limit is not None:
      results['cost_limit'] = self.cost_limit
    if self._selector:
      results['safe_policy'] = history.safe_policy
    return results

  def _evaluate(
    self, params: Tree, counts: Counts, history: History
  ) -> dict[str, float]:
    seed = self._experiment.seed
    episodes = self._player.play(params, self._experiment.evaluator.key(seed))
    values = self._player.summarize(episodes, self.cost_limit)
    if bad := [name for name, value in values.items() if not math.isfinite(value)]:
      raise DivergenceError(
        f'The evaluation at step {counts.steps:,} gave NaN or infinity in {bad[0]}.'
      )
    if self._camera:
      path = self._run.videos / f'{counts.steps:012d}.mp4'
      self._camera.record(params, evaluation.stream(seed, evaluation.VIDEO), path)
    self._consider_as_safe_policy(params, episodes, counts, history)
    cost = f', cost {values["eval/cost"]:.4g}' if 'eval/cost' in values else ''
    say(
      f'Evaluation at step {counts.steps:,}: return {values["eval/return"]:.4g}{cost}'
    )
    return values

  def _consider_as_safe_policy(
    self, params: Tree, episodes: EpisodeTotals, counts: Counts, history: History
  ) -> None:
    selector, limit, best = self._selector, self.cost_limit, history.safe_policy
    if (
      not selector or limit is None or not selector.is_candidate(episodes, limit, best)
    ):
      return
    key = evaluation.stream(self._experiment.seed, evaluation.CONFIRMATION)
    found = selector.test(self._player, params, key, limit, history.safety_tests + 1)
    history.safety_tests += 1
    if found and (best is None or found['return'] > best['return']):
      history.safe_policy = {'steps': counts.steps, **found}
      history.safe_params = arrays.to_arrays(params)

  def _warn(self, row: dict[str, float]) -> None:
    """A compiled part cannot print, so it reports 'warning/what_happened' instead."""
    for name in sorted(row.keys() - self._warned):
      if name.startswith('warning/'):
        self._warned.add(name)
        text = name.removeprefix('warning/').replace('_', ' ')
        warnings.warn(f'By step {row["steps"]:,}: {text}.', stacklevel=1)
