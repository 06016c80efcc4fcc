"""Runs simulators in this process, and turns their failures into acmelike's errors."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from acmelike import interrupts
from acmelike.environments.host import failures, rendering
from acmelike.environments.host.bindings import Bindings
from acmelike.environments.host.task import Task
from acmelike.environments.host.watchdog import Hung, Watchdog
from acmelike.errors import AcmelikeError, UsageError

T = TypeVar('T')

# Building and drawing may load assets or compile shaders, however fast a step is.
MIN_START_SECONDS = 120.0
CLOSE_SECONDS = 3.0


class Batch(Protocol):
  """Copies that read their actions from the buffers and write their results there."""

  def start(self, seeds: Sequence[int], render: bool) -> None:
    """Builds a copy for each seed."""

  def reset(self) -> None:
    """Starts a new episode in each."""

  def step(self) -> None:
    """Steps each, and resets those whose episode ends."""

  def render(self) -> np.ndarray | None:
    """Draws the first."""

  def close(self) -> None:
    """Ends them all."""


def start_seconds(task: Task) -> float:
  """How long building one copy, or drawing one frame, may take."""
  return max(task.timeout_seconds, MIN_START_SECONDS)


class Guard:
  """Calls a simulator's code under its gin bindings and a timeout."""

  def __init__(self, name: str, bindings: Bindings, heartbeat: np.ndarray):
    self._name, self._bindings = name, bindings
    self._watchdog = Watchdog(name, heartbeat)

  def call(self, function: Callable[[], T], seconds: float) -> T:
    try:
      with self._bindings:
        try:
          self._watchdog.arm(seconds)
          return function()
        finally:
          self._watchdog.disarm()
    except Hung as error:
      interrupts.raise_if_stop_requested()
      where = failures.last_frames(error)
      raise failures.hang_error(self._name, seconds, where) from None
    except UsageError as error:
      raise UsageError(f'The environment {self._name!r}: {error}') from None
    except failures.BadOutput as error:
      raise failures.simulator_error(self._name, str(error)) from None
    except (Exception, SystemExit) as error:
      what = f'raised an error:\n{failures.describe(error)}'
      raise failures.simulator_error(self._name, what) from error

  def close(self, function: Callable[[], Any]) -> None:
    """Makes a last call, whose failure must not hide an earlier one."""
    with contextlib.suppress(AcmelikeError):
      self.call(function, CLOSE_SECONDS)
    self._watchdog.stop()


class Runner:
  """A `Batch` whose every call is guarded."""

  def __init__(
    self,
    task: Task,
    bindings: Bindings,
    make_batch: Callable[[], Batch],
    heartbeat: np.ndarray,
  ):
    self._task = task
    self._guard = Guard(task.name, bindings.unrecorded(), heartbeat)
    self._batch = self._guard.call(make_batch, start_seconds(task))

  def start(self, seeds: Sequence[int], render: bool) -> None:
    start = functools.partial(self._batch.start, seeds, render)
    self._guard.call(start, start_seconds(self._task))

  def reset(self) -> None:
    self._guard.call(self._batch.reset, self._task.timeout_seconds)

  def step(self) -> None:
    self._guard.call(self._batch.step, self._task.timeout_seconds)

  def render(self) -> np.ndarray:
    draw = functools.partial(rendering.draw, self._batch.render)
    return self._guard.call(draw, start_seconds(self._task))

  def close(self) -> None:
    self._guard.close(self._batch.close)
