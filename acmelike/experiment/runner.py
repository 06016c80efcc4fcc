"""Runs the loop in chunks, and between them reports, evaluates and saves."""

import concurrent.futures
import contextlib
import pathlib
import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax

from acmelike.core import (
  EnvironmentSpec,
  HostEnvironment,
  Key,
  Tree,
  find,
  streams,
)
from acmelike.core.abilities import HasArtifacts, UsesModel
from acmelike.core.trees import first_difference
from acmelike.core.warm_start import warm_start
from acmelike.errors import (
  AcmelikeError,
  DivergenceError,
  Interrupted,
  RemoteError,
  SimulatorError,
  UsageError,
)
from acmelike.experiment import memory_check, saved_models
from acmelike.experiment.callbacks import Callback, names_of
from acmelike.experiment.phase import BuiltPhase, Phase
from acmelike.experiment.reports import Reporter
from acmelike.experiment.saved_runs import read_params
from acmelike.experiment.saving import Saver
from acmelike.experiment.settings import Experiment
from acmelike.loop import Counts, Loop, LoopState
from acmelike.runs import artifacts, curves, files, provenance
from acmelike.runs.run_directory import RunDirectory
from acmelike.runs.run_state import RunState
from acmelike.sources.rollout.rollouts import refuse_strays
from acmelike.utils import interrupts, machine
from acmelike.utils.progress import say

_CHUNK_SECONDS = 1.0  # How long a signal or a due checkpoint may have to wait.


class Chunk(NamedTuple):
  """Training that was done elsewhere, in a program that several runs share."""

  state: LoopState
  seconds: float


def next_chunk(most: int, iterations: int, seconds: float) -> int:
  """The most iterations in the next chunk, after so many took so long."""
  return max(1, min(4 * most, int(iterations * _CHUNK_SECONDS / (seconds + 1e-6))))


class _Stage(NamedTuple):
  built: BuiltPhase
  reporter: Reporter
  key: Key
  shapes: LoopState


