"""Runs the loop in chunks, and between them reports, evaluates and saves."""

import concurrent.futures
import contextlib
import dataclasses
import pathlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from acmelike import interrupts
from acmelike.core import HostEnvironment, Key, Tree
from acmelike.core.trees import first_difference
from acmelike.errors import (
  AcmelikeError,
  DivergenceError,
  Interrupted,
  RemoteError,
  SimulatorError,
  UsageError,
)
from acmelike.experiment import (
  arrays,
  artifacts,
  curves,
  evaluation,
  files,
  provenance,
  saved_models,
)
from acmelike.experiment.checkpoints import Checkpoint, Checkpoints
from acmelike.experiment.history import History
from acmelike.experiment.phase import Parts, Phase
from acmelike.experiment.progress import say
from acmelike.experiment.reports import Reporter
from acmelike.experiment.run_directory import KEPT, RunDirectory
from acmelike.experiment.saved_runs import read_params
from acmelike.experiment.settings import Experiment
from acmelike.loop import Counts, Loop, LoopState

_CHUNK_SECONDS = 1.0  # How long a signal or a due checkpoint may have to wait.


class _Stage(NamedTuple):
  """A phase, ready to run."""

  parts: Parts
  reporter: Reporter
  key: Key
  shapes: LoopState


class Runner:
  """Call `start` or `resume`, then `run`, and in any case `close`.

  Construction builds and traces every part, so that whatever does not fit shows at
  once, and gin has seen every binding that matters.
  """

  _state: LoopState

  def __init__(
    self,
    experiment: Experiment,
    dataset_environment: str | None = None,
    model_holder: RunDirectory | None = None,
  ):
    self._began = time.monotonic()
    self.experiment, self.model_holder = experiment, model_holder
    self.data = experiment.load_data(dataset_environment)
    self._stages: list[_Stage] = []
    self._given = None
    if model_holder and self.data:
      self._given = saved_models.load_model_for(self.data, model_holder)
    for phase in experiment.phases[bool(self._given) :]:
      self._stages.append(self._prepare(phase))
    self.last_parts = self._stages[-1].parts
    self._history = History()
    self._background = concurrent.futures.ThreadPoolExecutor(1)
    self._saving: concurrent.futures.Future[None] | None = None
    self._saved: tuple[int, int] | None = None  # The position, and the rows.
    self._saved_words = ''
    self._compiling: concurrent.futures.Future[Any] | None = None
    self._chunk = 1  # In iterations.
    self._chunks_run = 0  # In this phase and process.
    self._trace_to: pathlib.Path | None = None

  @property
  def _stage(self) -> _Stage:
    return self._stages[self._history.phase]

  @property
  def _loop(self) -> Loop:
    return self._stage.parts.loop

  def start(self) -> None:
    if self._stage.parts.trains_model:
      self.initial_params()  # So that a mistake shows before the model trains.
      self._state = self._loop.init(self._stage.key)
    else:
      self._start_agent(self._given.params if self._given else None)
    self._enter_phase(None)

  def resume(self, run: RunDirectory) -> None:
    checkpoint = self._checkpoints(run).restore()
    if checkpoint is None:
      if run.policy.exists() or run.model.exists():
        raise UsageError(
          f'{run.path} has no checkpoint left to resume from. To go on from its '
          'policy, start a new run with Experiment.init_from.'
        )
      return self.start()
    kept = {name: _under(name, checkpoint.arrays) for name in KEPT}
    self._history = History(
      **checkpoint.notes, kept={name: x for name, x in kept.items() if x}
    )
    shapes = self._stage.shapes
    state = arrays.from_arrays(
      _under('loop', checkpoint.arrays),
      shapes._replace(metrics=None),  # type: ignore[arg-type]
      origin=f'The checkpoint in {run.path}',
    )
    # By name, so that a learner that has gained or lost a metric still resumes.
    metrics = shapes.metrics.holding(_under('metrics', checkpoint.arrays))
    self._state = state._replace(metrics=metrics)
    self._saved, self._saved_words = self._position(), self._now()
    say(f'Resuming {run.path} at {self._now()}.')
    self._enter_phase(checkpoint.table)
    if self._loop.source and isinstance(self._stage.parts.environment, HostEnvironment):
      say(
        "A simulator's inner state cannot be saved: its episodes begin again, with new "
        'seeds. Everything else is restored.'
      )

  def counts(self) -> Counts:
    return self._stage.parts.counts(self._state)

  def has_iterations_left(self) -> bool:
    """In the last phase."""
    is_last = self._stage is self._stages[-1]
    return not is_last or self.counts().iterations < self.last_parts.iterations

  def run(self, run: RunDirectory, profile: bool = False) -> dict[str, Any]:
    """Trains to the end of the budget, and returns the summary."""
    run.keep_rows(self._history.rows)
    self._trace_to = run.profile if profile else None
    try:
      with contextlib.suppress(Interrupted):
        self._train(run)
        while self._stage is not self._stages[-1]:
          self._save(run)
          self._begin_next_phase()
          self._train(run)
      self._save(run)
      if show := getattr(self._loop.source, 'artifacts', None):
        artifacts.write(run.artifacts, show(self._loop.readable(self._state).source))
    except (SimulatorError, DivergenceError, RemoteError) as error:
      if isinstance(error, SimulatorError):
        self._save(run)  # It failed between iterations, so the state is whole.
      if self._saved_words:
        error.add_note(f'{run.path} is saved at {self._saved_words}.')
      raise
    finally:
      # While the checkpoint is being written.
      against = (
        'steps' if all(s.parts.unit == 'step' for s in self._stages) else 'updates'
      )
      cost_limit = self._stage.reporter.assessor.cost_limit
      curves.draw(run.rows(), against, cost_limit, run.curves)
      self._wait_for_save()
    if (
      self.has_iterations_left() or self._history.reported_at < self.counts().iterations
    ):
      raise Interrupted(
        f'Stopped at {self._now()}, and saved. To go on, give --run_dir={run.path}'
      )
    files.write_json(run.summary, self._summary(run))
    return files.read_json(run.summary)

  def close(self) -> None:
    for stage in self._stages:
      stage.parts.loop.close()
    self._background.shutdown()

  def loops(self) -> list[Loop]:
    return [stage.parts.loop for stage in self._stages]

  def _enter_phase(self, saved: pathlib.Path | None) -> None:
    for earlier in self.loops()[: self._history.phase]:
      earlier.close()
    if table := self._loop.host_table:
      table.open(self._state.table, saved)

  def _prepare(self, phase: Phase) -> _Stage:
    before = self._stages[-1] if self._stages else None
    after = before.parts if before else None
    model = self._given.model if self._given else None
    if after:
      model = after.model if after.trains_model else None
    parts = phase.build(self.data, after, model)
    parts = parts._replace(loop=self.experiment.placement.place(parts.loop))
    key = evaluation.stream(self.experiment.seed, evaluation.TRAINING)
    # An agent's keys do not depend on whether its model was trained in the same run.
    agents = [stage for stage in self._stages if not stage.parts.trains_model]
    if agents or parts.trains_model:
      key = jax.random.fold_in(key, len(agents))
    shapes = jax.eval_shape(parts.loop.init, key)
    if agents and (
      change := first_difference(agents[-1].shapes.learner, shapes.learner)
    ):
      raise UsageError(
        "Each phase goes on with the learner's state of the one before, so their "
        f'networks and optimisers must have one form, but {change}.'
      )
    return _Stage(parts, Reporter(self.experiment, parts, self.data), key, shapes)

  def _begin_next_phase(self) -> None:
    before, parts = self._state, self._stage.parts
    self._chunk, self._chunks_run, self._began = 1, 0, time.monotonic()
    self._history.phase, self._history.reported_at = self._history.phase + 1, 0
    if parts.trains_model:
      self._start_agent(parts.loop.params(before))
    else:
      state = self._loop.init(self._stage.key)
      self._state = state._replace(learner=before.learner, updates=before.updates)
    self._enter_phase(None)
    say(f'Phase {self._history.phase + 1} of {len(self._stages)} begins.')

  def _start_agent(self, model_params: Tree) -> None:
    self._state = self._loop.init(self._stage.key)
    if (params := self.initial_params()) is not None:
      self._state = _with_params(self._loop, self._state, params)
    if give := getattr(self._loop.source, 'with_model', None):
      self._state = self._state._replace(source=give(self._state.source, model_params))

  def initial_params(self) -> Tree:
    if not self.experiment.init_from:
      return None
    other = RunDirectory(self.experiment.init_from)
    other.require_record()
    return read_params(other, self.last_parts.loop.learner)

  def _now(self) -> str:
    return self._stage.parts.in_words(self.counts())

  def _train(self, run: RunDirectory) -> None:
    history, saved_at = self._history, time.monotonic()
    parts, reporter = self._stage.parts, self._stage.reporter
    if not jax.config.values['jax_disable_jit']:
      # In the background, while the loggers open and the first policy is evaluated.
      self._compiling = self._background.submit(self._loop.lower(self._state).compile)
    self._save(run)
    with reporter.writing(run, history, self.counts().iterations) as progress:
      while history.reported_at < parts.iterations:
        interrupts.raise_if_stop_requested()
        due = reporter.next_report(history)
        if due > self.counts().iterations:
          self._run_chunk(due - self.counts().iterations)
        if due <= self.counts().iterations:
          self._state = reporter.report(self._state, history)
        progress.show(self.counts().iterations * parts.per_iteration)
        is_due = time.monotonic() - saved_at >= self.experiment.checkpoint_seconds
        if is_due and (self._saving is None or self._saving.done()):
          self._save(run)
          saved_at = time.monotonic()

  def _run_chunk(self, at_most: int) -> None:
    if self._compiling:
      self._compiling.result()
      self._compiling = None
      self._history.compile_seconds += time.monotonic() - self._began
    iterations, acted = min(self._chunk, at_most), self._loop.host_source_seconds
    self._chunks_run += 1
    with contextlib.ExitStack() as stack:
      # The first may still compile, and a trace of all would take gigabytes.
      if self._trace_to and self._chunks_run == 2:
        stack.enter_context(
          jax.profiler.trace(self._trace_to, create_perfetto_trace=True)
        )
      began = time.monotonic()
      self._state = self._loop.run(self._state, iterations)
      elapsed = time.monotonic() - began
    self._history.train_seconds += elapsed
    self._history.act_seconds += self._loop.host_source_seconds - acted
    # On the host each iteration is a chunk, so that a failure loses only that one.
    # But workers that run ahead must come to rest after each chunk.
    if not self._loop.on_host or self._loop.lag:
      fitting = int(iterations * _CHUNK_SECONDS / (elapsed + 1e-6))
      self._chunk = max(1, min(4 * self._chunk, fitting))

  def _save(self, run: RunDirectory) -> None:
    with self._history.timing('save_seconds'):
      self._begin_saving(run)

  def _begin_saving(self, run: RunDirectory) -> None:
    """Copies the state now, and writes it in the background."""
    self._wait_for_save()
    # Another copy of the same checkpoint would push an older one out.
    is_new = self._saved != self._position()
    folder = None
    if is_new and (table := self._loop.host_table):
      with _writing_a_checkpoint():
        table.save(folder := self._checkpoints(run).new_table_folder())
    notes = dataclasses.asdict(self._history)
    kept = notes.pop('kept')
    content = arrays.to_arrays(
      {
        'loop': self._loop.readable(self._state)._asdict() | {'metrics': None},
        'metrics': self._state.metrics.by_name(),
        **kept,
      }
    )
    params = arrays.to_arrays(self._loop.params(self._state))
    path = run.model if self._stage.parts.trains_model else run.policy

    def write() -> None:
      files.flush(run.metrics)  # The checkpoint counts on its rows.
      if is_new:
        self._checkpoints(run).save(Checkpoint(content, notes, folder))
      arrays.write_policy(path, params)
      for name, policy in kept.items():
        arrays.write_policy(run.kept[name], policy)

    self._saving = self._background.submit(write)
    self._saved, self._saved_words = self._position(), self._now()

  def _position(self) -> tuple[int, int]:
    return self._stage.parts.position(self.counts().iterations), self._history.rows

  def _wait_for_save(self) -> None:
    saving, self._saving = self._saving, None
    if saving:
      with _writing_a_checkpoint():
        saving.result()

  def _checkpoints(self, run: RunDirectory) -> Checkpoints:
    return Checkpoints(run.checkpoints, self.experiment.checkpoints_kept)

  def _summary(self, run: RunDirectory) -> dict[str, Any]:
    history = self._history
    return {
      **self.counts()._asdict(),
      **self._stage.reporter.assessor.conclusions(history),
      **history.times(),
      'seed': self.experiment.seed,
      'device': jax.devices()[0].device_kind,
      'versions': provenance.versions(),
      'git': run.require_record().git,
    }


def _with_params(loop: Loop, state: LoopState, params: Tree) -> LoopState:
  """The state, with `params` in place of the leaves that the learner exposes."""
  if own_way := getattr(loop.learner, 'with_params', None):
    return state._replace(learner=own_way(state.learner, params))
  old = jax.tree.leaves(loop.params(state))
  new = dict(zip(map(id, old), jax.tree.leaves(params), strict=True))
  if not new.keys() <= set(map(id, jax.tree.leaves(state.learner))):
    raise UsageError(
      'Experiment.init_from needs a learner whose params() are part of its state.'
    )
  return state._replace(
    learner=jax.tree.map(lambda x: new.get(id(x), x), state.learner)
  )


@contextlib.contextmanager
def _writing_a_checkpoint() -> Iterator[None]:
  try:
    yield
  except (OSError, ValueError) as error:  # TensorStore raises ValueError for both.
    raise AcmelikeError(
      f'A checkpoint could not be written; the earlier ones stay. {error!s:.300}'
    ) from error


def _under(prefix: str, content: arrays.Arrays) -> arrays.Arrays:
  start = f'{prefix}/'
  return {k.removeprefix(start): v for k, v in content.items() if k.startswith(start)}
