"""A worker's job: it trains or resumes one run of a study, and gives its result."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import filelock

from acmelike import errors
from acmelike.errors import DivergenceError, Interrupted
from acmelike.experiment import Report, training
from acmelike.runs import files
from acmelike.runs.run_directory import RunDirectory
from acmelike.tuning import pruning
from acmelike.tuning.objective import Curve, Objective, Result
from acmelike.utils import interrupts, locks
from acmelike.utils.progress import say

_PRUNED = 'pruned, since most trials were better by then'
_SECONDS_TO_SAVE = 600


def train(
  gin_files: Sequence[str],
  gin_bindings: Sequence[str],
  seed: int,
  run_dir: str,
  objective: dict[str, Any],
  peers: Sequence[Curve],
) -> dict[str, Any]:
  """Returns a `Result`'s fields. The run is pruned if it falls behind `peers`."""
  run, goal = RunDirectory(run_dir), Objective(**objective)

  def prune(report: Report) -> None:
    may_stop = report.is_last_phase and not report.is_last_row
    if may_stop and pruning.is_hopeless(goal.curve(report.rows), peers, goal):
      report.stop(_PRUNED)

  _wait_until_free(run)
  try:
    if run.divergence.exists():  # The study was killed before it noted that.
      raise DivergenceError(files.read_json(run.divergence)['reason'])
    summary = training.train(
      gin_files, gin_bindings, seed=seed, run_dir=run_dir, callbacks=[prune]
    )
  except DivergenceError as error:
    say(errors.in_words(error))
    return dataclasses.asdict(Result('diverged', error=str(error)))
  state = 'pruned' if summary.get('stopped') == _PRUNED else 'finished'
  return dataclasses.asdict(goal.result(summary, list(run.rows()), state))


def _wait_until_free(run: RunDirectory) -> None:
  """The worker of a study that was just killed may still be saving this run."""
  deadline = time.monotonic() + _SECONDS_TO_SAVE
  while not interrupts.stop_requested() and time.monotonic() < deadline:
    try:
      with locks.holding(run.path):
        return
    except filelock.Timeout:
      say(f'Waiting for another process to leave {run.path}.')
  raise Interrupted(f'Another process is still using {run.path}.')
