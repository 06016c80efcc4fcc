"""`core.Simulators`, on parallel environments in this process or in workers."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acmelike import core
from acmelike.core.restarts import Restarted, Restarts
from acmelike.environments.host import failures, spaces
from acmelike.environments.host.buffers import Buffers
from acmelike.environments.host.failures import Fault
from acmelike.environments.host.runner import Blueprint, VectorEnv
from acmelike.errors import DivergenceError, SimulatorError, UsageError
from acmelike.utils import interrupts


class HostSimulators:
  """Checks what a `VectorEnv` wrote, and copies it out.

  Simulators that fail are built anew while restarts are left. Then a failure closes it.
  """

  def __init__(
    self,
    blueprint: Blueprint,
    buffers: Buffers,
    envs: VectorEnv,
    seeds: Sequence[int],
    render: bool,
    restarts: Restarts,
  ):
    self._name, self._buffers, self._envs = blueprint.task.name, buffers, envs
    self._step_spec = blueprint.step_spec
    self._spec = blueprint.step_spec.spaces.observations
    self._seeds, self._restarts = list(seeds), restarts
    self._can_render, self._was_reset = render, False
    # Also when this is collected, and at exit.
    self._finalizer = weakref.finalize(self, envs.close)
    self._run(lambda: self._restart(self._faults_of(self._start)))

  def reset(self) -> core.Tree:
    self._buffers.arrays.due.fill(True)
    self._run(lambda: self._restart(self._faults_of(self._envs.reset)))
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
    if (dropped := self._run(self._step)) is not None:
      raise Restarted(dropped, self._observations(arrays.current))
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
      return call()
    except BaseException:
      self.close()  # Some environments have stepped, and others have not.
      raise

  def _start(self) -> list[Fault]:
    return self._envs.start(self._seeds, self._can_render)

  def _step(self) -> np.ndarray | None:
    """Returns which environments must take the step again, if any."""
    arrays = self._buffers.arrays
    try:
      if faults := self._faults_of(self._envs.step):
        self._blame_actions(faults[0].error)
    except SimulatorError as error:
      self._blame_actions(error)
      raise
    if faults and (dropped := self._restart(faults, in_episodes=True)).any():
      arrays.due[:] = dropped
      return dropped
    arrays.due.fill(True)
    return None

  def _blame_actions(self, error: SimulatorError) -> None:
    if not np.isfinite(self._buffers.arrays.action).all():
      raise DivergenceError(
        f'The policy sent NaN or infinite actions to the environment {self._name!r}.'
      ) from error

  def _faults_of(self, call: Callable[[], list[Fault]]) -> list[Fault]:
    """Those that it returns, and one for each environment with a NaN or an infinity."""
    faults = call()
    for fault in faults:
      self._buffers.clear(fault.envs, fault.loses_step)
    while found := self._buffers.find_non_finite():
      index, words, loses_step = found
      error = failures.simulator_error(self._name, words)
      if not self._restarts.allowed:
        raise error
      faults.append(Fault([index], error, loses_step))
      self._buffers.clear([index], loses_step)
    return faults

  def _restart(self, faults: list[Fault], in_episodes: bool = False) -> np.ndarray:
    """Builds and resets the failed until none fails. Returns which lost an episode."""
    due = self._buffers.arrays.due
    dropped, unreset = np.zeros((2, len(due)), bool)
    while faults:
      interrupts.raise_if_stop_requested()
      due.fill(False)
      for envs, error, loses_step in faults:
        before = dropped.sum()
        dropped[envs] |= in_episodes and loses_step
        self._restarts.spend(error, int(dropped.sum() - before))
        due[envs] = True
      unreset |= due
      for i in np.flatnonzero(due):  # The old seed might fail in the same way.
        self._seeds[i] = int(np.random.default_rng(self._seeds[i]).integers(2**31))
      if not (faults := self._faults_of(self._start)):
        due[:] = unreset
        unreset.fill(False)
        faults = self._faults_of(self._envs.reset)
    due.fill(True)
    return dropped

  def _observations(self, leaves: list[np.ndarray]) -> core.Tree:
    remaining = iter(leaves)
    return spaces.map_leaves(lambda _: next(remaining).copy(), self._spec)
