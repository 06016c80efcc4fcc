"""From an environment's name, or its factory, to a task."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from acmelike.environments.host import d4rl, velocity
from acmelike.environments.host.from_dm_env import SuiteMaker
from acmelike.environments.host.from_envpool import EnvPoolMaker
from acmelike.environments.host.from_factory import FactoryMaker
from acmelike.environments.host.from_gymnasium import RegisteredMaker
from acmelike.environments.host.task import CostFn, Maker
from acmelike.errors import UsageError, import_extra, suggest

_PREFIXES = ('gymnasium', 'velocity', 'dm_control', 'envpool', 'd4rl')


class Resolved(NamedTuple):
  """What a name stands for."""

  make: Maker
  time_limit: int | None
  cost_fn: CostFn | None = None


def resolve(
  name: str | Callable[..., Any], kwargs: Mapping[str, Any], time_limit: int | None
) -> Resolved:
  """Finds the simulator, and the time limit that applies if none is given."""
  if callable(name):
    return Resolved(FactoryMaker(name, dict(kwargs), time_limit), time_limit)
  prefix, _, rest = name.partition(':')
  if prefix == 'gymnasium':
    registered = RegisteredMaker(rest, kwargs)
    return Resolved(registered, time_limit or registered.time_limit)
  if prefix == 'd4rl':
    registered = d4rl.make_maker(rest, kwargs)
    return Resolved(registered, time_limit or registered.time_limit)
  if prefix == 'envpool':
    pooled = EnvPoolMaker(rest, kwargs, time_limit)
    return Resolved(pooled, pooled.time_limit)
  if prefix == 'dm_control':
    return Resolved(SuiteMaker(rest, kwargs, time_limit), time_limit)
  if prefix == 'velocity':
    robot = rest.removeprefix('envpool:')
    cost_fn = velocity.speed_limit(robot)
    if robot == rest:
      import_extra('mujoco', 'mujoco')
      rest, defaults = f'gymnasium:{robot}', velocity.GYMNASIUM_KWARGS
    else:
      defaults = velocity.ENVPOOL_KWARGS
    kwargs = {**defaults.get(robot, {}), **kwargs}
    return resolve(rest, kwargs, time_limit)._replace(cost_fn=cost_fn)
  raise UsageError(
    f'The name of a host environment starts with one of {", ".join(_PREFIXES)} and a '
    f"colon, as in 'gymnasium:Hopper-v5', but is {name!r}.{suggest(prefix, _PREFIXES)}"
  )


def gymnasium_spec(
  name: str, kwargs: Mapping[str, Any], time_limit: int | None
) -> str | None:
  """The JSON from which Gymnasium builds this simulator by itself, if it can."""
  if name.startswith('envpool:') and not kwargs:
    name = name.replace('envpool', 'gymnasium', 1)  # Its twin, where it has one.
  try:
    make, time_limit, _ = resolve(name, kwargs, time_limit)
  except UsageError:
    return None
  return make.to_json(time_limit) if isinstance(make, RegisteredMaker) else None
