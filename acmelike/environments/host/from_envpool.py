"""EnvPool: batches of simulators, stepped by native threads."""

import contextlib
import ctypes
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acmelike import machine
from acmelike.environments.host import bindings, copies, failures, spaces
from acmelike.environments.host.buffers import Rows
from acmelike.environments.host.task import Info, Layout, Task
from acmelike.environments.host.velocity import SpeedLimit
from acmelike.errors import UsageError, import_extra, suggest

_SET_BY_US = ('num_envs', 'batch_size', 'num_threads', 'seed', 'env_seed')

# At its time limit EnvPool reports a truncation even if the episode terminated. In
# these families the limit affects nothing else, so we can move it out of the way.
_LIMIT_IS_INERT = ('mujoco.gym', 'classic_control', 'box2d', 'toy_text')


class EnvPoolMaker:
  """Builds pools. Called as a `Maker`, it gives a pool of one, for the probe."""

  def __init__(self, name: str, kwargs: Mapping[str, Any], time_limit: int | None):
    envpool = _import_envpool()
    known = envpool.list_all_envs()
    if name not in known:
      raise UsageError(f'EnvPool has no environment {name!r}.{suggest(name, known)}')
    for key in set(kwargs) & set(_SET_BY_US):
      raise UsageError(
        f"EnvPool's {key!r} cannot be in kwargs: NUM_ENVS, the run's seed and "
        'make_environment.num_workers set those.'
      )
    config = envpool.make_spec(name).config
    if config.max_num_players > 1:
      raise UsageError(f'{name!r} has several players, which is not supported.')
    self._name, self._kwargs, self._known = name, dict(kwargs), config._fields
    self.time_limit = time_limit or kwargs.get(
      'max_episode_steps', config.max_episode_steps
    )
    family = envpool.registration.registry.specs[name][0].removeprefix('envpool.')
    self._pool_limit = min(self.time_limit + (family in _LIMIT_IS_INERT), 2**31 - 1)

  def __call__(self, seed: int, render: bool) -> '_PoolOfOne':
    return _PoolOfOne(self.pool([seed], render, num_threads=1))

  def pool(self, seeds: Sequence[int], render: bool, num_threads: int) -> Any:
    if render:
      # Its MuJoCo draws through EGL, but expects that to be loaded already.
      with contextlib.suppress(OSError):
        ctypes.CDLL('libEGL.so.1', ctypes.RTLD_GLOBAL)
    envpool = _import_envpool()
    # As `machine.pin_each` does. EnvPool counts the cores from 0, allowed or not.
    takes_all_cores = machine.cores() == list(range(num_threads))
    kwargs = {
      **({'thread_affinity_offset': 0} if takes_all_cores else {}),
      **self._kwargs,
      **({'render_mode': 'rgb_array'} if render else {}),
      'max_episode_steps': self._pool_limit,
      'num_envs': len(seeds),
      'num_threads': num_threads,
      'seed': list(seeds),
    }
    with machine.starting_workers():
      return failures.construct(
        lambda: envpool.make_gymnasium(self._name, **kwargs), self._kwargs, self._known
      )


