"""Steps copies of a simulator one after another, into their rows of the buffers."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import dm_env
import numpy as np

from acmelike.environments.host import bindings, spaces
from acmelike.environments.host.buffers import Rows, observation_name
from acmelike.environments.host.failures import BadOutput
from acmelike.environments.host.task import Info, Layout, Simulator, Task

MID, LAST = int(dm_env.StepType.MID), int(dm_env.StepType.LAST)
_NUMBERS = (float, int, np.number, np.bool_)


class Copies:
  """Simulators with a time limit, action repeat, costs and resets within the step."""

  def __init__(self, task: Task, layout: Layout, rows: Rows):
    self._task, self._layout, self._rows = task, layout, rows
    self._cost_fn = task.cost_fn and bindings.bind_once(task.cost_fn)
    self._leaves = [
      (path, spec.shape, spec.dtype.kind != 'f')
      for path, spec in spaces.leaves(layout.spaces.observations)
    ]
    self._simulators: list[Simulator] = []
    self._elapsed = [0] * len(rows.reward)
    self._previous: list[Any] = [None] * len(rows.reward)

  def start(self, seeds: Sequence[int], render: bool) -> None:
    for i, seed in enumerate(seeds):
      self._simulators.append(self._task.make(seed, render and i == 0))
      self._rows.heartbeat[i] += 1

  def reset(self) -> None:
    for i in range(len(self._simulators)):
      self._reset(i)

  def step(self) -> None:
    rows, ended = self._rows, []
    rows.step_type.fill(MID)
    rows.discount.fill(1.0)
    for i, action in enumerate(rows.action.astype(self._layout.spaces.action_dtype)):
      if self._step(i, action):
        ended.append(i)
    for current, reached in zip(rows.current, rows.reached, strict=True):
      current[...] = reached
    for i in ended:
      rows.step_type[i] = LAST
      self._reset(i)

  def render(self) -> np.ndarray | None:
    return self._simulators[0].render()

  def close(self) -> None:
    while self._simulators:
      with contextlib.suppress(Exception):  # The others must still be closed.
        self._simulators.pop().close()

  def _reset(self, i: int) -> None:
    observation, info = self._simulators[i].reset()
    self._write(self._rows.current, i, observation, info)
    self._elapsed[i] = 0
    if self._cost_fn:
      self._previous[i] = snapshot(observation)
    self._rows.heartbeat[i] += 1

  def _step(self, i: int, action: Any) -> bool:
    """Takes one decision in copy `i`, and returns whether its episode ended."""
    task, rows, simulator = self._task, self._rows, self._simulators[i]
    total_reward = total_cost = 0.0
    for _ in range(task.action_repeat):
      # A copy, because some simulators scale their action in place.
      observation, reward, terminated, truncated, info = simulator.step(action.copy())
      total_reward += scalar(reward, 'reward')
      if self._cost_fn:
        cost = self._cost_fn(self._previous[i], action, observation, info)
        total_cost += scalar(cost, 'cost')
        self._previous[i] = snapshot(observation)
      elif self._layout.has_cost:
        total_cost += scalar(required(info, 'cost'), 'cost')
      self._elapsed[i] += 1
      last = bool(terminated or truncated or self._elapsed[i] == task.time_limit)
      if last:
        break
    self._write(rows.reached, i, observation, info)
    rows.reward[i], rows.cost[i] = total_reward, total_cost
    if terminated:
      rows.discount[i] = 0.0
    rows.heartbeat[i] += 1
    return last

  def _write(self, arrays: list[np.ndarray], i: int, raw: Any, info: Info) -> None:
    if self._layout.mask_in_info:
      raw = {'observation': raw, spaces.ACTION_MASK: mask_from(info)}
    for k, (path, shape, is_integer) in enumerate(self._leaves):
      value = np.asarray(leaf_at(raw, path) if path else raw)
      # NumPy would broadcast a wrong shape, and turn NaN into some integer.
      if value.shape != shape:
        raise BadOutput(
          f'returned an {observation_name(path)} of shape {value.shape}, but its '
          f'space has shape {shape}.'
        )
      if is_integer and value.dtype.kind == 'f' and not np.isfinite(value).all():
        raise BadOutput(f'returned NaN or infinity in its {observation_name(path)}.')
      arrays[k][i] = value


def scalar(value: Any, what: str) -> float:
  """A reward or cost as one number."""
  if isinstance(value, _NUMBERS):
    return float(value)
  array = np.asarray(value)
  if array.size != 1:
    raise BadOutput(
      f'returned a vector of {what}s, of shape {array.shape}, but a step has one '
      f'{what}. Combine them into one number.'
    )
  if array.dtype.kind not in 'biuf':
    raise BadOutput(f'returned the {what} {value!r}, which is not a number.')
  return float(array.item())


def required(info: Info, key: str) -> Any:
  """An entry that the first step had, so that every step must."""
  if key not in info:
    raise BadOutput(
      f'gave info[{key!r}] at first, but left it out later. Every step must have it.'
    )
  return info[key]


def mask_from(info: Info) -> Any:
  """The flat mask. Gymnasium writes a MultiDiscrete's as a tuple of masks."""
  mask = required(info, spaces.ACTION_MASK)
  return np.hstack(mask) if isinstance(mask, tuple) else mask


def leaf_at(observation: Any, path: spaces.Path) -> Any:
  """The part of a raw observation that `path` leads to."""
  try:
    for key in path:
      observation = observation[key]
  except (LookupError, TypeError):
    raise BadOutput(
      f'returned no {observation_name(path)}, though its space has one.'
    ) from None
  return observation


def snapshot(observation: Any) -> Any:
  """A copy, for a simulator may write its next observation over its last."""
  if isinstance(observation, np.ndarray):
    return observation.copy()
  return copy.deepcopy(observation)
