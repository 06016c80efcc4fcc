"""From the ENV macro to an environment."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import dm_env
import gin

from acmelike.core import Environment, HostEnvironment
from acmelike.core.traits import EnvironmentTraits
from acmelike.environments import bandits, classic, point, point_goal
from acmelike.environments.checks import check_keywords, check_shapes, missing_methods
from acmelike.environments.gymnax_adapter import make_gymnax_environment
from acmelike.environments.named_levels import NAMED_LEVELS
from acmelike.environments.nested_actions import with_vector_actions
from acmelike.environments.options import Options
from acmelike.environments.physics import brax_tasks, mjx_task, playground_tasks
from acmelike.environments.wrappers import ActionRepeat, TimeLimit, WithCost, WithLogged
from acmelike.environments.xland.environment import XLand
from acmelike.errors import UsageError, suggest

del mjx_task  # Imported so that gin knows its name.

BUILT_IN: dict[str, type] = {
  task.__name__: task
  for task in (
    point.PointCircle,
    point.PointGather,
    point_goal.PointGoal,
    classic.CartPole,
    classic.CartPoleNoVelocity,
    classic.Pendulum,
    classic.Acrobot,
    bandits.Bandits,
  )
}

_FAMILIES = (
  *('GridWorld', 'RandomGrids', 'GridMixture'),
  *('DelayedChains', 'Platforms', 'LevelMixture'),
)
_HOST_PREFIXES = (
  'gymnasium:',
  'envpool:',
  'dm_control:',
  'velocity:',
  'd4rl:',
  'safety:',
  'bsuite:',
)
_PREFIXES = (
  'grid:',
  'chain:',
  'platform:',
  'mix:',
  'gymnax:',
  'xland:',
  'brax:',
  'playground:',
  *_HOST_PREFIXES,
)


@gin.configurable
def make_environment(
  name: str | Environment | HostEnvironment | Callable[..., Any],
  kwargs: Mapping[str, Any] | None = None,
  time_limit: int | None = None,
  action_repeat: int = 1,
  cost_fn: Callable[..., Any] | None = None,
  num_workers: int | None = None,
  timeout_seconds: float | None = None,
  log_info: Sequence[str] = (),
  python: str | None = None,
  max_restarts: int = 0,
) -> Environment | HostEnvironment:
  """Builds, checks and wraps an environment.

  Args:
    name: a built-in task's name; a prefixed one such as 'gymnasium:Hopper-v5'; an
      `Environment` or its class; a `HostEnvironment`; or any other callable, which
      is taken to make a host simulator.
    kwargs: for the environment's constructor.
    time_limit: truncates episodes after this many simulator steps, in place of the
      environment's own time limit.
    action_repeat: simulator steps for each action. Rewards and costs are summed. At
      1, a task that has a repeat of its own keeps it.
    cost_fn: `(observation, action, next_observation, info) -> cost`, called with
      the raw values of each simulator step, in place of the environment's own cost.
    num_workers: processes (threads, for EnvPool) that step host simulators. 0 steps
      them in process; None chooses by the simulator's speed and the cores available.
    timeout_seconds: for one host simulator's step or reset; 60 by default.
    log_info: numbers in each step's info, whose sums over an episode are reported.
    python: another interpreter, in which a 'gymnasium:' simulator then runs.
    max_restarts: the failures of host simulators that a whole run outlasts. Each
      drops the episode under way.
  """
  options = Options(
    kwargs,
    time_limit,
    action_repeat,
    cost_fn,
    num_workers,
    timeout_seconds,
    log_info,
    python,
    max_restarts,
  )
  if python and not str(name).startswith(('gymnasium:', 'safety:')):
    raise UsageError("make_environment.python is only for a 'gymnasium:' simulator.")
  if _runs_on_host(name):
    from acmelike.environments.host.environment import make_host_environment

    return make_host_environment(cast(Any, name), **options._asdict())

  options = options.checked()
  time_limit, action_repeat = options.time_limit, options.action_repeat
  environment = _build(name, kwargs or {}, time_limit)
  check_shapes(environment)
  if cost_fn is not None:
    _check_cost_fn(cost_fn)
    environment = WithCost(environment, cost_fn)
    check_shapes(environment)
  environment = with_vector_actions(environment)
  traits = EnvironmentTraits.of(environment)
  if log_info:
    names = sorted({*options.log_info, *traits.logged_names})
    environment = WithLogged(environment, tuple(names))
    check_shapes(environment)
  if time_limit := time_limit or traits.default_time_limit:
    environment = TimeLimit(environment, time_limit)
  if action_repeat == 1:
    action_repeat = traits.default_action_repeat
  if action_repeat > 1:
    environment = ActionRepeat(environment, action_repeat)
  return environment


def gymnasium_spec(
  name: Any = None,
  kwargs: Mapping[str, Any] | None = None,
  time_limit: int | None = None,
  action_repeat: int = 1,
  python: str | None = None,
  **_: Any,
) -> str | None:
  """What `make_environment` builds, as the JSON of a Gymnasium `EnvSpec`, or None."""
  if not (isinstance(name, str) and _runs_on_host(name)) or action_repeat > 1 or python:
    return None
  from acmelike.environments.host import names

  return names.gymnasium_spec(name, Options(kwargs, time_limit))


def _runs_on_host(name: Any) -> bool:
  if isinstance(name, str):
    return name.startswith(_HOST_PREFIXES)
  if inspect.isclass(name):
    # A dm_env simulator with a `cost_spec` has the same methods as a pure one.
    return bool(missing_methods(name)) or issubclass(name, dm_env.Environment)
  is_factory = callable(name) and not isinstance(name, Environment)
  return is_factory or isinstance(name, HostEnvironment)


def _build(name: Any, kwargs: Mapping[str, Any], time_limit: int | None) -> Environment:
  if isinstance(name, str):
    if name.startswith('gymnax:'):
      return make_gymnax_environment(name.removeprefix('gymnax:'), kwargs, time_limit)
    if name.startswith('xland:'):
      return XLand(name.removeprefix('xland:'), kwargs)
    if name.startswith('brax:'):
      return brax_tasks.make_brax_task(name.removeprefix('brax:'), kwargs)
    if name.startswith('playground:'):
      name = name.removeprefix('playground:')
      return playground_tasks.make_playground_task(name, kwargs, time_limit)
    if name in NAMED_LEVELS:
      constructor, arguments = NAMED_LEVELS[name]
      check_keywords(name, kwargs, inspect.signature(constructor).parameters)
      return constructor(**{**arguments, **kwargs})
    if name not in BUILT_IN:
      raise UsageError(f'Unknown environment {name!r}.{_hint(name)}')
    name = BUILT_IN[name]
  if inspect.isclass(name):
    parameters = inspect.signature(name).parameters
    if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
      check_keywords(name.__name__, kwargs, parameters)
    return cast(Environment, name(**kwargs))
  if isinstance(name, dm_env.Environment) or hasattr(name, 'action_space'):
    raise UsageError(
      f'ENV is one running {type(name).__name__}, but a run needs many. Give what '
      'makes it instead: in gin, write @my_factory without parentheses.'
    )
  if not hasattr(name, 'step'):
    raise UsageError(f'ENV must be a name, an environment or a factory, not {name!r}.')
  if kwargs:
    raise UsageError(
      f'make_environment.kwargs cannot apply to a {type(name).__name__} that is '
      f'already built. Give its class: in gin, @{type(name).__name__}.'
    )
  return name


def _hint(name: str) -> str:
  prefix, colon, _ = name.partition(':')
  if known := [each for each in NAMED_LEVELS if each.startswith(f'{prefix}:')]:
    return f' There are {", ".join(known)}.'
  if name == 'MJXTask':
    return ' Write ENV = @MJXTask(), without quotes.'
  if name in _FAMILIES:
    return f' For a family of your own, write ENV = @{name}(), without quotes.'
  if colon:
    # 'gym:' is nearer in spelling to 'gymnax:', but means Gymnasium.
    near = suggest('gymnasium' if prefix == 'gym' else prefix, _PREFIXES)
    return near or f' The prefixes are {", ".join(map(repr, _PREFIXES))}.'
  if versioned := re.fullmatch(r'(.+)-v\d+', name):
    built_in = f' or the built-in {versioned[1]!r}' if versioned[1] in BUILT_IN else ''
    return f" Did you mean 'gymnasium:{name}'{built_in}?"
  return suggest(name, BUILT_IN) or (
    f' Built in: {", ".join(BUILT_IN)}. Others take a prefix, as in '
    "'gymnasium:Hopper-v5'."
  )


def _check_cost_fn(cost_fn: Callable[..., Any]) -> None:
  try:
    inspect.signature(cost_fn).bind_partial(None, None, None, None)
  except TypeError:
    raise UsageError(
      'cost_fn must take (observation, action, next_observation, info), but takes '
      f'{inspect.signature(cost_fn)}.'
    ) from None
