"""Trains a recipe as a new or a resumed run, or opens its loop for the caller."""

import contextlib
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from acmelike.config import recipe_files
from acmelike.core import find
from acmelike.errors import UsageError
from acmelike.experiment import auto, resuming, saved_models
from acmelike.experiment.callbacks import Callback, check_callbacks
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import Experiment, configured_experiment
from acmelike.loop import Loop
from acmelike.runs import import_guard, ownership, provenance, spec_files
from acmelike.runs.configuration import Configuration, configured
from acmelike.runs.loggers import Checkable
from acmelike.runs.run_directory import Record, RunDirectory
from acmelike.runs.trusted_reader import stored_settings
from acmelike.utils import consent, interrupts
from acmelike.utils.arguments import AnyPath, as_list
from acmelike.utils.progress import say


def train(
  gin_files: Sequence[AnyPath] | AnyPath = (),
  gin_bindings: Sequence[str] | str = (),
  *,
  seed: int | None = None,
  run_dir: AnyPath | None = None,
  debug: bool = False,
  debug_nans: bool = False,
  profile: bool = False,
  trust: bool = False,
  callbacks: Sequence[Callback] | Callback = (),
) -> dict[str, Any]:
  """Does what `acmelike train` does; the arguments are its flags.

  `callbacks` are called after those of `Experiment.callbacks`. They are not in
  config.gin.

  Returns:
    The content of summary.json, and 'run_dir'. Of several hosts, all but the first
    return an empty dictionary.

  Raises:
    UsageError: a setting is wrong. Nothing has been trained.
    DivergenceError, SimulatorError, RemoteError: the run failed. Its last good
      checkpoint stays.
    Interrupted: a signal stopped the run, which is saved.
  """
  paths, bindings = as_list(gin_files), as_list(gin_bindings)
  callbacks = callbacks if isinstance(callbacks, Sequence) else [callbacks]
  check_callbacks(callbacks)
  if seed is not None:
    bindings.append(f'Experiment.seed = {seed}')

  with contextlib.ExitStack() as stack:
    stack.enter_context(interrupts.stop_on_signals())
    stack.enter_context(consent.trusting(trust))
    if debug:
      stack.enter_context(jax.disable_jit())
    if debug_nans:
      stack.enter_context(jax.debug_nans(True))
    run = RunDirectory(run_dir) if run_dir else None
    stored = run.record() if run else None
    paths = paths or ([str(run.config)] if run and stored else [])
    if not paths:
      raise recipe_files.none_named()

    config = stack.enter_context(configured(paths, bindings, run if stored else None))
    begun = begin(stack, config, run, stored, paths[0], callbacks=callbacks)
    if isinstance(begun, dict):
      return begun
    runner, run = begun
    return runner.run(run, profile, callbacks)