class Runner:
  """Call `start` or `resume`, then `run`, and in any case `close`.

  Construction builds and traces every component, so that whatever does not fit shows
  at once, and gin has seen every binding that matters. It takes the components of a
  runner that it is `like`: one with a single phase, and only another seed.
  """

  _state: LoopState

  def __init__(
    self,
    experiment: Experiment,
    dataset_environment: str | None = None,
    model_holder: RunDirectory | None = None,
    stored_spec: EnvironmentSpec | None = None,
    like: 'Runner | None' = None,
  ):
    self._began = time.monotonic()
    self.experiment, self.model_holder = experiment, model_holder
    self._stored_spec = stored_spec
    self.data = experiment.load_data(dataset_environment, stored_spec)
    self._stages: list[_Stage] = []
    self._given = None
    if model_holder and self.data:
      self._given = saved_models.load_model_for(self.data, model_holder)
    for phase in experiment.phases[bool(self._given) :]:
      with memory_check.explaining_overflow():
        self._stages.append(
          self._prepare(like.last_phase if like else self._build(phase))
        )
    self.last_phase: BuiltPhase = self._stages[-1].built
    self._run_state = RunState()
    self._background = concurrent.futures.ThreadPoolExecutor(1)
    self._saver = Saver(experiment.checkpoints_kept, self._background)
    self._compiling: concurrent.futures.Future[Any] | None = None
    self._chunk = 1  # In iterations.
    self._chunks_run = 0  # In this phase and process.
    self._trace_to: pathlib.Path | None = None
    self._callbacks: Sequence[Callback] = ()  # Beside the experiment's own.

  @property
  def _stage(self) -> _Stage:
    return self._stages[self._run_state.phase]

  @property
  def _loop(self) -> Loop:
    return self._stage.built.loop

  def check_fits(self) -> None:
    """On the machine that is to train, before it allocates anything."""
    for stage in self._stages:
      memory_check.check_fits(stage.built, stage.shapes)

  def start(self, is_shared: bool = False) -> None:
    params = self.initial_params()  # So that a mistake shows at once.
    if not is_shared:
      self._compile(self._stage.shapes)
    if self._stage.built.trains_model:
      self._state = self._loop.init(self._stage.key)
    else:
      self._start_agent(params, self._given.params if self._given else None)
    self._enter_phase(None)

  def resume(self, run: RunDirectory, is_shared: bool = False) -> None:
    restored = self._saver.restore(run, [(x.built, x.shapes) for x in self._stages])
    if restored is None:
      return self.start(is_shared)
    self._state, self._run_state, table = restored
    say(f'Resuming {run.path} at {self._saver.saved_at}.')
    self._enter_phase(table)
    if self._loop.source and isinstance(self._stage.built.environment, HostEnvironment):
      say(
        "A simulator's inner state cannot be saved: its episodes begin again, with new "
        'seeds. Everything else is restored.'
      )

  @property
  def state(self) -> LoopState:
    return self._state

  def counts(self) -> Counts:
    return self._stage.built.counts(self._state)

  def run(
    self, run: RunDirectory, profile: bool = False, callbacks: Sequence[Callback] = ()
  ) -> dict[str, Any]:
    """Trains until the budget ends or a callback stops it, and returns the summary."""
    self._callbacks = callbacks
    self._trace_to = run.profile if profile else None
    with interrupts.saving_if_abandoned(lambda: self._save_now(run)):
      next(self.turns(run, is_shared=False), None)
    return self.conclude(run)

  def turns(self, run: RunDirectory, is_shared: bool) -> Generator[int, Chunk, None]:
    """Trains. If the program `is_shared`, this waits to be sent each chunk, and yields
    the most iterations that it may have."""
    self._run_state.count_steps('setup', self._stage.built.setup_steps)
    run.keep_rows(self._run_state.rows)
    try:
      with contextlib.suppress(Interrupted):
        yield from self._train(run, is_shared)
        while not (self._stage is self._stages[-1] or self._stage.reporter.stopped):
          self._save(run)
          self._begin_next_phase()
          yield from self._train(run, is_shared)
      self._save(run)
      if source := find(HasArtifacts, self._loop.source):
        state = self._loop.readable(self._state).source
        artifacts.write(run.artifacts, source.artifacts(state))
    except (SimulatorError, DivergenceError, RemoteError) as error:
      if isinstance(error, SimulatorError):
        self._save(run)  # It failed between iterations, so the state is whole.
        if 'max_restarts' not in str(error):
          error.add_note(
            'To outlast a rare glitch, bind make_environment.max_restarts.'
          )
      if isinstance(error, DivergenceError):
        # The state that diverged is gone, so the counts are the last row's.
        counts = {x: self._run_state.last_row.get(x, 0) for x in ('steps', 'updates')}
        files.write_json(run.divergence, counts | {'reason': str(error)})
      if self._saver.saved_at:
        error.add_note(f'{run.path} is saved at {self._saver.saved_at}.')
      raise
    finally:
      # While the checkpoint is being written.
      in_steps = all(stage.built.unit == 'step' for stage in self._stages)
      limits = self._stage.reporter.monitor.limits
      curves.draw(run.rows(), 'steps' if in_steps else 'updates', limits, run.curves)
      self._saver.wait()

  def conclude(self, run: RunDirectory) -> dict[str, Any]:
    """After the last turn: writes the summary, and returns it."""
    is_last = self._stage is self._stages[-1]
    is_spent = is_last and self._run_state.reported_at >= self.last_phase.iterations
    if not (is_spent or self._stage.reporter.stopped):
      raise Interrupted(
        f'Stopped at {self._saver.saved_at}, and saved. To go on, give '
        f'--run_dir={run.path}'
      )
    run.divergence.unlink(missing_ok=True)
    files.write_json(run.summary, self._summary(run))
    return files.read_json(run.summary) | {'run_dir': str(run.path)}

  def close(self) -> None:
    for loop in self.loops():
      loop.close()
    self._background.shutdown()

  def loops(self) -> list[Loop]:
    return [stage.built.loop for stage in self._stages]

  def _enter_phase(self, saved: pathlib.Path | None) -> None:
    for earlier in self.loops()[: self._run_state.phase]:
      earlier.close()
    if table := self._loop.host_table:
      table.open(self._state.table, saved)

  def _build(self, phase: Phase) -> BuiltPhase:
    after = self._stages[-1].built if self._stages else None
    model = self._given.model if self._given else None
    if after:
      model = after.model if after.trains_model else None
    shards = self.experiment.placement.num_shards()
    built = phase.build(self.data, after, model, self._stored_spec, shards)
    return built._replace(loop=self.experiment.placement.place(built.loop))

  def _prepare(self, built: BuiltPhase) -> _Stage:
    key = streams.key(self.experiment.seed, streams.TRAINING)
    # An agent's keys do not depend on whether its model was trained in the same run.
    agents = [stage for stage in self._stages if not stage.built.is_preparatory]
    if agents or built.is_preparatory:
      key = jax.random.fold_in(key, len(agents))
    shapes = jax.eval_shape(built.loop.init, key)
    change = agents and first_difference(agents[-1].shapes.learner, shapes.learner)
    if change:
      raise UsageError(
        "Each phase goes on with the learner's state of the one before, so their "
        f'networks and optimisers must have one structure, but {change}.'
      )
    if self._stages and (before := self._stages[-1]).built.pretrains:
      given = jax.eval_shape(before.built.loop.params, before.shapes)
      if change := first_difference(given, jax.eval_shape(built.loop.params, shapes)):
        raise UsageError(
          f'A phase that pretrains must have the networks of the next, but {change}.'
        )
    return _Stage(built, Reporter(self.experiment, built, self.data), key, shapes)

  def _begin_next_phase(self) -> None:
    before, built = self._state, self._stage.built
    self._chunk, self._chunks_run, self._began = 1, 0, time.monotonic()
    self._run_state.phase, self._run_state.reported_at = self._run_state.phase + 1, 0
    if built.trains_model:
      self._start_agent(self.initial_params(), built.loop.params(before))
    elif built.pretrains:
      self._start_from(built.loop.params(before))
      self._run_state.reported_at = -1  # So that what it taught is evaluated.
    else:
      state = self._loop.init(self._stage.key)
      self._state = state._replace(learner=before.learner, updates=before.updates)
    self._enter_phase(None)
    say(f'Phase {self._run_state.phase + 1} of {len(self._stages)} begins.')

  def _start_from(self, params: Tree) -> None:
    self._state = self._loop.init(self._stage.key)
    if params is not None:
      learner = warm_start(self._loop.learner, self._state.learner, params)
      # Copies, since one buffer cannot be donated as both weights and target network.
      self._state = self._state._replace(learner=jax.tree.map(jax.numpy.copy, learner))

  def _start_agent(self, params: Tree, model_params: Tree) -> None:
    self._start_from(params)
    if source := find(UsesModel, self._loop.source):
      given = source.with_model(self._state.source, model_params)
      self._state = self._state._replace(source=given)

  def initial_params(self) -> Tree:
    if not self.experiment.init_from:
      return None
    other = RunDirectory(self.experiment.init_from)
    other.require_record()
    return read_params(other, self.last_phase.loop.learner)

  def _train(self, run: RunDirectory, is_shared: bool) -> Generator[int, Chunk, None]:
    run_state, saved_at = self._run_state, time.monotonic()
    built, reporter = self._stage.built, self._stage.reporter
    if not (is_shared or self._compiling):
      self._compile(self._state)
    self._save(run)
    done, is_last = self.counts().iterations, self._stage is self._stages[-1]
    callbacks = *self.experiment.callbacks, *self._callbacks
    with reporter.writing(run, run_state, done, callbacks, is_last) as progress:
      while run_state.reported_at < built.iterations and not reporter.stopped:
        interrupts.raise_if_stop_requested()
        due = reporter.next_report(run_state)
        if (left := due - self.counts().iterations) > 0 and is_shared:
          self._take((yield left))
        elif left > 0:
          self._run_chunk(left)
        if due <= self.counts().iterations or reporter.is_past_deadline():
          self._report(run)
        progress.show(self.counts().iterations * built.per_iteration)
        is_due = time.monotonic() - saved_at >= self.experiment.checkpoint_seconds
        if is_due and not self._saver.is_busy():
          self._save(run)
          saved_at = time.monotonic()

  def _compile(self, state: LoopState) -> None:
    """In the background, while the first state is made and its policy is evaluated."""
    if not jax.config.values['jax_disable_jit']:
      self._compiling = self._background.submit(self._loop.lower(state).compile)
      self._background.submit(machine.return_free_memory)

  def _report(self, run: RunDirectory) -> None:
    try:
      self._state = self._stage.reporter.report(self._state, self._run_state)
    except DivergenceError:
      raise
    except Exception:
      # Such as a callback's. The state is whole, and the row still due.
      with contextlib.suppress(AcmelikeError, OSError):
        self._save(run)
      raise

  def _take(self, chunk: Chunk) -> None:
    if not self._chunks_run:
      self._run_state.compile_seconds += time.monotonic() - self._began - chunk.seconds
    self._chunks_run += 1
    self._state = self._loop.checked(chunk.state)
    refuse_strays(self._stage.built.spec.observations, self._state.source)
    self._run_state.train_seconds += chunk.seconds

  def _run_chunk(self, at_most: int) -> None:
    if self._compiling:
      self._compiling.result()
      self._compiling = None
      self._run_state.compile_seconds += time.monotonic() - self._began
    iterations, acted = min(self._chunk, at_most), self._loop.driver.source_seconds
    self._chunks_run += 1
    with contextlib.ExitStack() as stack:
      # The first may still compile, and a trace of all would take gigabytes.
      if self._trace_to and self._chunks_run == 2:
        stack.enter_context(
          jax.profiler.trace(self._trace_to, create_perfetto_trace=True)
        )
      began = time.monotonic()
      self._state = self._loop.run(self._state, iterations, self._keep)
      elapsed = time.monotonic() - began
    refuse_strays(self._stage.built.spec.observations, self._state.source)
    self._run_state.train_seconds += elapsed
    self._run_state.act_seconds += self._loop.driver.source_seconds - acted
    # On the host each iteration is a chunk, so that a failure loses only that one.
    # But workers that run ahead must come to rest after each chunk, and a loop that
    # overlaps has each state kept.
    if not self._loop.on_host or self._loop.lag or self._loop.overlaps:
      self._chunk = next_chunk(self._chunk, iterations, elapsed)

  def _keep(self, state: LoopState) -> None:
    self._state = state

  def _save(self, run: RunDirectory) -> None:
    with self._run_state.timing('save_seconds'):
      self._saver.save(run, self._stage.built, self._state, self._run_state)

  def _save_now(self, run: RunDirectory) -> str:
    self._save(run)
    self._saver.wait()
    return f'{run.path} is saved at {self._saver.saved_at}.'

  def _summary(self, run: RunDirectory) -> dict[str, Any]:
    run_state, stopped = self._run_state, self._stage.reporter.stopped
    stop = {'stopped': stopped, 'given_callbacks': names_of(self._callbacks)}
    return {
      **self.counts()._asdict(),
      **(stop if stopped else {}),
      **self._stage.reporter.monitor.conclusions(run_state, run),
      **run_state.times(),
      'seed': self.experiment.seed,
      'device': jax.devices()[0].device_kind,
      'versions': provenance.versions(),
      'git': run.require_record().git,
    }