class PooledCopies:
  """A `Batch` on a pool. It resets copies at once, where EnvPool would take a step."""

  def __init__(self, task: Task, layout: Layout, rows: Rows, num_threads: int):
    assert isinstance(task.make, EnvPoolMaker)
    self._task, self._maker, self._layout, self._rows = task, task.make, layout, rows
    self._num_threads = num_threads
    self._cost_fn = task.cost_fn and bindings.bind_once(task.cost_fn)
    self._paths = [path for path, _ in spaces.leaves(layout.spaces.observations)]
    self._all = np.arange(len(rows.reward), dtype=np.int32)
    self._elapsed = np.zeros(len(rows.reward), np.int64)
    self._previous: list[Any] = [None] * len(rows.reward)
    self._pool: Any = None

  def start(self, seeds: Sequence[int], render: bool) -> None:
    self._pool = self._maker.pool(seeds, render, self._num_threads)

  def reset(self) -> None:
    self._reset(self._all)

  def step(self) -> None:
    rows = self._rows
    actions = rows.action.astype(self._layout.spaces.action_dtype)
    rewards, costs = np.zeros((2, len(actions)))
    ended = np.zeros(len(actions), bool)
    running = self._all
    for _ in range(self._task.action_repeat):
      # A slice is several times faster than a list of every index.
      where = slice(None) if running is self._all else running
      observation, reward, terminated, truncated, info = self._pool.step(
        actions[where], running
      )
      rewards[where] += reward
      if self._layout.has_cost:
        costs[where] += self._costs(running, actions[where], observation, info)
      self._write(rows.reached, where, observation, info)
      rows.discount[where] = ~terminated
      self._elapsed[where] += 1
      at_limit = self._elapsed[where] == self._task.time_limit
      ended[where] = terminated | truncated | at_limit
      any_ended = ended.any()
      if any_ended:
        running = self._all[~ended]
        if not running.size:
          break
    rows.reward[:], rows.cost[:] = rewards, costs
    rows.step_type.fill(copies.MID)
    for current, reached in zip(rows.current, rows.reached, strict=True):
      current[...] = reached
    if any_ended:
      rows.step_type[ended] = copies.LAST
      self._reset(self._all[ended])

  def render(self) -> np.ndarray:
    return self._pool.render()[0]

  def close(self) -> None:
    pool, self._pool = self._pool, None  # Its threads end with the last reference.
    if pool is not None:
      pool.close()

  def _reset(self, indices: np.ndarray) -> None:
    observation, info = self._pool.reset(indices)
    self._write(self._rows.current, indices, observation, info)
    self._elapsed[indices] = 0
    if self._cost_fn:
      for row, i in enumerate(indices):
        self._previous[i] = _row(observation, row)

  def _costs(self, indices: np.ndarray, actions: Any, batch: Any, info: Info) -> Any:
    if not self._cost_fn:
      return copies.required(info, 'cost')
    if isinstance(self._cost_fn, SpeedLimit):
      return self._cost_fn(None, actions, batch, info)
    costs = []
    for row, i in enumerate(indices):
      reached = _row(batch, row)
      cost = self._cost_fn(self._previous[i], actions[row], reached, _row(info, row))
      costs.append(copies.scalar(cost, 'cost'))
      self._previous[i] = reached
    return costs

  def _write(self, arrays: list[np.ndarray], where: Any, raw: Any, info: Info) -> None:
    if self._layout.mask_in_info:
      raw = {'observation': raw, spaces.ACTION_MASK: copies.mask_from(info)}
    for array, path in zip(arrays, self._paths, strict=True):
      array[where] = copies.leaf_at(raw, path)


class _PoolOfOne:
  def __init__(self, pool: Any):
    self._pool = pool

  def spaces(self) -> spaces.Spaces:
    return spaces.from_gymnasium(self._pool.observation_space, self._pool.action_space)

  def reset(self) -> tuple[Any, Info]:
    return _row(self._pool.reset(), 0)

  def step(self, action: Any) -> tuple[Any, Any, Any, Any, Info]:
    return _row(self._pool.step(np.asarray([action])), 0)

  def render(self) -> None:
    return None  # The probe never draws.

  def close(self) -> None:
    self._pool.close()


def _import_envpool() -> Any:
  if 'jax' in sys.modules:
    return import_extra('envpool', 'envpool')
  # A worker. EnvPool would import JAX if it could, for an interface we do not use.
  sys.modules['jax'] = None  # type: ignore[assignment]
  try:
    return import_extra('envpool', 'envpool')
  finally:
    del sys.modules['jax']


def _row(batch: Any, row: int) -> Any:
  if isinstance(batch, dict):
    return {key: _row(child, row) for key, child in batch.items()}
  if isinstance(batch, tuple):
    return tuple(_row(child, row) for child in batch)
  return batch[row]
