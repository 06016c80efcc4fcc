"""`core.Simulators`, on copies that run in this process or in workers."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acmelike import core
from acmelike.environments.host import failures, spaces
from acmelike.environments.host.buffers import Buffers
from acmelike.environments.host.runner import Batch
from acmelike.environments.host.task import Layout
from acmelike.errors import DivergenceError, SimulatorError, UsageError


class HostSimulators:
  """Checks what a batch wrote, and hands out copies. Any failure closes it."""

  def __init__(
    self,
    name: str,
    layout: Layout,
    buffers: Buffers,
    batch: Batch,
    seeds: Sequence[int],
    render: bool,
  ):
    self._name, self._buffers, self._batch = name, buffers, batch
    self._spec = layout.spaces.observations
    self._can_render, self._was_reset = render, False
    # Also when this is collected, and at exit.
    self._finalizer = weakref.finalize(self, batch.close)
    self._run(lambda: batch.start(seeds, render))

  def reset(self) -> core.Tree:
    self._run(self._batch.reset)
    self._was_reset = True
    return self._observations(self._buffers.rows.current)

  def step(self, actions: np.ndarray) -> tuple[core.TimeStep, core.Tree]:
    rows = self._buffers.rows
    if not self._was_reset:
      raise UsageError(f'Reset the environment {self._name!r} before stepping it.')
    if np.shape(actions) != rows.action.shape:
      raise UsageError(
        f'The environment {self._name!r} takes actions of shape {rows.action.shape}, '
        f'but was given {np.shape(actions)}.'
      )
    rows.action[...] = actions
    try:
      self._run(self._batch.step)
    except SimulatorError as error:
      if np.isfinite(rows.action).all():
        raise
      raise DivergenceError(
        f'The policy sent NaN or infinite actions to the environment {self._name!r}.'
      ) from error
    timestep = core.TimeStep(
      step_type=rows.step_type.copy(),
      reward=rows.reward.copy(),
      discount=rows.discount.copy(),
      observation=self._observations(rows.reached),
      cost=rows.cost.copy(),
    )
    return timestep, self._observations(rows.current)

  def render(self) -> np.ndarray:
    if not (self._can_render and self._was_reset):
      raise UsageError(
        f'To render the environment {self._name!r}, open it with render=True and '
        'reset it.'
      )
    return self._run(self._batch.render)

  def close(self) -> None:
    self._finalizer()

  def _run(self, call: Callable[[], Any]) -> Any:
    if not self._finalizer.alive:
      raise failures.simulator_error(self._name, 'was used after it was closed.')
    try:
      result = call()
      if problem := self._buffers.find_non_finite():
        raise failures.simulator_error(self._name, problem)
    except BaseException:
      self.close()  # Some copies have stepped, and others have not.
      raise
    return result

  def _observations(self, leaves: list[np.ndarray]) -> core.Tree:
    if isinstance(self._spec, dict | tuple):
      return spaces.unflatten(self._spec, (leaf.copy() for leaf in leaves))
    return leaves[0].copy()
