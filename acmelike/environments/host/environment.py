"""`make_host_environment`, and the choice of where its copies run."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from dm_env import specs

from acmelike import core, machine
from acmelike.components import Count, check
from acmelike.environments.host import bindings, names, rendering, workers
from acmelike.environments.host.buffers import Buffers, Rows
from acmelike.environments.host.copies import Copies
from acmelike.environments.host.from_envpool import EnvPoolMaker, PooledCopies
from acmelike.environments.host.from_gymnasium import RegisteredMaker
from acmelike.environments.host.probe import probe
from acmelike.environments.host.runner import Batch, Runner
from acmelike.environments.host.simulators import HostSimulators
from acmelike.environments.host.task import CostFn, Layout, Task
from acmelike.environments.host.worker import CannotLoad
from acmelike.environments.options import Options
from acmelike.errors import UsageError

_DEFAULT_TIMEOUT_SECONDS = 60.0

_BatchType = Callable[[Task, Layout, Rows], Batch]


def make_host_environment(
  name: str | Callable[..., Any] | core.HostEnvironment,
  kwargs: Mapping[str, Any] | None = None,
  time_limit: int | None = None,
  action_repeat: int = 1,
  cost_fn: CostFn | None = None,
  num_workers: int | None = None,
  timeout_seconds: float | None = None,
) -> core.HostEnvironment:
  """An environment that is simulated outside XLA. One copy is tried at once.

  Args:
    name: 'gymnasium:Hopper-v5', 'gymnasium:my_module:MyEnv-v0', 'velocity:Hopper-v5',
      'velocity:envpool:Hopper-v5', 'dm_control:cheetah-run' or 'envpool:Hopper-v5';
      a factory that returns a `gymnasium.Env` or a `dm_env.Environment`; or a
      `HostEnvironment`, which is returned as it is.
    kwargs: for the simulator's constructor, or the factory.
    time_limit: in simulator steps. It replaces the registered limit.
    action_repeat: simulator steps for each action. Rewards and costs are summed.
    cost_fn: `(observation, action, next_observation, info) -> cost`, called with
      the raw values of each simulator step. It replaces the simulator's own cost.
    num_workers: processes that step the copies (threads, for EnvPool). 0 steps them
      in line; None chooses by the simulator's speed and the cores available.
    timeout_seconds: how long one copy's step or reset may take; 60 by default.

  Raises:
    UsageError: for an unknown name, a bad option or an unsupported space.
    SimulatorError: if the copy that is tried fails.
  """
  options = Options(
    kwargs, time_limit, action_repeat, cost_fn, num_workers, timeout_seconds
  ).checked()
  if isinstance(name, core.HostEnvironment) and not isinstance(name, type):
    _refuse_options(name, options)
    return name
  if not isinstance(name, str) and not callable(name):
    raise UsageError(
      f'A host environment is given by a name or a factory, but this is {name!r}. '
      'Each copy is built anew, so in gin write @my_factory, without parentheses.'
    )
  resolved = names.resolve(name, kwargs or {}, options.time_limit)
  task = Task(
    name=name if isinstance(name, str) else _factory_name(name),
    make=resolved.make,
    time_limit=resolved.time_limit,
    action_repeat=options.action_repeat,
    cost_fn=cost_fn or resolved.cost_fn,
    timeout_seconds=options.timeout_seconds or _DEFAULT_TIMEOUT_SECONDS,
  )
  return _HostEnvironment(task, options.num_workers)


class _HostEnvironment:
  def __init__(self, task: Task, num_workers: int | None):
    self._task, self._num_workers = task, num_workers
    self._bindings = bindings.Bindings()
    self._layout, self._step_seconds = probe(task, self._bindings)
    self._search_path = list(map(str, sys.path))
    if num_workers and not isinstance(task.make, EnvPoolMaker):
      try:
        self._recipe(Copies)
      except CannotLoad as error:
        self._do_without_workers(error)

  def __repr__(self) -> str:
    return f'HostEnvironment({self._task.name!r})'

  def observation_spec(self) -> core.Tree:
    return self._layout.spaces.observations

  def action_spec(self) -> specs.BoundedArray:
    return self._layout.spaces.actions

  def cost_spec(self) -> specs.Array | None:
    return specs.Array((), np.float32, 'cost') if self._layout.has_cost else None

  def open(self, num_envs: int, seed: int, render: bool = False) -> core.Simulators:
    num_envs = check('num_envs', num_envs, Count)
    # Not seed + i, which would give runs with neighbouring seeds the same copies.
    entropy = np.random.SeedSequence(int(seed) % 2**64).generate_state(num_envs)
    seeds = (entropy >> 1).tolist()  # EnvPool takes int32.
    count = self._count_workers(num_envs)
    batch_type: _BatchType = Copies
    if isinstance(self._task.make, EnvPoolMaker):
      batch_type = functools.partial(PooledCopies, num_threads=max(count, 1))
      count = int(render)  # If it fails to draw, it ends its process: not ours, then.
    # MuJoCo's GL back end is fixed at import, so choosing one takes a new process.
    variables = rendering.headless_variables() if render else {}
    if count or variables:
      try:
        return self._open_workers(batch_type, count or 1, variables, seeds, render)
      except CannotLoad as error:
        self._do_without_workers(error)
    return self._open_in_line(batch_type, seeds, render)

  def successors(self, observations: Any, actions: np.ndarray) -> np.ndarray | None:
    if not isinstance(self._task.make, RegisteredMaker) or self._task.action_repeat > 1:
      return None
    with contextlib.closing(self._task.make(0, False)) as simulator:
      simulator.reset()
      found = []
      for row, action in enumerate(actions):
        if not (
          isinstance(observations, np.ndarray) and simulator.set_to(observations[row])
        ):
          return None
        found.append(simulator.step(action)[0])
    return np.stack(found)

  def _count_workers(self, num_envs: int) -> int:
    if self._num_workers is not None:
      return min(self._num_workers, num_envs)
    seconds = self._step_seconds * self._task.action_repeat
    return workers.choose_count(num_envs, seconds, len(machine.cores()))

  def _open_in_line(
    self, batch_type: _BatchType, seeds: list[int], render: bool
  ) -> core.Simulators:
    task, layout = self._task, self._layout
    buffers = Buffers(layout, len(seeds))
    make_batch = functools.partial(batch_type, task, layout, buffers.rows)
    batch = Runner(task, self._bindings, make_batch, buffers.rows.heartbeat)
    return HostSimulators(task.name, layout, buffers, batch, seeds, render)

  def _open_workers(
    self,
    batch_type: _BatchType,
    count: int,
    variables: dict[str, str],
    seeds: list[int],
    render: bool,
  ) -> core.Simulators:
    task, layout = self._task, self._layout
    batch = workers.Workers(
      task,
      layout,
      self._recipe(batch_type),
      num_envs=len(seeds),
      num_workers=count,
      search_path=self._search_path,
      variables=variables,
    )
    return HostSimulators(task.name, layout, batch.buffers, batch, seeds, render)

  def _recipe(self, batch_type: _BatchType) -> bytes:
    if not workers.SUPPORTED:
      raise CannotLoad('They need a POSIX system, such as Linux or macOS.')
    try:
      return bindings.dumps((self._task, self._layout, self._bindings, batch_type))
    except Exception as error:
      raise CannotLoad(f'{type(error).__name__}: {error}') from None

  def _do_without_workers(self, error: CannotLoad) -> None:
    problem = f'The environment {self._task.name!r} cannot be sent to worker processes'
    if self._num_workers:
      raise UsageError(
        f'{problem}:\n{error}\nDefine it in a module that can be imported, or set '
        'make_environment.num_workers = 0.'
      ) from None
    logging.getLogger(__name__).warning('%s, so it runs in line:\n%s', problem, error)


def _refuse_options(environment: Any, options: Options) -> None:
  for name, value in options._asdict().items():
    if value not in (Options._field_defaults[name], {}):
      raise UsageError(
        f'make_environment.{name} cannot apply to {environment!r}, which is built '
        'already. Set it where that environment is made.'
      )


def _factory_name(factory: Any) -> str:
  factory = getattr(factory, 'func', factory)  # A functools.partial has no name.
  return getattr(factory, '__name__', type(factory).__name__)
