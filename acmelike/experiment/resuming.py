"""Whether a stored run is finished, and whether it may go on with these settings."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import gin

from acmelike.config import gin_parsing, state
from acmelike.errors import UsageError, listing
from acmelike.experiment.callbacks import Callback, names_of
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import Experiment, configured_experiment
from acmelike.runs import files, migrations
from acmelike.runs.configuration import Configuration
from acmelike.runs.run_directory import FREE_TO_CHANGE, Record, RunDirectory
from acmelike.runs.trusted_reader import stored_settings

_BUDGET = {'STEPS', 'Phase.steps', 'Phase.schedule_steps'}


def experiment_for(stored: Record | None) -> Experiment:
  """With more STEPS, schedules go on as if the run had been that long from the start.

  A horizon that is bound stays, unless a schedule would be 0 beyond it.
  """
  experiment = configured_experiment()
  phase = experiment.phase
  if not stored:
    return experiment
  horizon, is_as_long = phase.horizon, phase.steps == stored.steps
  if is_as_long and not phase.schedule_steps:  # Format 1 kept the first horizon.
    horizon = min(horizon, stored.schedule_steps)
  is_as_bound = is_as_long and phase.schedule_steps == stored.schedule_steps
  if horizon < phase.steps and not is_as_bound and _a_schedule_ends_at_0():
    horizon = phase.steps
  if horizon == phase.horizon:
    return experiment
  for each in experiment.phases:  # The earlier ones would inherit the last one's.
    own = horizon if each is phase else each.schedule_steps
    gin.bind_parameter(('/'.join(each.scope), 'Phase', 'schedule_steps'), own)
  return configured_experiment()


def _a_schedule_ends_at_0() -> bool:
  schedules = state.values_bound_to('schedule')
  return any(callable(schedule) and schedule(1.0) == 0 for schedule in schedules)


def check_same_settings(
  run: RunDirectory,
  stored: Record,
  record: Record,
  config: Configuration,
  runner: Runner,
  flag: str,
) -> None:
  """`flag` is the one by which the user chose the run's folder."""
  old = stored_settings(run.config)
  new = gin_parsing.settings_in(config.operative())
  # A default that the run does not record came with a later version: no difference.
  scope, data = runner.experiment.phase.scope, runner.data
  budget = _BUDGET | {'/'.join([*scope, name]) for name in _BUDGET}
  names = (old.keys() | (new.keys() & config.bound_names)) - budget - FREE_TO_CHANGE
  names -= _callback_settings(old).keys() | _callback_settings(new).keys()
  changes = {n: (old.get(n, ...), new.get(n, ...)) for n in sorted(names)}
  if record.steps < stored.steps:
    changes['STEPS (it may only grow)'] = (stored.steps, record.steps)
  elif not _has_stretched(stored, record):
    changes['Phase.schedule_steps'] = (stored.schedule_steps, record.schedule_steps)
  lines = [
    f'{name}: {_show(before)} there, {_show(now)} here'
    for name, (before, now) in sorted(changes.items(), key=lambda x: ... in x[1])
    if _as_lists(before) != _as_lists(now)
  ]
  data_differs = record.dataset_fingerprint != stored.dataset_fingerprint and not (
    data and data.had_fingerprint(stored.dataset_fingerprint)
  )
  if data_differs:
    lines.append("the dataset's content has changed")
  ignored = {'actuation': None}  # No weights depend on it, and format 1 kept less.
  if record.dataset_fingerprint != stored.dataset_fingerprint:
    ignored['costs'] = None  # The older reading may have seen none.
  if not lines and record.spec | ignored != stored.spec | ignored:
    lines = ["the environment's observations or actions have changed"]
  if lines:
    advice = f'Choose another {flag}.'
    if data_differs:
      advice = f'Restore the data that it began with, or choose another {flag}.'
    elif flag == '--run_dir':
      advice = f'Choose another {flag}, or give only {flag} to resume it as it is.'
    heading = f'{run.path} holds a run with other settings:'
    raise UsageError(f'{listing(heading, lines)}\n{advice}')


def _has_stretched(stored: Record, record: Record) -> bool:
  is_due = record.steps > stored.steps or record.schedule_steps == record.steps
  return is_due and record.schedule_steps > stored.schedule_steps


def _as_lists(value: Any) -> Any:
  return [_as_lists(x) for x in value] if isinstance(value, tuple | list) else value


def _show(value: Any) -> str:
  return 'not set' if value is ... else repr(value)


def _callback_settings(settings: dict[str, Any]) -> dict[str, Any]:
  """Those of the callbacks, and the macros that nothing else uses."""
  listed = settings.get('Experiment.callbacks') or ()
  owners = {
    x.rpartition('.')[2] for x in re.findall(r'@(?:\w+/)*([\w.]+)', repr(listed))
  }
  own = {
    name: _as_lists(value)
    for name, value in (settings | {'Experiment.callbacks': listed}).items()
    if name == 'Experiment.callbacks' or owners & set(re.split('[./]', name)[-2:-1])
  }
  others = [value for name, value in settings.items() if name not in own]
  used, used_elsewhere = (set(re.findall(r'%(\w+)', repr(x))) for x in (own, others))
  return own | {name: settings.get(name) for name in used - used_elsewhere}


class End(NamedTuple):
  """When a stored run is finished under the present settings."""

  iterations: int  # Of its last phase.
  takes_stop: bool  # Whether a stop by its callbacks still stands.


def end_of(
  run: RunDirectory, stored: Record, config: Configuration, runner: Runner
) -> End:
  """A run that was stopped goes on if it has more steps, or other callbacks."""
  old = _callback_settings(stored_settings(run.config))
  new = _callback_settings(gin_parsing.settings_in(config.operative()))
  is_same = runner.experiment.phase.steps == stored.steps and old == new
  return End(runner.last_phase.iterations, is_same)


def summary_if_finished(
  run: RunDirectory, end: End, callbacks: Sequence[Callback] = ()
) -> dict[str, Any] | None:
  """`callbacks` are those that `train` is given."""
  summary = _summary(run)
  if 'stopped' in summary:
    is_same = summary.get('given_callbacks') == names_of(callbacks)
    is_finished = end.takes_stop and is_same
  else:
    is_finished = summary.get('iterations') == end.iterations
  if is_finished:
    return migrations.upgrade_notes(summary, summary['format_version'])
  return None


def forget_stop(run: RunDirectory) -> None:
  """Or with its new settings recorded, the run would pass for finished."""
  if 'stopped' in _summary(run):
    run.summary.unlink()


def _summary(run: RunDirectory) -> dict[str, Any]:
  with contextlib.suppress(files.DamagedFile):
    return files.read_json(run.summary)
  return {}
