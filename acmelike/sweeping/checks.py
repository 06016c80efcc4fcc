"""What a worker checks of one configuration, before any run of a sweep begins."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from acmelike import recipe_files
from acmelike.errors import UsageError
from acmelike.experiment import gin_parsing, provenance, resuming, training
from acmelike.experiment.configuration import configured
from acmelike.experiment.run_directory import Record, RunDirectory
from acmelike.experiment.settings import configured_experiment


def check_seeds(
  paths: Sequence[str],
  bindings: Sequence[str],
  run_dirs: Sequence[tuple[int, str]],
  flag: str,
) -> list[dict[str, Any] | None]:
  """Raises what `train` would for any (seed, run_dir), and writes nothing.

  Errors name `flag` as the way to choose another folder.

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
      run.check_is_free(flag)
    if kind not in iterations and (stored or not iterations):
      seeded = [*bindings, f'Experiment.seed = {seed}']
      iterations[kind] = _check(paths, seeded, run, stored, flag)
    summary = resuming.summary_if_finished(run, iterations[kind]) if stored else None
    summaries.append(summary)
  return summaries


def _check(
  paths: Sequence[str],
  bindings: Sequence[str],
  run: RunDirectory,
  stored: Record | None,
  flag: str,
) -> int:
  with configured(paths, bindings, training.import_paths(paths, stored)) as config:
    provenance.present_commit()  # At which this process imports the user's modules.
    asked_horizon = configured_experiment().phase.horizon
    experiment = resuming.keeping_first_horizon(stored)
    if getattr(experiment.placement, 'num_processes', 1) > 1:
      raise UsageError('A run on several hosts cannot be part of a sweep.')
    with training.built(experiment, run, stored) as runner:
      record = training.checked_record(config, runner)
      if stored:
        resuming.check_same_settings(run, stored, record, config, experiment, flag)
      runner.initial_params()
      if (
        record.schedule_steps < record.steps
        and resuming.rate_at(runner, record.num_updates) == 0
      ):
        raise UsageError(
          f'The learning rate is 0 after {record.schedule_steps:,} steps, so more '
          f'would learn nothing. For a larger STEPS, choose another {flag}.'
        )
      if record.schedule_steps != asked_horizon:
        raise UsageError(
          'Schedules keep their first horizon. So that all seeds share it, add '
          f'--gin_bindings="Phase.schedule_steps={record.schedule_steps}".'
        )
      return runner.last_parts.iterations
