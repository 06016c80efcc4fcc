"""`core.Simulators`, on parallel environments in this process or in workers."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acmelike import core
from acmelike.environments.host import failures, spaces
from acmelike.environments.host.buffers import Buffers
from acmelike.environments.host.runner import Blueprint, VectorEnv
from acmelike.errors import DivergenceError, SimulatorError, UsageError


class HostSimulators:
  """Checks what a `VectorEnv` wrote, and copies it out. Any failure closes it."""

  def __init__(
    self,
    blueprint: Blueprint,
    buffers: Buffers,
    envs: VectorEnv,
    seeds: Sequence[int],
    render: bool,
  ):
    self._name, self._buffers, self._envs = blueprint.task.name, buffers, envs
    self._step_spec = blueprint.step_spec
    self._spec = blueprint.step_spec.spaces.observations
    self._can_render, self._was_reset = render, False
    # Also when this is collected, and at exit.
    self._finalizer = weakref.finalize(self, envs.close)
    self._run(lambda: envs.start(seeds, render))

  def reset(self) -> core.Tree:
    self._run(self._envs.reset)
    self._was_reset = True
    return self._observations(self._buffers.arrays.current)

  def step(self, actions: np.ndarray) -> tuple[core.TimeStep, core.Tree]:
    arrays = self._buffers.arrays
    if not self._was_reset:
      raise UsageError(f'Reset the environment {self._name!r} before stepping it.')
    if np.shape(actions) != arrays.action.shape:
      raise UsageError(
        f'The environment {self._name!r} takes actions of shape {arrays.action.shape}, '
        f'but was given {np.shape(actions)}.'
      )
    arrays.action[...] = actions
    try:
      self._run(self._envs.step)
    except SimulatorError as error:
      if np.isfinite(arrays.action).all():
        raise
      raise DivergenceError(
        f'The policy sent NaN or infinite actions to the environment {self._name!r}.'
      ) from error
    sums, spec = iter(arrays.sums.T.copy()), self._step_spec
    timestep = core.TimeStep(
      step_type=arrays.step_type.copy(),
      reward=arrays.reward.copy(),
      discount=arrays.discount.copy(),
      observation=self._observations(arrays.reached),
      cost={name: next(sums) for name in spec.cost_names} or next(sums),
      logged={name: next(sums) for name in spec.logged_names} or None,
      withheld=arrays.withheld.copy(),
    )
    return timestep, self._observations(arrays.current)

  def render(self) -> np.ndarray:
    if not (self._can_render and self._was_reset):
      raise UsageError(
        f'To render the environment {self._name!r}, open it with render=True and '
        'reset it.'
      )
    return self._run(self._envs.render)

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
      self.close()  # Some environments have stepped, and others have not.
      raise
    return result

  def _observations(self, leaves: list[np.ndarray]) -> core.Tree:
    remaining = iter(leaves)
    return spaces.map_leaves(lambda _: next(remaining).copy(), self._spec)
