"""Whether a stored run is finished, and whether it may go on with these settings."""

import contextlib
import warnings
from typing import Any

import gin

from acmelike import recipe_files
from acmelike.errors import UsageError
from acmelike.experiment import files, gin_parsing
from acmelike.experiment.configuration import Configuration
from acmelike.experiment.progress import say
from acmelike.experiment.run_directory import FREE_TO_CHANGE, Record, RunDirectory
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import Experiment, configured_experiment

_BUDGET = {'STEPS', 'Phase.steps', 'Phase.schedule_steps'}


def keeping_first_horizon(stored: Record | None) -> Experiment:
  experiment = configured_experiment()
  phase = experiment.phase
  if stored and not phase.schedule_steps and phase.steps > stored.schedule_steps:
    for each in experiment.phases:  # The earlier ones would inherit the last one's.
      horizon = stored.schedule_steps if each is phase else each.schedule_steps
      gin.bind_parameter(('/'.join(each.scope), 'Phase', 'schedule_steps'), horizon)
    return configured_experiment()
  return experiment


def check_same_settings(
  run: RunDirectory,
  stored: Record,
  record: Record,
  config: Configuration,
  experiment: Experiment,
  flag: str,
) -> None:
  """`flag` is the one by which the user chose the run's folder."""
  old = gin_parsing.settings_in(recipe_files.read(run.config), run.config)
  new = gin_parsing.settings_in(config.operative())
  # A default that the run does not record came with a later version: no difference.
  budget = _BUDGET | {'/'.join([*experiment.phase.scope, name]) for name in _BUDGET}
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
    advice = f'Choose another {flag}.'
    if record.dataset_fingerprint != stored.dataset_fingerprint:
      advice = f'Restore the data that it began with, or choose another {flag}.'
    elif flag == '--run_dir':
      advice = f'Choose another {flag}, or give only {flag} to resume it as it is.'
    heading = f'{run.path} holds a run with other settings:'
    raise UsageError('\n'.join([heading, *lines[:6], *more, advice]))


def _as_lists(value: Any) -> Any:
  return [_as_lists(x) for x in value] if isinstance(value, tuple | list) else value


def _show(value: Any) -> str:
  return 'not set' if value is ... else repr(value)


def summary_if_finished(run: RunDirectory, iterations: int) -> dict[str, Any] | None:
  with contextlib.suppress(files.DamagedFile):
    summary = files.read_json(run.summary)
    if summary.get('iterations') == iterations:
      return summary
  return None


def rate_at(runner: Runner, updates: int) -> float | None:
  learner = runner.last_parts.loop.learner
  return getattr(learner, 'learning_rate_at', lambda _: None)(updates)


def check_can_go_on(runner: Runner, record: Record) -> None:
  horizon = f'Schedules keep their first horizon, {record.schedule_steps:,} steps'
  if runner.has_iterations_left() and rate_at(runner, runner.counts().updates) == 0:
    way_on = '; Experiment.init_from can give it this policy'
    raise UsageError(
      f'{horizon}, and the learning rate has reached 0, so more steps would learn '
      f'nothing. Start a new run{"" if runner.last_parts.trains_model else way_on}.'
    )
  say(f'{horizon}.')
  if rate_at(runner, record.num_updates) == 0:
    warnings.warn('The learning rate will be 0 from that horizon on.', stacklevel=1)
