"""Environments that a user's function or class builds."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

import dm_env

from acmelike.environments.host import failures, from_dm_env, from_gymnasium
from acmelike.environments.host.task import Simulator
from acmelike.errors import UsageError


@dataclasses.dataclass(frozen=True)
class FactoryMaker:
  """Calls a factory, with `seed` and `render_mode` if it has such parameters."""

  factory: Callable[..., Any]
  kwargs: Mapping[str, Any]
  time_limit: int | None

  def __call__(self, seed: int, render: bool) -> Simulator:
    names = failures.parameter_names(self.factory)
    kwargs = dict(self.kwargs)
    if 'seed' in names:
      kwargs.setdefault('seed', seed)
    if render and 'render_mode' in names:
      kwargs['render_mode'] = 'rgb_array'
    built = failures.construct(lambda: self.factory(**kwargs), self.kwargs, names)
    if isinstance(built, dm_env.Environment):
      return from_dm_env.adopt(built, None if 'seed' in names else seed)
    gymnasium = sys.modules.get('gymnasium')
    if gymnasium and isinstance(built, gymnasium.Env):
      return from_gymnasium.adopt(built, seed, render, self.time_limit)
    raise UsageError(
      'a factory must return one gymnasium.Env or dm_env.Environment, but this one '
      f'returned {built!r}.'
    )
