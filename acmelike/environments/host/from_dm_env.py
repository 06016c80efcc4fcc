"""Any `dm_env.Environment`, and the tasks of dm_control's suite by name."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np

from acmelike.environments.host import failures, parallel_envs, spaces
from acmelike.environments.host.failures import BadOutput
from acmelike.environments.host.task import DISCOUNT, Info
from acmelike.errors import UsageError, import_extra, suggest


class DmEnvSimulator:
  """A `Simulator` whose `info` holds dm_control's physics, where there is one."""

  def __init__(self, environment: dm_env.Environment):
    self._environment = environment

  def spaces(self) -> spaces.Spaces:
    environment = self._environment
    return spaces.from_dm_env(environment.observation_spec(), environment.action_spec())

  def reset(self) -> tuple[Any, Info]:
    return self._environment.reset().observation, {}

  def step(self, action: Any) -> tuple[Any, Any, Any, Any, Info]:
    timestep = self._environment.step(action)
    discount = 1.0 if timestep.discount is None else timestep.discount
    discount = parallel_envs.scalar(discount, 'discount')
    if not 0 <= discount <= 1:
      raise BadOutput(f'returned the discount {discount}, which is not from 0 to 1.')
    info: Info = {DISCOUNT: discount}
    if hasattr(self._environment, 'physics'):
      info['physics'] = self._environment.physics
    if hasattr(timestep, 'cost'):
      info['cost'] = timestep.cost
    last = timestep.step_type == dm_env.StepType.LAST
    terminated = last and discount == 0
    return timestep.observation, timestep.reward, terminated, last, info

  def render(self) -> np.ndarray | None:
    if hasattr(self._environment, 'render'):
      return self._environment.render()
    if hasattr(self._environment, 'physics'):
      physics = self._environment.physics
      # By custom the first camera follows the robot; -1 is the free one.
      return physics.render(camera_id=0 if physics.model.ncam else -1)
    return None

  def close(self) -> None:
    self._environment.close()


class SuiteMaker:
  """Builds 'domain-task' from dm_control's suite; kwargs go to the task."""

  def __init__(self, name: str, kwargs: Mapping[str, Any], time_limit: int | None):
    known = ['-'.join(pair) for pair in _import_suite().ALL_TASKS]
    if name not in known:
      raise UsageError(f'dm_control has no task {name!r}.{suggest(name, known)}')
    self._domain, self._task = name.split('-')
    self._kwargs = dict(kwargs)
    self.time_limit = time_limit

  def __call__(self, seed: int, render: bool) -> DmEnvSimulator:
    create = getattr(_import_suite(), self._domain).SUITE[self._task]
    no_limit = {'time_limit': math.inf} if self.time_limit else {}
    kwargs = {**self._kwargs, **no_limit, 'random': seed}
    names = failures.parameter_names(create)
    environment = failures.construct(lambda: create(**kwargs), self._kwargs, names)
    return DmEnvSimulator(environment)


def adopt(environment: dm_env.Environment, seed: int | None) -> DmEnvSimulator:
  """Wraps what a factory built. dm_env has no seeding, but dm_control's is known."""
  task = getattr(environment, 'task', None)
  for random in getattr(task, 'random', 0), getattr(environment, 'random_state', 0):
    if seed is not None and isinstance(random, np.random.RandomState):
      random.seed(seed)
  return DmEnvSimulator(environment)


def _import_suite() -> Any:
  with warnings.catch_warnings():
    # It looks for a screen at import, and warns when there is none.
    warnings.filterwarnings('ignore', module='glfw')
    return import_extra('dm_control.suite', 'dm_control')
