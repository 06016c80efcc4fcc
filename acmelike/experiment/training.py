"""Starts a run, or resumes one if its settings are the same."""

import contextlib
import dataclasses
import os
import pathlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gin
import jax

from acmelike import interrupts, recipe_files
from acmelike.errors import UsageError
from acmelike.experiment import files, gin_parsing, provenance, saved_models, spec_files
from acmelike.experiment.configuration import Configuration, configured
from acmelike.experiment.progress import say
from acmelike.experiment.run_directory import FREE_TO_CHANGE, Record, RunDirectory
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import Experiment, configured_experiment

_Path = str | os.PathLike[str]
_BUDGET = {'STEPS', 'Phase.steps', 'Phase.schedule_steps'}


def train(
  gin_files: Sequence[_Path] | _Path = (),
  gin_bindings: Sequence[str] | str = (),
  *,
  seed: int | None = None,
  run_dir: _Path | None = None,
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
  paths = [gin_files] if isinstance(gin_files, str | os.PathLike) else list(gin_files)
  bindings = [gin_bindings] if isinstance(gin_bindings, str) else list(gin_bindings)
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
    paths = paths or ([run.config] if run and stored else [])
    if not paths:
      raise UsageError(
        'Name a recipe, such as --gin_files=gin/cpo.gin; see `acmelike list`.'
      )

    config = stack.enter_context(
      configured(paths, bindings, _import_paths(paths, stored))
    )
    experiment = _keeping_first_horizon(stored)
    placement = experiment.placement
    # A folder that does not exist yet is made only once the settings prove good.
    is_locked = bool(run and placement.leads and os.path.exists(run.path))
    if run and is_locked:
      stack.enter_context(run.locked())
    runner = stack.enter_context(_built(experiment, run, stored))
    if not placement.leads:
      placement.follow(runner.loops())
      return {}
    record = _checked_record(config, runner, run, stored)

    if run and stored:
      if summary := _summary_if_finished(run, runner.last_parts.iterations):
        say(f'{run.path} is already finished.')
        return summary | {'run_dir': str(run.path)}
      runner.resume(run)
      if record.schedule_steps < record.steps:
        _check_can_go_on(runner, record)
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


def check_seeds(
  paths: Sequence[str], bindings: Sequence[str], run_dirs: Sequence[tuple[int, str]]
) -> list[dict[str, Any] | None]:
  """Raises what `train` would for any (seed, run_dir), and writes nothing.

  Returns:
    For each, its summary if it is finished.
  """
  iterations: dict[Any, int] = {}  # A check takes seconds, so like runs share one.
  summaries = []
  for seed, run_dir in run_dirs:
    run = RunDirectory(run_dir)
    stored, kind = run.record(), None
    if stored:
      settings = gin_parsing.settings_in(recipe_files.read(run.config), run.config)
      has_its_seed = settings.pop('Experiment.seed', None) == seed
      kind = repr([has_its_seed, settings, dataclasses.replace(stored, run_id='')])
    else:
      run.check_is_free()
    if kind not in iterations and (stored or not iterations):
      seeded = [*bindings, f'Experiment.seed = {seed}']
      iterations[kind] = _check(paths, seeded, run, stored)
    summaries.append(_summary_if_finished(run, iterations[kind]) if stored else None)
  return summaries


def _check(
  paths: Sequence[str],
  bindings: Sequence[str],
  run: RunDirectory,
  stored: Record | None,
) -> int:
  with configured(paths, bindings, _import_paths(paths, stored)) as config:
    provenance.present_commit()  # At which this process imports the user's modules.
    asked_horizon = configured_experiment().phase.horizon
    experiment = _keeping_first_horizon(stored)
    if getattr(experiment.placement, 'num_processes', 1) > 1:
      raise UsageError('A run on several hosts cannot be part of a sweep.')
    with _built(experiment, run, stored) as runner:
      record = _checked_record(config, runner, run, stored)
      runner.initial_params()
      if (
        record.schedule_steps < record.steps
        and _rate_at(runner, record.num_updates) == 0
      ):
        raise UsageError(
          f'The learning rate is 0 after {record.schedule_steps:,} steps, so more '
          'would learn nothing. For a larger STEPS, choose another --sweep_dir.'
        )
      if record.schedule_steps != asked_horizon:
        raise UsageError(
          'Schedules keep their first horizon. So that all seeds share it, add '
          f'--gin_bindings="Phase.schedule_steps={record.schedule_steps}".'
        )
      return runner.last_parts.iterations


@contextlib.contextmanager
def _built(
  experiment: Experiment, run: RunDirectory | None, stored: Record | None
) -> Iterator[Runner]:
  with contextlib.closing(experiment.placement) as placement:
    placement.start()
    model_holder = _model_holder(experiment, run if stored else None)
    named = stored.dataset_environment if stored else None
    with contextlib.closing(Runner(experiment, named, model_holder)) as runner:
      yield runner


def _checked_record(
  config: Configuration, runner: Runner, run: RunDirectory | None, stored: Record | None
) -> Record:
  if idle := config.check_all_bindings_act():
    say(f'Not in use, since a later binding swapped a part: {", ".join(idle)}.')
  for logger in runner.experiment.loggers:
    getattr(logger, 'check', lambda: None)()
  phase, data = runner.experiment.phase, runner.data
  record = Record(
    steps=phase.steps,
    schedule_steps=phase.horizon,
    num_updates=runner.last_parts.num_updates,
    spec=spec_files.encode(runner.last_parts.spec),
    import_paths=config.import_paths(),
    dataset_fingerprint=data.fingerprint() if data else None,
    dataset_environment=data.named_environment if data else None,
    dataset_columns=data.columns() if data else None,
  )
  if run and stored:
    _check_same_settings(run, stored, record, config, phase.scope)
  return record


def _import_paths(paths: Sequence[_Path], stored: Record | None) -> list[str]:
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


def _keeping_first_horizon(stored: Record | None) -> Experiment:
  experiment = configured_experiment()
  phase = experiment.phase
  if stored and not phase.schedule_steps and phase.steps > stored.schedule_steps:
    for each in experiment.phases:  # The earlier ones would inherit the last one's.
      horizon = stored.schedule_steps if each is phase else each.schedule_steps
      gin.bind_parameter(('/'.join(each.scope), 'Phase', 'schedule_steps'), horizon)
    return configured_experiment()
  return experiment


def _check_same_settings(
  run: RunDirectory,
  stored: Record,
  record: Record,
  config: Configuration,
  scope: list[str],
) -> None:
  old = gin_parsing.settings_in(recipe_files.read(run.config), run.config)
  new = gin_parsing.settings_in(config.operative())
  # A default that the run does not record came with a later version: no difference.
  budget = _BUDGET | {'/'.join([*scope, name]) for name in _BUDGET}
  names = (old.keys() | (new.keys() & config.bound_names)) - budget - FREE_TO_CHANGE
  changes = {n: (old.get(n, ...), new.get(n, ...)) for n in sorted(names)}
  if record.steps < stored.steps:
    changes['STEPS (it may only grow)'] = (stored.steps, record.steps)
  else:
    changes['Phase.schedule_steps'] = (stored.schedule_steps, record.schedule_steps)
  lines = [
    f'  {name}: {_show(before)} there, {_show(now)} here'
    for name, (before, now) in sorted(changes.items(), key=lambda x: ... in x[1])
    if _as_lists(before) != _as_lists(now)
  ]
  if record.dataset_fingerprint != stored.dataset_fingerprint:
    lines.append("  the dataset's content has changed")
  if not lines and record.spec != stored.spec:
    lines = ["  the environment's observations or actions have changed"]
  if lines:
    more = [f'  and {len(lines) - 6} more'] if len(lines) > 6 else []
    advice = 'Choose another --run_dir, or give only --run_dir to resume it as it is.'
    if record.dataset_fingerprint != stored.dataset_fingerprint:
      advice = 'Restore the data that it began with, or choose another --run_dir.'
    heading = f'{run.path} holds a run with other settings:'
    raise UsageError('\n'.join([heading, *lines[:6], *more, advice]))


def _as_lists(value: Any) -> Any:
  return [_as_lists(x) for x in value] if isinstance(value, tuple | list) else value


def _show(value: Any) -> str:
  return 'not set' if value is ... else repr(value)


def _summary_if_finished(run: RunDirectory, iterations: int) -> dict[str, Any] | None:
  with contextlib.suppress(files.DamagedFile):
    summary = files.read_json(run.summary)
    if summary.get('iterations') == iterations:
      return summary
  return None


def _rate_at(runner: Runner, updates: int) -> float | None:
  learner = runner.last_parts.loop.learner
  return getattr(learner, 'learning_rate_at', lambda _: None)(updates)


def _check_can_go_on(runner: Runner, record: Record) -> None:
  horizon = f'Schedules keep their first horizon, {record.schedule_steps:,} steps'
  if runner.has_iterations_left() and _rate_at(runner, runner.counts().updates) == 0:
    way_on = '; Experiment.init_from can give it this policy'
    raise UsageError(
      f'{horizon}, and the learning rate has reached 0, so more steps would learn '
      f'nothing. Start a new run{"" if runner.last_parts.trains_model else way_on}.'
    )
  say(f'{horizon}.')
  if _rate_at(runner, record.num_updates) == 0:
    warnings.warn('The learning rate will be 0 from that horizon on.', stacklevel=1)
