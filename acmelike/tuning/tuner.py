"""Checks a study, runs what is left of it, and writes its results."""

import contextlib
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from acmelike.components import Count, Index, check
from acmelike.config import recipe_files
from acmelike.errors import AcmelikeError, UsageError, import_extra
from acmelike.sweeping import slots
from acmelike.tuning import results
from acmelike.tuning import study as studies
from acmelike.tuning.request import Request
from acmelike.tuning.running import Conductor, say
from acmelike.tuning.spaces import gather
from acmelike.tuning.study import Study
from acmelike.utils import consent, interrupts
from acmelike.utils.arguments import AnyPath, as_list

MAX_TRIALS, MAX_SEEDS = 2000, 100


def tune(
  recipe: AnyPath | None,
  study_dir: AnyPath,
  *,
  trials: int = 30,
  ranges: Sequence[str] | str = (),
  spaces: Sequence[AnyPath] | AnyPath = (),
  fixed: Sequence[str] | str = (),
  gin_files: Sequence[AnyPath] | AnyPath = (),
  gin_bindings: Sequence[str] | str = (),
  metric: str | None = None,
  minimize: bool | None = None,
  prune: bool = True,
  seed: int = 0,
  fresh_seeds: int = 5,
  jobs: int | None = None,
  ray_address: str | None = None,
  dry_run: bool = False,
  trust: bool = False,
) -> dict[str, Any]:
  """Does what `acmelike tune` does; the arguments are its flags.

  Returns:
    Plain JSON: the 'space', the 'trials', the 'winner' with its 'gin_file', its
    'confirmation' on fresh seeds, the settings' 'importances', and the 'report'. A dry
    run returns only the space.

  Raises:
    UsageError: a range or a setting is wrong, or the folder holds another study.
    AcmelikeError: no trial has a result.
    Interrupted: a signal stopped the study, which is saved.
  """
  trials = _within('--trials', trials, Count, MAX_TRIALS)
  fresh_seeds = _within('--fresh_seeds', fresh_seeds, Index, MAX_SEEDS)
  seed = _within('--seed', seed, Index, 2**32 - 1 - MAX_SEEDS)
  jobs = jobs if jobs is None else _within('--jobs', jobs, Count, MAX_TRIALS)
  import_extra('optuna', 'tune')
  files = [*as_list(recipe or ()), *as_list(gin_files)]
  if not files:
    raise recipe_files.none_named(flag='')
  folder = pathlib.Path(os.path.expanduser(study_dir))

  with contextlib.ExitStack() as stack:
    stack.enter_context(consent.trusting(trust))
    stack.enter_context(interrupts.stop_on_signals())
    asked = gather(files, as_list(spaces), as_list(ranges), as_list(fixed))
    request = Request(files, as_list(gin_bindings), asked, metric, minimize, seed)
    # A folder that does not exist yet is made only once the settings prove good.
    if is_locked := os.path.lexists(folder):
      stack.enter_context(studies.locked(folder))
    stored = studies.load(folder, asked)
    most = max(trials, 2 * fresh_seeds)
    local = stack.enter_context(contextlib.ExitStack())
    workers = local.enter_context(slots.here(1 if ray_address else jobs, most))
    study = request.checked(folder, stored, workers, fit=not ray_address)
    _announce(study, prune)
    if dry_run:
      return results.space_of(study)
    if not is_locked:
      stack.enter_context(studies.locked(folder))
      if studies.load(folder, asked):
        raise UsageError(f'Another process has just begun a study in {folder}.')
    if ray_address:
      local.close()
      workers = stack.enter_context(slots.on_ray(ray_address, jobs, most))

    conductor = Conductor(study, files, request.bindings, workers)
    conductor.search(trials, prune and study.can_prune)
    if not (winner := study.winner()):
      first = study.ranked()[0][1]
      raise AcmelikeError(
        f'No trial has a result; see the log.txt of each in {folder}. The first: '
        f'{first.error}'
      )
    conductor.confirm(winner, fresh_seeds)
    return results.write(study, winner, fresh_seeds, files, request.bindings)


def _announce(study: Study, prune: bool) -> None:
  for name, reason in study.left_out.items():
    say(f'Leaving out the default range over {name}. {reason}')
  lines = [
    f'{name} = {x}'
    + (f'  # Untuned: {study.untuned[name]}' if name in study.untuned else '')
    for name, x in study.space.items()
  ]
  say('\n  '.join(['Searching these, whatever else binds them:', *lines]))
  if prune and not study.can_prune:
    say('No trial will be pruned, since their budgets or cost limits differ.')


def _within(flag: str, value: Any, kind: Any, most: int) -> int:
  if (value := check(flag, value, kind)) > most:
    raise UsageError(f'{flag} must be at most {most:,}, but is {value:,}.')
  return value
