"""Finds run directories, and accounts for whatever else is in the folders."""

import os
import pathlib
from collections.abc import Sequence

from acmelike.reporting.destination import MANIFEST
from acmelike.reporting.notes import Notes

MAX_DEPTH = 6
_SIGNS_OF_A_RUN = {'run.json', 'config.gin', 'metrics.jsonl'}
_SUBFOLDERS_OF_A_RUN = {
  'artifacts',
  'checkpoints',
  'given_model',
  'profile',
  'tensorboard',
  'wandb',
}


def find_runs(folders: Sequence[pathlib.Path], notes: Notes) -> list[pathlib.Path]:
  """Each once, however many paths and links lead to it."""
  seen: set[str] = set()
  return [run for folder in folders for run in _search(folder, 0, seen, notes)]


def _search(
  folder: pathlib.Path, depth: int, seen: set[str], notes: Notes
) -> list[pathlib.Path]:
  if os.path.realpath(folder) in seen:
    return []
  if depth > MAX_DEPTH:
    notes.skip(folder, f'It is over {MAX_DEPTH} folders deep.')
    return []
  seen.add(os.path.realpath(folder))
  try:
    names = sorted(os.listdir(folder))
  except OSError as error:
    notes.skip(folder, f'It cannot be read: {error.strerror}.')
    return []
  is_run = bool(_SIGNS_OF_A_RUN.intersection(names))
  paths = [folder / name for name in names if not name.startswith('.')]
  inner, runs, is_plain = Notes(), [folder] if is_run else [], True
  for path in paths:
    if os.path.isdir(path):
      if not (is_run and path.name in _SUBFOLDERS_OF_A_RUN):
        runs += _search(path, depth + 1, seen, inner)
        is_plain = False
    elif not (is_run or MANIFEST in names):
      inner.skip(path, 'It is not part of a run.')
  if not names:
    notes.skip(folder, 'It is empty.')
  elif is_plain and len(inner.skipped) > 1:  # One line, not one for each file.
    notes.skip(folder, 'It holds no run.')
  elif not is_run:
    notes.skipped += inner.skipped
  return runs
