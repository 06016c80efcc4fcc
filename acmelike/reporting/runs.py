"""Reads what a report needs of one run directory."""

import dataclasses
import json
import os
import pathlib
from typing import Any

import numpy as np

from acmelike.errors import UsageError
from acmelike.reporting.notes import Notes
from acmelike.reporting.settings import Settings
from acmelike.runs import files
from acmelike.runs.run_directory import Record, RunDirectory

_COUNTS = ('steps', 'updates')


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
  path: pathlib.Path
  record: Record
  settings: Settings
  seed: int
  limits: dict[str, float]  # By metric.
  rows: list[dict[str, float]]  # Each has steps and updates.
  finished: bool
  divergence: dict[str, float] | None  # The steps and updates of its last sound row.
  stopped: bool = False  # It finished early, since a callback ended it.

  @property
  def metrics(self) -> set[str]:
    return set().union(*self.rows)

  @property
  def has_ended(self) -> bool:
    return self.finished or self.divergence is not None

  @property
  def counts_updates(self) -> bool:
    """Whether a phase's budget is in updates, so that steps do not show progress."""
    is_offline = self.reached('updates') > self.reached('steps') == 0
    return is_offline or 'updates_per_second' in self.metrics

  def reached(self, unit: str) -> float:
    return self.rows[-1][unit] if self.rows else 0

  def has_diverged_by(self, at: float | None, unit: str) -> bool:
    """It was sound at `at` only if it has a sound row there or later."""
    if self.divergence is None:
      return False
    return at is None or min(self.divergence[unit], self.reached(unit)) < at

  def curve(self, metric: str, unit: str) -> tuple[np.ndarray, np.ndarray]:
    """Rising positions, in steps or updates, and the metric at each."""
    points: list[tuple[float, float]] = []
    for row in self.rows:
      if metric in row:
        while points and points[-1][0] >= row[unit]:  # A phase may count afresh.
          points.pop()
        points.append((row[unit], row[metric]))
    positions, values = np.reshape(points, (-1, 2)).T
    return positions, values


def read_run(path: pathlib.Path, notes: Notes) -> Run:
  """Raises UsageError, with the reason, if the run cannot be used."""
  folder = RunDirectory(path)
  # A run can fail before its first row, and must count all the same.
  has_rows = os.path.isfile(folder.metrics) and os.path.getsize(folder.metrics) > 0
  needs_rows = os.path.isfile(folder.summary)
  for name in ('run.json', 'config.gin', *['metrics.jsonl'] * needs_rows):
    if not os.path.isfile(path / name):
      raise UsageError(f'It has no {name}.')
    if not os.path.getsize(path / name):
      raise UsageError(f'Its {name} is empty.')
  record, settings = folder.require_record(), Settings(folder.config)
  if not is_number(record.steps):
    raise UsageError('Its run.json is damaged: the budget is not a number.')
  for name in ('Experiment.seed', 'Phase.steps'):
    if not is_number(settings.get(name)):
      raise UsageError(f"Its config.gin is cut off, or not a run's: it lacks {name}.")
  rows = _read_rows(folder.metrics, notes) if has_rows else []
  divergence = _read_divergence(folder)
  summary = _final_summary(folder, rows[-1], notes) if rows and not divergence else {}
  return Run(
    path=path,
    record=record,
    settings=settings,
    seed=int(settings.get('Experiment.seed')),
    limits=settings.limits,
    rows=rows,
    finished=bool(summary),
    divergence=divergence,
    stopped='stopped' in summary,
  )


def _read_divergence(folder: RunDirectory) -> dict[str, float] | None:
  """A damaged record still shows that the run diverged, though not how late."""
  if not os.path.isfile(folder.divergence):
    return None
  try:
    found = files.read_json(folder.divergence)
  except files.DamagedFile:
    found = {}
  return {name: found[name] if is_number(found.get(name)) else 0 for name in _COUNTS}


def _read_rows(path: pathlib.Path, notes: Notes) -> list[dict[str, float]]:
  try:
    data = path.read_bytes()
  except OSError as error:
    raise UsageError(f'Its {path.name} cannot be read: {error.strerror}.') from None
  lines = data.decode(json.detect_encoding(data), errors='replace').splitlines()
  parsed = {n: _parse_row(line) for n, line in enumerate(lines, 1) if line.strip()}
  rows = [row for row in parsed.values() if row]
  if not rows:
    raise UsageError(f'Its {path.name} has no row of numbers with steps and updates.')
  if bad := [number for number, row in parsed.items() if not row]:
    more = f', and {len(bad) - 1} more' if len(bad) > 1 else ''
    notes.warn(f'{path}: left out line {bad[0]}{more}, as cut off or damaged.')
  return rows


def _parse_row(line: str) -> dict[str, float] | None:
  try:
    row = json.loads(line)
  except (ValueError, RecursionError):
    return None
  is_whole = isinstance(row, dict) and all(name in row for name in _COUNTS)
  return row if is_whole and all(map(is_number, row.values())) else None


def is_number(value: Any) -> bool:
  """Refuses NaN too, and what would overflow in a sum."""
  return type(value) in (int, float) and abs(value) < 1e300


def _final_summary(
  folder: RunDirectory, last: dict[str, float], notes: Notes
) -> dict[str, Any]:
  """Empty unless the run is finished."""
  if not os.path.isfile(folder.summary):
    return {}
  try:
    summary = files.read_json(folder.summary)
  except files.DamagedFile:
    notes.warn(f'{folder.summary} is damaged, so the run counts as unfinished.')
    return {}
  if any(is_number(summary.get(n)) and summary[n] > last[n] for n in _COUNTS):
    notes.warn(f'{folder.metrics} is cut off: it ends before summary.json does.')
  # A run that was given a larger budget keeps its old summary until it ends again.
  return summary if all(summary.get(name) == last[name] for name in _COUNTS) else {}
