"""What a worker checks of one configuration, before any run of a sweep begins."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from acmelike.errors import UsageError
from acmelike.experiment import resuming, training
from acmelike.runs import provenance
from acmelike.runs.configuration import configured
from acmelike.runs.run_directory import Record, RunDirectory
from acmelike.runs.trusted_reader import stored_settings


def check_seeds(
  paths: Sequence[str],
  bindings: Sequence[str],
  run_dirs: Sequence[tuple[int, str]],
  flag: str,
  trains_here: bool,
) -> list[dict[str, Any] | None]:
  """Raises what `train` would for any (seed, run_dir), and writes nothing.

  Returns each finished one's summary. Errors name `flag` for choosing another folder.
  """
  ends: dict[Any, resuming.End] = {}  # A check takes seconds, so like runs share one.
  summaries = []
  for seed, run_dir in run_dirs:
    run = RunDirectory(run_dir)
    stored = run.record()
    kind = kind_of(run, stored, seed)
    if not stored:
      run.check_is_free(flag)
    if kind not in ends and (stored or not ends):
      seeded = [*bindings, f'Experiment.seed = {seed}']
      ends[kind] = _check(paths, seeded, run, stored, flag, trains_here)
    summary = resuming.summary_if_finished(run, ends[kind]) if stored else None
    summaries.append(summary)
  return summaries


def kind_of(run: RunDirectory, stored: Record | None, seed: int) -> str | None:
  """The same for runs that differ only in their seeds; None for those not begun."""
  if not stored:
    return None
  settings = stored_settings(run.config)
  has_its_seed = settings.pop('Experiment.seed', None) == seed
  return repr([has_its_seed, settings, dataclasses.replace(stored, run_id='')])


def _check(
  paths: Sequence[str],
  bindings: Sequence[str],
  run: RunDirectory,
  stored: Record | None,
  flag: str,
  trains_here: bool,
) -> resuming.End:
  with configured(paths, bindings, run if stored else None) as config:
    config.check_may_train()
    provenance.present_commit()  # At which this process imports the user's modules.
    experiment = resuming.experiment_for(stored)
    if experiment.placement.num_processes > 1:
      raise UsageError('A run on several hosts cannot be part of a sweep.')
    with training.built(experiment, run, stored) as runner:
      record = training.checked_record(config, runner)
      if stored:
        resuming.check_same_settings(run, stored, record, config, runner, flag)
      runner.initial_params()
      if trains_here and not stored:
        runner.check_fits()
      if stored:
        return resuming.end_of(run, stored, config, runner)
      return resuming.End(runner.last_phase.iterations, takes_stop=False)
