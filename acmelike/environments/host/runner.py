"""Runs simulators in this process, and turns their failures into acmelike's errors."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from acmelike.config.bindings import Bindings
from acmelike.environments.host import failures, rendering
from acmelike.environments.host.buffers import StepArrays
from acmelike.environments.host.failures import Fault
from acmelike.environments.host.task import StepSpec, Task
from acmelike.environments.host.watchdog import Hung, Watchdog
from acmelike.errors import AcmelikeError, SimulatorError, UsageError
from acmelike.utils import interrupts

T = TypeVar('T')

# Building and rendering may load assets or compile shaders, however fast a step is.
MIN_START_SECONDS = 120.0
CLOSE_SECONDS = 3.0


class VectorEnv(Protocol):
  """Parallel environments, whose actions and results are in the buffers.

  A call is for those that are `due` there. If the task `may_restart`, it returns their
  failures, and otherwise raises the first.
  """

  def start(self, seeds: Sequence[int], render: bool) -> list[Fault]:
    """Builds each from its seed, in place of any that has failed."""

  def reset(self) -> list[Fault]: ...

  def step(self) -> list[Fault]:
    """Steps each, and resets those whose episode ends."""

  def render(self) -> np.ndarray | None:
    """Renders the first."""

  def close(self) -> None: ...


class Blueprint(NamedTuple):
  """All that a process needs to build its `VectorEnv`. It is pickled for workers."""

  task: Task
  step_spec: StepSpec
  bindings: Bindings
  make_envs: Callable[[Task, StepSpec, StepArrays], VectorEnv]


def start_seconds(task: Task) -> float:
  """How long building one simulator, or rendering one frame, may take."""
  return max(task.timeout_seconds, MIN_START_SECONDS)


class Guard:
  """Calls a simulator's code under its gin bindings and a timeout."""

  def __init__(
    self, name: str, bindings: Bindings, heartbeat: np.ndarray, in_worker: bool = False
  ):
    self._name, self._bindings = name, bindings
    self._watchdog = Watchdog(name, heartbeat, may_end_process=not in_worker)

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
    except (Exception, SystemExit) as error:
      failure = failures.from_exception(self._name, error)
      raise failure from failure.__cause__

  def close(self, function: Callable[[], Any]) -> None:
    """Makes a last call, whose failure must not hide an earlier one."""
    self._watchdog.keep_last_timeout()  # Closing slowly must not cost the process.
    try:
      with contextlib.suppress(AcmelikeError):
        self.call(function, CLOSE_SECONDS)
    finally:
      self._watchdog.stop()


class Runner:
  """A `VectorEnv` whose every call is guarded."""

  def __init__(self, blueprint: Blueprint, arrays: StepArrays, in_worker: bool = False):
    task, step_spec, bindings, make_envs = blueprint
    self._task, self._all = task, range(len(arrays.due))
    self._guard = Guard(task.name, bindings.unrecorded(), arrays.heartbeat, in_worker)
    build = functools.partial(make_envs, task, step_spec, arrays)
    try:
      self._envs = self._guard.call(build, start_seconds(task))
    except BaseException:
      self._guard.close(lambda: None)
      raise

  def start(self, seeds: Sequence[int], render: bool) -> list[Fault]:
    start = functools.partial(self._envs.start, seeds, render)
    return self._attempt(start, start_seconds(self._task))

  def reset(self) -> list[Fault]:
    return self._attempt(self._envs.reset, self._task.timeout_seconds)

  def step(self) -> list[Fault]:
    return self._attempt(self._envs.step, self._task.timeout_seconds)

  def render(self) -> np.ndarray:
    draw = functools.partial(rendering.draw, self._envs.render)
    return self._guard.call(draw, start_seconds(self._task))

  def close(self) -> None:
    self._guard.close(self._envs.close)

  def _attempt(self, call: Callable[[], list[Fault]], seconds: float) -> list[Fault]:
    try:
      return self._guard.call(call, seconds)
    except SimulatorError as error:
      if not self._task.may_restart:
        raise
      return [Fault(self._all, error)]  # It broke off, so none can be trusted.
