"""The environment that a file names. No name from a file may cause an import."""

import json
import pathlib
import re
from collections.abc import Mapping
from typing import Any

# A built-in task or a registered id, but never `module:Id`, which Gymnasium imports.
_PLAIN = re.compile(
  r'[A-Za-z]+|(gymnasium|gymnax|(velocity:)?envpool|dm_control|velocity|d4rl|grid|chain'
  r'|xland|safety|brax|playground|bsuite|platform|mix):[\w-]+(/[\w-]+)?',
  flags=re.ASCII,
)
_D4RL_TASKS = {
  r'ant-?maze-u-?maze': 'antmaze-umaze',
  r'ant-?maze-(medium|big-maze)': 'antmaze-medium',
  r'ant-?maze-(large|hardest-maze)': 'antmaze-large',
  r'half-?cheetah': 'halfcheetah',
  r'walker': 'walker2d',
  r'ant(?!-maze)': 'ant',
  **{x: x for x in ('hopper', 'walker2d', 'door', 'pen', 'hammer', 'relocate')},
}
# What follows the task in D4RL's names, so that door_sensor.h5 names no task.
_D4RL_DATA = (
  r'(-(v\d|random|medium|expert|mixed|full-replay|human|cloned|demos|binary|diverse|'
  r'play|noisy)|$)'
)
# DSRL's other files, such as SafetyCarCircle-v0, are of Bullet-Safety-Gym or MetaDrive.
_DSRL = re.compile(
  r'(Safety(?:Point|Car)(?:Goal|Button|Push|Circle)[12])Gymnasium(-v0)\b|'
  r'(Safety(?:Ant|HalfCheetah|Hopper|Swimmer|Walker2d)Velocity)Gymnasium(-v1)\b'
)


def from_d4rl_name(file_name: str) -> str | None:
  """'d4rl:hopper' for hopper_medium-v2.hdf5."""
  stem = pathlib.PurePath(file_name).name.split('.')[0].lower().replace('_', '-')
  for pattern, task in _D4RL_TASKS.items():
    if re.match(pattern + _D4RL_DATA, stem):
      return f'd4rl:{task}'
  return None


def from_dsrl_name(file_name: str) -> str | None:
  """'safety:SafetyCarGoal1-v0' for SafetyCarGoal1Gymnasium-v0-120-1671.hdf5."""
  found = _DSRL.match(pathlib.PurePath(file_name).name)
  return f'safety:{"".join(found.groups(""))}' if found else None


def action_repeat(metadata: Mapping[str, Any]) -> int:
  """The simulator steps in each recorded one, if acmelike did the recording."""
  settings = str(metadata.get('acmelike_environment_settings'))
  found = re.search(r'make_environment\.action_repeat = (\d{1,9})', settings)
  return int(found[1]) if found else 1


def from_minari(metadata: Mapping[str, Any]) -> tuple[str | None, list[str]]:
  """The value of ENV, and what the user should know about it."""
  name = metadata.get('acmelike_environment')
  used = {'settings': metadata.get('acmelike_environment_settings')}
  if name is None and metadata.get('env_spec'):
    spec = metadata['env_spec']
    spec = json.loads(spec) if isinstance(spec, str) else spec
    name = f'gymnasium:{spec.get("id")}'
    options = dict(spec.get('kwargs') or {})
    options.pop('render_mode', None)
    wrappers = [str(w.get('name')) for w in spec.get('additional_wrappers') or ()]
    used = {'options': options, 'wrappers': wrappers}
  notes = [
    f'The data was recorded with the {kind} {str(values)[:200]}, but the environment '
    'that it names is made with its defaults.'
    for kind, values in used.items()
    if values
  ]
  if name is None or (isinstance(name, str) and _PLAIN.fullmatch(name)):
    return name, notes
  return None, [
    f'The file names the environment {str(name)[:100]!r}, which is not a plain id '
    'and is not used. To use it, bind ENV.'
  ]
