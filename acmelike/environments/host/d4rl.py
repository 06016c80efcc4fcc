"""D4RL's tasks, on today's simulators."""

import contextlib
import io
import re
from typing import Any

from acmelike.environments.host.from_gymnasium import RegisteredMaker
from acmelike.errors import UsageError, import_extra, suggest

# Not v5, which has another foot for Walker2d, and pays less for the step that falls.
_GYMNASIUM_IDS = {
  'halfcheetah': 'HalfCheetah-v4',
  'hopper': 'Hopper-v4',
  'walker2d': 'Walker2d-v4',
}
# Those that Gymnasium does not have as D4RL did: the class, and the time limit.
_OWN = {
  'ant': ('d4rl_ants:Ant', 1000),
  'antmaze-umaze': ('d4rl_ants:UMaze', 700),
  'antmaze-medium': ('d4rl_ants:MediumMaze', 1000),
  'antmaze-large': ('d4rl_ants:LargeMaze', 1000),
  'door': ('d4rl_hands:Door', 200),
  'hammer': ('d4rl_hands:Hammer', 200),
  'pen': ('d4rl_hands:Pen', 100),
  'relocate': ('d4rl_hands:Relocate', 200),
}
TASKS = (*_GYMNASIUM_IDS, *_OWN)

_DATASET = r'(-(random|medium|expert|full|replay|human|cloned|play|diverse))*(-v\d)?'


def make_maker(name: str, kwargs: dict[str, Any], limit: int | None) -> RegisteredMaker:
  """`name` is a task, such as 'hopper', or a dataset, such as 'hopper-medium-v2'."""
  found = re.fullmatch(f'({"|".join(TASKS)}){_DATASET}', name.replace('_', '-'))
  if not found:
    raise UsageError(
      f'There is no D4RL task {name!r} here.{suggest(name, TASKS)} The tasks are '
      f'{", ".join(TASKS)}.'
    )
  task = found[1]
  if task in _GYMNASIUM_IDS:
    import_extra('mujoco', 'mujoco')
    return RegisteredMaker(_GYMNASIUM_IDS[task], kwargs, limit)
  entry_point, max_steps = _OWN[task]
  extra = 'robotics' if entry_point.startswith('d4rl_hands') else 'mujoco'
  import_extra('mujoco', extra)
  gymnasium = import_extra('gymnasium', extra)
  if extra == 'robotics':
    # Its notice is about rewards that these tasks do not use.
    with contextlib.redirect_stderr(io.StringIO()):
      import_extra('gymnasium_robotics', extra)
  identifier = f'acmelike/{task}-v0'
  if identifier not in gymnasium.registry:
    entry_point = f'{__package__}.{entry_point}'
    gymnasium.register(identifier, entry_point, max_episode_steps=max_steps)
  return RegisteredMaker(identifier, kwargs, limit)
