"""Starts a run, or resumes one if its settings are the same."""

import contextlib
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from acmelike import interrupts
from acmelike._arguments import AnyPath, as_list
from acmelike.errors import UsageError
from acmelike.experiment import provenance, resuming, saved_models, spec_files
from acmelike.experiment.configuration import Configuration, configured
from acmelike.experiment.progress import say
from acmelike.experiment.run_directory import Record, RunDirectory
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import Experiment


def train(
  gin_files: Sequence[AnyPath] | AnyPath = (),
  gin_bindings: Sequence[str] | str = (),
  *,
  seed: int | None = None,
  run_dir: AnyPath | None = None,
  debug: bool = False,
  debug_nans: bool = False,
  profile: bool = False,
) -> dict[str, Any]:
  """Does what `acmelike train` does; the arguments are its flags.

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
  if seed is not None:
    bindings.append(f'Experiment.seed = {seed}')

  with contextlib.ExitStack() as stack:
    stack.enter_context(interrupts.stop_on_signals())
    if debug:
      stack.enter_context(jax.disable_jit())
    if debug_nans:
      stack.enter_context(jax.debug_nans(True))
    run = RunDirectory(run_dir) if run_dir else None
    stored = run.record() if run else None
    paths = paths or ([str(run.config)] if run and stored else [])
    if not paths:
      raise UsageError(
        'Name a recipe, such as --gin_files=gin/cpo.gin; see `acmelike list`.'
      )

    config = stack.enter_context(
      configured(paths, bindings, import_paths(paths, stored))
    )
    experiment = resuming.keeping_first_horizon(stored)
    placement = experiment.placement
    # A folder that does not exist yet is made only once the settings prove good.
    is_locked = bool(run and placement.leads and os.path.exists(run.path))
    if run and is_locked:
      stack.enter_context(run.locked())
    runner = stack.enter_context(built(experiment, run, stored))
    if not placement.leads:
      placement.follow(runner.loops())
      return {}
    record = checked_record(config, runner)

    if run and stored:
      resuming.check_same_settings(run, stored, record, config, experiment, '--run_dir')
      if summary := resuming.summary_if_finished(run, runner.last_parts.iterations):
        say(f'{run.path} is already finished.')
        return summary | {'run_dir': str(run.path)}
      runner.resume(run)
      if record.schedule_steps < record.steps:
        resuming.check_can_go_on(runner, record)
    else:
      runner.start()
      run = run or RunDirectory.new(pathlib.Path(paths[0]).stem)
      if not is_locked:
        stack.enter_context(run.locked())
      run.check_is_free()
      say(f'Training in {run.path}')
    run.describe(provenance.stamp(record, stored), config.operative())
    if runner.model_holder and runner.model_holder.path != run.given_model:
      run.keep_model_of(runner.model_holder)
    return runner.run(run, profile) | {'run_dir': str(run.path)}


@contextlib.contextmanager
def built(
  experiment: Experiment, run: RunDirectory | None, stored: Record | None
) -> Iterator[Runner]:
  with contextlib.closing(experiment.placement) as placement:
    placement.start()
    model_holder = _model_holder(experiment, run if stored else None)
    named = stored.dataset_environment if stored else None
    with contextlib.closing(Runner(experiment, named, model_holder)) as runner:
      yield runner


def checked_record(config: Configuration, runner: Runner) -> Record:
  if idle := config.check_all_bindings_act():
    say(f'Not in use, since a later binding swapped a part: {", ".join(idle)}.')
  for logger in runner.experiment.loggers:
    getattr(logger, 'check', lambda: None)()
  phase, data = runner.experiment.phase, runner.data
  return Record(
    steps=phase.steps,
    schedule_steps=phase.horizon,
    num_updates=runner.last_parts.num_updates,
    spec=spec_files.encode(runner.last_parts.spec),
    import_paths=config.import_paths(),
    dataset_fingerprint=data.fingerprint() if data else None,
    dataset_environment=data.named_environment if data else None,
    dataset_columns=data.columns() if data else None,
  )


def import_paths(paths: Sequence[str], stored: Record | None) -> list[str]:
  """A run's config.gin finds its modules where that run found them."""
  configs = [path for path in map(pathlib.Path, paths) if path.name == 'config.gin']
  records = [stored, *(RunDirectory(path.parent).record() for path in configs)]
  return [folder for record in records if record for folder in record.import_paths]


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