def begin(
  stack: contextlib.ExitStack,
  config: Configuration,
  run: RunDirectory | None,
  stored: Record | None,
  recipe: str,
  like: Runner | None = None,
  callbacks: Sequence[Callback] = (),
  is_shared: bool = False,
) -> tuple[Runner, RunDirectory] | dict[str, Any]:
  """A run that is ready to train, and open until the stack closes; or if there is
  nothing for this process to do, what `train` returns."""
  config.check_may_train()
  experiment = resuming.experiment_for(stored)
  placement = experiment.placement
  # A folder that does not exist yet is made only once the settings prove good.
  is_locked = bool(run and placement.leads and os.path.exists(run.path))
  if run and is_locked:
    stack.enter_context(run.locked())
  runner = stack.enter_context(built(experiment, run, stored, like))
  if not placement.leads:
    runner.check_fits()
    placement.follow(runner.loops())
    return {}
  record = checked_record(config, runner)

  if run and stored:
    resuming.check_same_settings(run, stored, record, config, runner, '--run_dir')
    end = resuming.end_of(run, stored, config, runner)
    if summary := resuming.summary_if_finished(run, end, callbacks):
      hint = ' A callback stopped it: to go on, give other callbacks or more STEPS.'
      say(f'{run.path} is already finished.' + hint * ('stopped' in summary))
      return summary | {'run_dir': str(run.path)}
    runner.check_fits()
    runner.resume(run, is_shared)
    resuming.forget_stop(run)
    if (horizon := record.schedule_steps) != stored.schedule_steps:
      say(f'Schedules now end at {horizon:,}, not at {stored.schedule_steps:,}.')
  else:
    runner.check_fits()
    if run and is_locked:
      run.check_is_free()  # Or the error would wait for the compiler.
    runner.start(is_shared)
    run = run or RunDirectory.new(pathlib.Path(recipe).stem)
    if not is_locked:
      stack.enter_context(run.locked())
      run.check_is_free()
    say(f'Training in {run.path}')
  # Files may have been added to a copy, and training on it does not vouch for them.
  is_original = not stored or ownership.evidence_of(run, stored).is_original
  run.describe(provenance.stamp(record, stored), config.operative())
  modules = [(name, file) for name, file, _ in import_guard.loaded_modules()]
  ownership.remember(run, modules, is_original)
  if runner.model_holder and runner.model_holder.path != run.given_model:
    run.keep_model_of(runner.model_holder)
  return runner, run


@contextlib.contextmanager
def open_loop(
  gin_files: Sequence[AnyPath] | AnyPath, gin_bindings: Sequence[str] | str = ()
) -> Iterator[Loop]:
  """The loop of a recipe with one phase, to drive yourself. Nothing is written.

  Networks read their bindings while JAX traces, so use the loop within the context.
  """
  with configured(as_list(gin_files), as_list(gin_bindings)) as config:
    config.check_may_train()
    experiment = configured_experiment()
    if experiment.earlier_phases or experiment.init_from:
      raise UsageError('open_loop takes a recipe with one phase, and no init_from.')
    with built(experiment, None, None) as runner:
      checked_record(config, runner)
      runner.check_fits()
      yield runner.last_phase.loop


@contextlib.contextmanager
def built(
  experiment: Experiment,
  run: RunDirectory | None,
  stored: Record | None,
  like: Runner | None = None,
) -> Iterator[Runner]:
  with contextlib.closing(experiment.placement) as placement:
    placement.start()
    if run and stored:
      auto.restore(stored_settings(run.config))
    model_holder = _model_holder(experiment, run if stored else None)
    named = (stored.dataset_environment or '') if stored else None
    if not stored and experiment.init_from:
      stored = RunDirectory(experiment.init_from).record()
    spec = spec_files.decode(stored.spec) if stored else None
    with contextlib.closing(
      Runner(experiment, named, model_holder, spec, like)
    ) as runner:
      yield runner


def checked_record(config: Configuration, runner: Runner) -> Record:
  if idle := config.check_all_bindings_act():
    say(f'Not in use, since a later binding swapped a component: {", ".join(idle)}.')
  for logger in runner.experiment.loggers:
    if checkable := find(Checkable, logger):
      checkable.check()
  phase, data = runner.experiment.phase, runner.data
  return Record(
    steps=phase.steps,
    schedule_steps=phase.horizon,
    num_updates=runner.last_phase.num_updates,
    spec=spec_files.encode(runner.last_phase.spec),
    import_paths=config.import_paths(),
    dataset_fingerprint=data.fingerprint() if data else None,
    dataset_environment=data.named_environment if data else None,
    dataset_columns=data.columns() if data else None,
  )


def _model_holder(
  experiment: Experiment, resumed: RunDirectory | None
) -> RunDirectory | None:
  if not experiment.model_from:
    return None
  if resumed and (copy := RunDirectory(resumed.given_model)).model.exists():
    return copy
  try:
    return saved_models.model_holder(experiment.model_from)
  except UsageError as error:
    raise UsageError(f'MODEL: {error}') from None
