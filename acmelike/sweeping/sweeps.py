"""Checks every configuration of a sweep, then trains what is not finished."""

import collections
import contextlib
import os
import pathlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from acmelike.errors import AcmelikeError, Interrupted, UsageError
from acmelike.sweeping import batches, plan, slots
from acmelike.sweeping.plan import Run
from acmelike.sweeping.slots import Advance, Job, Outcome
from acmelike.utils import consent, interrupts, machine
from acmelike.utils.arguments import AnyPath, as_list

_FIGURES = ('return', 'score', 'cost')


def sweep(
  recipes: Sequence[AnyPath] | AnyPath,
  sweep_dir: AnyPath,
  *,
  seeds: int = 5,
  first_seed: int = 0,
  grid: Sequence[str] | str = (),
  gin_files: Sequence[AnyPath] | AnyPath = (),
  gin_bindings: Sequence[str] | str = (),
  jobs: int | None = None,
  index: int | None = None,
  ray_address: str | None = None,
  dry_run: bool = False,
  trust: bool = False,
  vmap: bool | None = None,
) -> list[dict[str, Any]]:
  """Does what `acmelike sweep` does; the arguments are its flags.

  Returns:
    For each run its 'index', 'seed', 'run_dir' and 'status': 'finished', with its
    'summary'; 'failed', with an 'error'; or in a dry run, 'waiting'.

  Raises:
    UsageError: a configuration is wrong. Nothing has been trained.
    Interrupted: a signal stopped the sweep, whose runs are saved.
  """
  _check_range('--seeds', seeds, 1, plan.MAX_RUNS)
  _check_range('--first_seed', first_seed, 0, 2**32 - seeds)
  _check_range('--jobs', jobs, 1, plan.MAX_RUNS)
  runs = plan.make_runs(
    recipes=as_list(recipes),
    files=as_list(gin_files),
    bindings=as_list(gin_bindings),
    grid=as_list(grid),
    seeds=range(first_seed, first_seed + seeds),
    folder=pathlib.Path(os.path.expanduser(sweep_dir)),
  )
  _check_range('--index', index, 0, len(runs) - 1)
  runs = runs if index is None else [runs[index]]
  with consent.trusting(trust):
    return finish(runs, '--sweep_dir', jobs, ray_address, dry_run, vmap)


def finish(
  runs: Sequence[Run],
  flag: str,
  jobs: int | None = None,
  ray_address: str | None = None,
  dry_run: bool = False,
  vmap: bool | None = None,
) -> list[dict[str, Any]]:
  """`sweep`, for any runs. `flag` is the one by which the user chose their folder."""
  with interrupts.stop_on_signals(), contextlib.ExitStack() as stack:
    workers = stack.enter_context(slots.here(None if ray_address else jobs, len(runs)))
    results = _check_all(runs, workers, flag, trains_here=not ray_address)
    waiting = [run for run in runs if results[run]['status'] == 'waiting']
    _say(f'{len(runs) - len(waiting):,} of {len(runs):,} runs are finished.')
    traced: batches.Traced = {}
    # On a CPU, processes are about as fast, and equal lone runs bit for bit.
    is_faster = len(waiting) > 1 and machine.may_use_accelerator()
    if waiting and (is_faster if vmap is None else vmap):
      traced = _trace_all(waiting, workers[0])
    if vmap:
      batches.check_all_vary(traced)
    if waiting and not dry_run:
      if ray_address:
        stack.close()
        workers = stack.enter_context(slots.on_ray(ray_address, jobs, len(waiting)))
      results |= _train_all(waiting, workers, traced)
  return [
    {'index': run.index, 'seed': run.seed, 'run_dir': str(run.path), **results[run]}
    for run in runs
  ]


def in_words(result: dict[str, Any]) -> str:
  summary = result.get('summary', {})
  figures = [
    f'{name.removeprefix("eval/")} {summary[name]:.4g}'
    for figure in _FIGURES
    for name in summary
    if f'{name}/'.startswith(f'eval/{figure}/')
  ]
  if 'error' in result:
    return f'failed: {result["error"]}'
  stop = [f'stopped early: {summary["stopped"]}'] if 'stopped' in summary else []
  return ', '.join([result['status'], *figures, *stop])


