"""Reads an MJCF file into a model that MJX simulates as MuJoCo would."""

import inspect
import pathlib
import re
from collections.abc import Callable
from typing import Any

from acmelike.errors import UsageError, import_extra

_ON_THE_HOST = (
  'Change the model, or run it in MuJoCo itself, as a Gymnasium `MujocoEnv`.'
)


def find_file(path: str, beside: Callable[..., Any]) -> pathlib.Path:
  """A relative path starts at the working directory, or at that function's module.

  The second lets a run be evaluated and resumed from anywhere.
  """
  module, given = inspect.getmodule(beside), pathlib.Path(path).expanduser()
  places = [given.resolve()]
  if module and (file := vars(module).get('__file__')):
    places.append((pathlib.Path(file).parent / given).resolve())
  places = list(dict.fromkeys(places))
  found = [place for place in places if place.is_file()]
  if not found:
    raise UsageError(f'MJXTask.path: there is no file {" or ".join(map(str, places))}.')
  if len(found) > 1 and found[0].read_bytes() != found[1].read_bytes():
    raise UsageError(
      f'MJXTask.path may mean {found[0]} or {found[1]}, which differ. Give it in full.'
    )
  return found[0]


def load(path: pathlib.Path) -> tuple[Any, Any]:
  """The `mujoco.MjModel` and the `mjx.Model`."""
  mjx, mujoco = import_extra('mujoco.mjx', 'mjx'), import_extra('mujoco', 'mjx')
  try:
    model = mujoco.MjModel.from_xml_path(str(path))
  except ValueError as error:
    raise UsageError(f'MuJoCo cannot read {path}: {str(error).strip()}') from None
  if not model.nu:
    raise UsageError(f'{path} has no <actuator>, so an agent has nothing to do.')
  # MJX accepts these, and then simulates without them.
  ignored = {
    'plugins': model.nplugin,
    'delays, or histories of controls and sensors': model.nhistory,
    'the noslip solver': model.opt.noslip_iterations,
  }
  for feature in (name for name, is_used in ignored.items() if is_used):
    raise UsageError(f'{path} uses {feature}, which MJX lacks. {_ON_THE_HOST}')
  try:
    on_device = mjx.put_model(model, impl='jax')
    mjx.make_data(on_device)  # It refuses more.
  except NotImplementedError as error:
    feature = re.sub(r'<(\w+\.\w+): \d+>', r'\1', str(error)).rstrip('.')
    raise UsageError(f'{path} uses what MJX lacks: {feature}. {_ON_THE_HOST}') from None
  return model, on_device


def read_data(data: Any) -> dict[str, Any]:
  """An `mjx.Data`, and the fields of it that costs and video most often need."""
  return {
    'data': data,
    'qpos': data.qpos,
    'qvel': data.qvel,
    'mocap_pos': data.mocap_pos,
    'mocap_quat': data.mocap_quat,
  }
