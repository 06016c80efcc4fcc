"""Gymnasium environments that run in another Python, as those with old pins must."""

import contextlib
import itertools
import os
import pickle
import shutil
import subprocess
import weakref
from collections.abc import Mapping
from typing import Any

from acmelike.environments.host import bridge_program, failures
from acmelike.environments.host.from_gymnasium import GymnasiumSimulator
from acmelike.errors import UsageError, import_extra
from acmelike.utils.side_environment import SideEnvironment

SAFETY_GYMNASIUM = SideEnvironment(
  title='Safety-Gymnasium',
  name='safety-gymnasium-1.0.0',
  variable='ACMELIKE_SAFETY_ENV',
  packages=('safety-gymnasium==1.0.0', 'numpy==1.23.5'),
  pythons=('3.10', '3.9', '3.8'),
  otherwise='`uv python install 3.10` gets one.',
)


class _Interpreter:
  """One process for all of this process's simulators. It ends with the last of them."""

  def __init__(self, python: str):
    self._python = python
    self._process: Any = subprocess.Popen(
      [python, bridge_program.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    self.numbers, self.users = itertools.count(), 0
    self.end = weakref.finalize(self, _end, self._process)

  def call(self, *message: Any) -> Any:
    if not self.end.alive:
      raise failures.LostProcess(f'has lost its process of {self._python}.')
    try:
      bridge_program.send(self._process.stdin, message)
      is_done, reply = bridge_program.receive(self._process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
      self.end()
      raise failures.LostProcess(
        f'ended its process of {self._python}, with status {self._process.returncode}. '
        'Its own message may be above.'
      ) from None
    except BaseException:  # The reply would be taken for that of the next call.
      self.end()
      raise
    if is_done:
      return reply
    if message[0] == 'make':
      raise UsageError(f'it cannot be built by {self._python}:\n{reply}')
    raise failures.BadOutput(f'raised an error:\n{reply}')


def _end(process: Any) -> None:
  with contextlib.suppress(OSError):
    process.stdin.close()
  with contextlib.suppress(subprocess.TimeoutExpired):
    process.wait(0.5)
  process.kill()
  process.wait()
  process.stdout.close()


_running: dict[str, _Interpreter] = {}


class _Remote:
  """Stands in for the environment."""

  def __init__(self, python: str, *description: Any):
    if python not in _running or not _running[python].end.alive:
      _running[python] = _Interpreter(python)
    self._interpreter = _running[python]
    self._number = next(self._interpreter.numbers)
    self._interpreter.users += 1
    try:
      spaces = self._interpreter.call('make', self._number, *description)
    except BaseException:
      self._leave()
      raise
    self.observation_space, self.action_space = (_space(*x) for x in spaces)

  def reset(self, seed: int | None = None) -> Any:
    return self._interpreter.call('reset', self._number, seed)

  def step(self, action: Any) -> Any:
    return self._interpreter.call('step', self._number, action)

  def render(self) -> Any:
    return self._interpreter.call('render', self._number)

  def close(self) -> None:
    try:
      self._interpreter.call('close', self._number)
    finally:
      self._leave()

  def _leave(self) -> None:
    self._interpreter.users -= 1
    if not self._interpreter.users:
      self._interpreter.end()


def _space(kind: str, arguments: dict[str, Any]) -> Any:
  from gymnasium import spaces

  if kind == 'Dict':
    return spaces.Dict([(key, _space(*x)) for key, x in arguments.items()])
  if kind == 'Tuple':
    return spaces.Tuple([_space(*x) for x in arguments.values()])
  return getattr(spaces, kind)(**arguments)


class InterpreterMaker:
  """Builds 'my_module:MyEnv-v0', or a plain id, with that Python's own libraries."""

  def __init__(
    self, python: str, name: str, kwargs: Mapping[str, Any], time_limit: int | None
  ):
    import_extra('gymnasium', 'gymnasium')
    if not (found := shutil.which(os.path.expanduser(python))):
      raise UsageError(f'make_environment.python = {python!r} is not a program.')
    self._python, self.time_limit = os.path.abspath(found), time_limit
    self._module, _, self._identifier = name.rpartition(':')
    self._kwargs = dict(kwargs) | (
      {'max_episode_steps': time_limit} if time_limit else {}
    )

  def __call__(self, seed: int, render: bool) -> GymnasiumSimulator:
    kwargs = self._kwargs | ({'render_mode': 'rgb_array'} if render else {})
    remote = _Remote(self._python, self._module, self._identifier, kwargs)
    return GymnasiumSimulator(remote, seed)


def safety_python() -> str:
  if not SAFETY_GYMNASIUM.is_installed():
    raise UsageError(
      f'Safety-Gymnasium is not installed in {SAFETY_GYMNASIUM.folder()}. Run '
      '`acmelike install-safety` once.'
    )
  return str(SAFETY_GYMNASIUM.python())
