"""The restarts that a run allows its host simulators, and the record of those made."""

import contextlib
import datetime
import json
import pathlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from acmelike.core.composition import find
from acmelike.core.types import Tree
from acmelike.errors import SimulatorError
from acmelike.utils.progress import say


class Restarted(SimulatorError):
  """From `Simulators.step`: some failed, and have begun new episodes in its place.

  Call `step` again. Only those act then, and it returns the steps of all.

  Attributes:
    dropped: [num_envs], which they are.
    observations: [num_envs, ...], with the first of their new episodes.
  """

  def __init__(self, dropped: np.ndarray, observations: Tree):
    super().__init__(f'The simulators {np.flatnonzero(dropped)} have been restarted.')
    self.dropped, self.observations = dropped, observations


class Restart(NamedTuple):
  time: str
  during: str | None
  dropped_episodes: int
  cause: str


class Restarts:
  """One budget for all the simulators of an environment, whatever they are used for."""

  def __init__(self, allowed: int):
    self.allowed = allowed
    self.made: list[Restart] = []
    self._during: str | None = None
    self._file: pathlib.Path | None = None
    self._is_quiet = False

  def spend(self, error: SimulatorError, dropped_episodes: int) -> None:
    """Records a restart for that failure, or raises it if none is left."""
    if len(self.made) >= self.allowed:
      raise SimulatorError(
        f'{error}\nNo restart is left: {len(self.made):,} made, and '
        f'make_environment.max_restarts = {self.allowed:,}.'
      ) from error.__cause__
    time = datetime.datetime.now().astimezone().isoformat(timespec='seconds')
    self.made.append(Restart(time, self._during, dropped_episodes, str(error)))
    self._append(self.made[-1:])
    if not self._is_quiet:
      where = f', in {self._during}' if self._during else ''
      say(
        f'Restart {len(self.made):,} of {self.allowed:,}{where}, which drops '
        f'{dropped_episodes:,} episode{"s" * (dropped_episodes != 1)}. {error}'
      )

  @contextlib.contextmanager
  def during(self, purpose: str) -> Iterator[None]:
    before, self._during = self._during, purpose
    try:
      yield
    finally:
      self._during = before

  def keep_in(self, file: pathlib.Path) -> None:
    """From now on the record is that file, so it outlasts a phase, and a kill."""
    unsaved = [] if self._file else self.made
    self._file, self._during, self.made = file, 'training', []
    self._append(unsaved)
    for line in file.read_bytes().splitlines() if file.exists() else ():
      with contextlib.suppress(ValueError, TypeError):  # A line that was cut off.
        self.made.append(Restart(**json.loads(line)))

  def act_for(self, count: int) -> None:
    """In a worker, for a run that has made so many, and that will record these."""
    self._file, self._is_quiet = None, True
    self.made = [Restart('', None, 0, '')] * count

  def metrics(self) -> dict[str, float]:
    if not (self.allowed or self.made):
      return {}
    return {
      'simulator/restarts': len(self.made),
      'simulator/dropped_episodes': sum(x.dropped_episodes for x in self.made),
    }

  def summary(self) -> dict[str, Any]:
    last = {'last_restart': self.made[-1]._asdict()} if self.made else {}
    return self.metrics() and {**self.metrics(), 'max_restarts': self.allowed, **last}

  def _append(self, restarts: list[Restart]) -> None:
    if self._file and restarts:
      with open(self._file, 'a', encoding='utf-8') as file:
        file.writelines(json.dumps(x._asdict()) + '\n' for x in restarts)


class Restartable(Protocol):
  """The ability of a host environment, and of a source that steps one."""

  @property
  def restarts(self) -> Restarts: ...


def restarts_of(component: Any) -> Restarts:
  """For a component without the ability, a budget of none."""
  found = find(Restartable, component)
  return found.restarts if found else Restarts(0)
