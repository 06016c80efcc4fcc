"""Runs the loop in chunks, and between them reports, evaluates and saves."""

import concurrent.futures
import contextlib
import dataclasses
import importlib.metadata
import platform
import time
from typing import Any

import jax

import acmelike
from acmelike import interrupts
from acmelike.core import Tree
from acmelike.errors import (
  AcmelikeError,
  DivergenceError,
  Interrupted,
  SimulatorError,
  UsageError,
)
from acmelike.experiment import arrays, curves, evaluation, files
from acmelike.experiment.checkpoints import Checkpoint, Checkpoints
from acmelike.experiment.progress import say
from acmelike.experiment.reports import History, Reporter
from acmelike.experiment.run_directory import RunDirectory
from acmelike.experiment.saved_runs import read_params
from acmelike.experiment.settings import Experiment
from acmelike.loop import Counts, LoopState

_CHUNK_SECONDS = 1.0  # How long a signal or a due checkpoint may have to wait.
_LIBRARIES = ('jax', 'jaxlib', 'dm-haiku', 'optax', 'rlax', 'numpy')


class Runner:
  """Call `start` or `resume`, then `run`, and in any case `close`.

  Construction builds and traces every part, so that whatever does not fit shows at
  once, and gin has seen every binding that matters.
  """

  _state: LoopState

  def __init__(self, experiment: Experiment):
    self._began = time.monotonic()
    self._experiment = experiment
    self.parts = experiment.phase.build()
    self._loop = self.parts.loop
    self._key = evaluation.stream(experiment.seed, evaluation.TRAINING)
    self._shapes = jax.eval_shape(self._loop.init, self._key)
    self._reporter = Reporter(experiment, self.parts)
    self._history = History()
    self._background = concurrent.futures.ThreadPoolExecutor(1)
    self._saving: concurrent.futures.Future[None] | None = None
    self._saved = (-1, -1)
    self._compiling: concurrent.futures.Future[Any] | None = None
    self._chunk = 1  # In iterations.

  def start(self) -> None:
    self._state = self._loop.init(self._key)
    if self._experiment.init_from:
      other = RunDirectory(self._experiment.init_from)
      other.require_record()
      self._state = self._with_params(read_params(other, self._loop.learner))

  def resume(self, run: RunDirectory) -> None:
    checkpoint = self._checkpoints(run).restore()
    if checkpoint is None:
      if run.policy.exists():
        raise UsageError(
          f'{run.path} has no checkpoint left to resume from. To go on from its '
          'policy, start a new run with Experiment.init_from.'
        )
      return self.start()
    state = arrays.from_arrays(
      _under('loop', checkpoint.arrays),
      self._shapes._replace(metrics=None),
      origin=f'The checkpoint in {run.path}',
    )
    # By name, so that a learner that has gained or lost a metric still resumes.
    metrics = self._shapes.metrics.holding(_under('metrics', checkpoint.arrays))
    self._state = state._replace(metrics=metrics)
    self._history = History(
      **checkpoint.notes, safe_params=_under('safe_policy', checkpoint.arrays)
    )
    self._saved = self._position()
    say(f'Resuming {run.path} at step {self.counts().steps:,}.')
    if self._loop.on_host:
      say(
        "A simulator's inner state cannot be saved: its episodes begin again, with new "
        'seeds. Everything else is restored.'
      )

  def counts(self) -> Counts:
    return self._loop.counts(self._state)

  def run(self, run: RunDirectory) -> dict[str, Any]:
    """Trains to the end of the budget, and returns the summary."""
    run.keep_rows(self._history.rows)
    try:
      with contextlib.suppress(Interrupted):
        self._train(run)
      self._save(run)
    except (SimulatorError, DivergenceError) as error:
      if isinstance(error, SimulatorError):
        self._save(run)  # It failed between iterations, so the state is whole.
      error.add_note(f'{run.path} is saved at step {self._saved[0]:,}.')
      raise
    finally:
      # While the checkpoint is being written.
      curves.draw(run.rows(), self._reporter.cost_limit, run.curves)
      self._wait_for_save()
    if self._history.reported_at < self.parts.iterations:
      raise Interrupted(
        f'Stopped at step {self.counts().steps:,}, and saved. To go on, give '
        f'--run_dir={run.path}'
      )
    files.write_json(run.summary, self._summary())
    return files.read_json(run.summary)

  def close(self) -> None:
    self._loop.close()
    self._background.shutdown()

  def _train(self, run: RunDirectory) -> None:
    history, saved_at = self._history, time.monotonic()
    if not jax.config.values['jax_disable_jit']:
      # In the background, while the loggers open and the first policy is evaluated.
      self._compiling = self._background.submit(self._loop.lower(self._state).compile)
    self._save(run)
    with self._reporter.writing(run, history, self.counts()) as progress:
      while history.reported_at < self.parts.iterations:
        interrupts.raise_if_stop_requested()
        due = self._reporter.next_report(history)
        if due > self.counts().iterations:
          self._run_chunk(due - self.counts().iterations)
        if due <= self.counts().iterations:
          self._state = self._reporter.report(self._state, history)
        progress.show(self.counts().steps)
        is_due = time.monotonic() - saved_at >= self._experiment.checkpoint_seconds
        if is_due and (self._saving is None or self._saving.done()):
          self._save(run)
          saved_at = time.monotonic()

  def _run_chunk(self, at_most: int) -> None:
    if self._compiling:
      self._compiling.result()
      self._compiling = None
      self._history.compile_seconds += time.monotonic() - self._began
    iterations, began = min(self._chunk, at_most), time.monotonic()
    self._state = self._loop.run(self._state, iterations)
    elapsed = time.monotonic() - began
    self._history.train_seconds += elapsed
    # On the host each iteration is a chunk, so that a failure loses only that one.
    if not self._loop.on_host:
      fitting = int(iterations * _CHUNK_SECONDS / (elapsed + 1e-6))
      self._chunk = max(1, min(4 * self._chunk, fitting))

  def _save(self, run: RunDirectory) -> None:
    """Copies the state now, and writes it in the background."""
    self._wait_for_save()
    # Another copy of the same checkpoint would push an older one out.
    is_new = self._saved != self._position()
    self._saved = self._position()
    notes = dataclasses.asdict(self._history)
    safe = notes.pop('safe_params')
    content = arrays.to_arrays(
      {
        'loop': self._state._asdict() | {'metrics': None},
        'metrics': self._state.metrics.by_name(),
        'safe_policy': safe,
      }
    )
    policy = arrays.to_arrays(self._loop.params(self._state))

    def write() -> None:
      files.flush(run.metrics)  # The checkpoint counts on its rows.
      if is_new:
        self._checkpoints(run).save(Checkpoint(content, notes))
      arrays.write_policy(run.policy, policy)
      if safe:
        arrays.write_policy(run.safe_policy, safe)

    self._saving = self._background.submit(write)

  def _position(self) -> tuple[int, int]:
    return self.counts().steps, self._history.rows

  def _wait_for_save(self) -> None:
    saving, self._saving = self._saving, None
    try:
      if saving:
        saving.result()
    except (OSError, ValueError) as error:  # TensorStore raises ValueError for both.
      raise AcmelikeError(
        f'A checkpoint could not be written; the earlier ones stay. {error!s:.300}'
      ) from error

  def _checkpoints(self, run: RunDirectory) -> Checkpoints:
    return Checkpoints(run.checkpoints, self._experiment.checkpoints_kept)

  def _with_params(self, params: Tree) -> LoopState:
    """The state, with `params` in place of the leaves that the learner exposes."""
    old = jax.tree.leaves(self._loop.params(self._state))
    new = dict(zip(map(id, old), jax.tree.leaves(params), strict=True))
    if not new.keys() <= set(map(id, jax.tree.leaves(self._state.learner))):
      raise UsageError(
        'Experiment.init_from needs a learner whose params() are part of its state.'
      )
    learner = jax.tree.map(lambda x: new.get(id(x), x), self._state.learner)
    return self._state._replace(learner=learner)

  def _summary(self) -> dict[str, Any]:
    history = self._history
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
      **self.counts()._asdict(),
      **self._reporter.conclusions(history),
      'compile_seconds': history.compile_seconds,
      'train_seconds': history.train_seconds,
      'seconds': history.seconds,
      'seed': self._experiment.seed,
      'device': jax.devices()[0].device_kind,
      'versions': {
        'acmelike': acmelike.__version__,
        'python': platform.python_version(),
        **versions,
      },
    }


def _under(prefix: str, content: arrays.Arrays) -> arrays.Arrays:
  start = f'{prefix}/'
  return {k.removeprefix(start): v for k, v in content.items() if k.startswith(start)}