def _check_all(
  runs: Sequence[Run], workers: Sequence[Advance], flag: str, trains_here: bool
) -> dict[Run, Outcome]:
  by_setting = collections.defaultdict(list)
  for run in runs:
    by_setting[run.setting].append(run)
  _say(f'Checking {len(by_setting):,} configuration{"s" * (len(by_setting) > 1)}.')
  results: dict[Run, Outcome] = {}

  def check(setting: plan.Setting, do: Callable[[Job], Outcome]) -> None:
    run_dirs = [(run.seed, str(run.path)) for run in by_setting[setting]]
    given = {'paths': setting.files, 'bindings': setting.bindings, 'run_dirs': run_dirs}
    more = {'flag': flag, 'trains_here': trains_here}
    outcome = do({'call': 'check', 'with': {**given, **more}, 'log': os.devnull})
    summaries = _checked_value(outcome, setting.label)
    for run, summary in zip(by_setting[setting], summaries, strict=True):
      results[run] = _finished(summary) if summary else {'status': 'waiting'}

  slots.distribute(list(by_setting), workers, check)
  interrupts.raise_if_stop_requested()
  return results


def _trace_all(runs: Sequence[Run], worker: Advance) -> batches.Traced:
  """In one process, which can compare their programs."""
  settings = list(dict.fromkeys(run.setting for run in runs))
  found = []

  def trace(_: None, do: Callable[[Job], Outcome]) -> None:
    given = {'settings': [(x.files, x.bindings) for x in settings]}
    outcome = do({'call': 'find_groups', 'with': given, 'log': os.devnull})
    found.extend(_checked_value(outcome, 'vmap'))

  slots.distribute([None], [worker], trace)
  interrupts.raise_if_stop_requested()
  return dict(zip(settings, found, strict=True))


def _checked_value(outcome: Outcome, subject: str) -> Any:
  if outcome['status'] == 'stopped':
    raise Interrupted('Stopped before any run began.')
  if outcome['status'] != 'done':
    kind = UsageError if outcome['status'] == 'refused' else AcmelikeError
    raise kind(f'No run was started, because of {subject}:\n{outcome["message"]}')
  return outcome['value']


def _train_all(
  runs: Sequence[Run], workers: Sequence[Advance], traced: batches.Traced
) -> dict[Run, Outcome]:
  divided = batches.divide(runs, traced, len(workers))
  plural = 's' * (len(divided) > 1)
  together = f' in {len(divided):,} vmapped program{plural}' * (
    len(divided) < len(runs)
  )
  _say(
    f'Training {len(runs):,}{together}, {min(len(workers), len(divided))} at a time.'
  )
  results: dict[Run, Outcome] = {}

  def train(batch: Sequence[Run], do: Callable[[Job], Outcome]) -> None:
    given = [
      {
        'gin_files': run.setting.files,
        'gin_bindings': run.setting.bindings,
        'seed': run.seed,
        'run_dir': str(run.path),
      }
      for run in batch
    ]
    log, *_ = (str(_make_log(run)) for run in batch)
    for run in batch:
      _say(f'{run.path}: started. Its progress is in {plan.LOG} there.')
    if len(batch) == 1:
      outcomes = [do({'call': 'train', 'with': given[0], 'log': log})]
    else:
      whole = do({'call': 'train_together', 'with': {'runs': given}, 'log': log})
      outcomes = whole.get('value') or [whole] * len(batch)
    for run, outcome in zip(batch, outcomes, strict=True):
      if outcome['status'] == 'done':
        results[run] = _finished(outcome['value'])
      elif outcome['status'] != 'stopped':
        results[run] = {'status': 'failed', 'error': outcome['message']}
      if run in results:
        _say(f'{run.path}: {in_words(results[run])} [{len(results)}/{len(runs)}]')

  slots.distribute(divided, workers, train)
  if len(results) < len(runs):
    raise Interrupted(
      f'Stopped with {len(runs) - len(results):,} runs unfinished, and saved. To go '
      'on, run the same command again.'
    )
  return results


def _make_log(run: Run) -> pathlib.Path:
  try:
    run.path.mkdir(parents=True, exist_ok=True)
    (run.path / plan.LOG).touch()
  except OSError as error:
    raise UsageError(f'Cannot write to {run.path}: {error.strerror}.') from None
  return run.path / plan.LOG


def _finished(summary: dict[str, Any]) -> Outcome:
  summary.pop('run_dir', None)
  return {'status': 'finished', 'summary': summary}


def _check_range(flag: str, value: Any, lowest: int, highest: int) -> None:
  if value is not None and not (isinstance(value, int) and lowest <= value <= highest):
    raise UsageError(f'{flag} must be from {lowest} to {highest:,}, but is {value!r}.')


def _say(message: str) -> None:
  sys.stderr.write(f'{message}\n')  # One write, as several threads speak.
  sys.stderr.flush()
