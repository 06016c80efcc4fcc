"""A study's state, which is one file: what it searches, and each trial's fate.

A trial is recorded before it starts, and its result after its run has ended. So after
a kill at any moment, the trials without a result are the ones to resume.
"""

import contextlib
import dataclasses
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import filelock

from acmelike.errors import UsageError, listing
from acmelike.runs import files
from acmelike.tuning.objective import Objective, Result
from acmelike.tuning.search import Tried
from acmelike.tuning.spaces import Asked, Space
from acmelike.utils import locks

FILE, WINNER, PAGE = 'study.json', 'winner.gin', 'report.html'
_TRIALS, _CONFIRMATION = 'trials', 'confirmation'


@dataclasses.dataclass
class Trial:
  """One run. Number 0 has the untuned settings, and so no `values`."""

  number: int
  values: dict[str, str]
  seed: int
  result: Result | None = None

  @property
  def bindings(self) -> list[str]:
    return [f'{name} = {value}' for name, value in self.values.items()]


@dataclasses.dataclass
class Study:
  """All but its folder and its space is stored.

  Attributes:
    space: the ranges that are searched.
    asked: the text of those, and of the ones that are `left_out`.
    settings: all those of the untuned recipe.
    untuned: those that the ranges are over, where they are known.
    can_prune: whether all trials have one budget and one cost limit.
    confirmations: runs of trials' settings on fresh seeds.
  """

  folder: pathlib.Path
  space: Space
  asked: dict[str, str]
  left_out: dict[str, str]
  settings: dict[str, Any]
  untuned: dict[str, str]
  objective: Objective
  seed: int
  can_prune: bool
  trials: list[Trial] = dataclasses.field(default_factory=list)
  confirmations: list[Trial] = dataclasses.field(default_factory=list)

  def path_of(self, run: Trial) -> pathlib.Path:
    if run.seed == self.seed:
      return self.folder / _TRIALS / f'{run.number:04d}'
    label = f'trial-{run.number:04d}' if run.number else 'untuned'
    return self.folder / _CONFIRMATION / label / f'seed-{run.seed}'

  def values_of(self, trial: Trial) -> dict[str, str]:
    return trial.values or self.untuned

  def tried(self) -> Tried:
    return [
      (self.values_of(x), self.objective.rank(x.result) if x.result else None)
      for x in self.trials
    ]

  def ranked(self) -> list[tuple[Trial, Result]]:
    """The trials that have ended, from the best."""
    ended = [(x, x.result) for x in self.trials if x.result]
    return sorted(ended, key=lambda x: self.objective.rank(x[1]), reverse=True)

  def winner(self) -> Trial | None:
    return next((x for x, result in self.ranked() if result.value is not None), None)

  def save(self) -> None:
    content = dataclasses.asdict(self)
    del content['folder'], content['space']
    try:
      files.write_json(self.folder / FILE, content)
    except PermissionError as error:
      raise _unwritable(self.folder, error) from None

  def refuse_changes(
    self, what: str, there: Mapping[str, Any], here: Mapping[str, Any]
  ) -> None:
    lines = [
      f'{name}: {there.get(name, "not set")} there, {here.get(name, "not set")} here'
      for name in sorted(there.keys() | here.keys())
      if there.get(name) != here.get(name)
    ]
    if lines:
      heading = f'{self.folder} holds a study with {what}:'
      raise UsageError(f'{listing(heading, lines)}\nChoose another --study_dir.')


def texts_of(space: Space) -> dict[str, str]:
  return {name: str(x) for name, x in space.items()}


def load(folder: pathlib.Path, asked: Asked) -> Study | None:
  """None if the folder is free for a new study. Refuses one with other ranges."""
  if not os.path.lexists(folder / FILE):
    for name in (_TRIALS, _CONFIRMATION, WINNER, PAGE):
      if os.path.lexists(folder / name):
        raise UsageError(
          f'{folder} holds no study to resume, but has a {name} that a new one would '
          'write to. Choose another --study_dir.'
        )
    return None
  content = files.read_json(folder / FILE)
  del content['format_version']
  try:
    content['objective'] = Objective(**content['objective'])
    for name in ('trials', 'confirmations'):
      content[name] = [_trial(**x) for x in content[name]]
    space = {k: x for k, x in asked.space.items() if k not in content['left_out']}
    study = Study(folder, space, **content)
    study.refuse_changes('other ranges', study.asked, texts_of(asked.space))
    for run in (*study.trials, *study.confirmations):
      # Values become bindings, so only those that the user's ranges allow may pass.
      if any(space[k].coordinate(x) is None for k, x in run.values.items()):
        raise TypeError(f'Trial {run.number} lies outside the ranges')
  except (KeyError, TypeError, AttributeError) as error:
    raise files.DamagedFile(f'{folder / FILE} is damaged: {error!r}.') from None
  return study


def _trial(number: int, values: dict[str, str], seed: int, result: Any) -> Trial:
  if not type(number) is type(seed) is int:
    raise TypeError("A trial's number and seed must be whole numbers")
  return Trial(number, values, seed, result and Result(**result))


@contextlib.contextmanager
def locked(folder: pathlib.Path) -> Iterator[None]:
  with contextlib.ExitStack() as stack:
    try:
      folder.mkdir(parents=True, exist_ok=True)
      stack.enter_context(locks.holding(folder))
    except filelock.Timeout:
      raise UsageError(
        f'Another process is using {folder}. For trials in parallel, give one command '
        '--jobs or --ray_address.'
      ) from None
    except OSError as error:
      raise _unwritable(folder, error) from None
    yield


def _unwritable(folder: pathlib.Path, error: OSError) -> UsageError:
  reason = 'it is a file' if os.path.isfile(folder) else error.strerror
  return UsageError(f'Cannot write to --study_dir, {folder}: {reason}.')
