"""Runs Gymnasium or Gym environments for a parent that has another Python.

It is run as a script, by Python 3.8 or later, and imports nothing of acmelike.
"""

from __future__ import annotations

import importlib
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import IO, Any

import numpy as np


def send(file: IO[bytes], message: Any) -> None:
  pickle.dump(_packed(message), file, protocol=4)
  file.flush()


def receive(file: IO[bytes]) -> Any:
  return _unpacked(pickle.load(file))


def _packed(value: Any) -> Any:
  """In built-in types, since NumPy's own pickles differ between its versions.

  What the other side could not load becomes None.
  """
  if value is None or type(value) in (bool, int, float, str):
    return value
  if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in 'biuf':
    return slice(value.dtype.str, value.shape, value.tobytes())  # No data is a slice.
  if isinstance(value, Mapping):
    return {key: _packed(x) for key, x in value.items() if type(key) in (str, int)}
  if isinstance(value, (tuple, list)):
    return (list if isinstance(value, list) else tuple)(map(_packed, value))
  return None


def _unpacked(value: Any) -> Any:
  if isinstance(value, slice):
    return np.frombuffer(value.step, value.start).reshape(value.stop).copy()[()]
  if isinstance(value, dict):
    return {key: _unpacked(x) for key, x in value.items()}
  if isinstance(value, (tuple, list)):
    return type(value)(map(_unpacked, value))
  return value


def describe(space: Any) -> tuple[str, dict[str, Any]]:
  """The name of its class among Gymnasium's, and the arguments that make it."""
  kinds = {kind.__name__ for kind in type(space).__mro__}
  if 'Box' in kinds:
    return 'Box', {'low': space.low, 'high': space.high, 'dtype': str(space.dtype)}
  if 'Discrete' in kinds:
    return 'Discrete', {'n': space.n, 'start': getattr(space, 'start', 0)}
  if 'MultiDiscrete' in kinds:
    return 'MultiDiscrete', {'nvec': space.nvec, 'start': getattr(space, 'start', None)}
  if 'MultiBinary' in kinds:
    return 'MultiBinary', {'n': space.n}
  if 'Dict' in kinds:
    return 'Dict', {key: describe(x) for key, x in space.spaces.items()}
  if 'Tuple' in kinds:
    return 'Tuple', {str(i): describe(x) for i, x in enumerate(space.spaces)}
  raise TypeError(f'The space {space} cannot pass between two Pythons.')


class Environments:
  """The commands. Each takes the number that the parent gave an environment."""

  def __init__(self) -> None:
    self._made: dict[int, Any] = {}
    self._old_api: set[int] = set()

  def make(self, number: int, module: str, name: str, kwargs: dict[str, Any]) -> Any:
    if module:
      importlib.import_module(module)
    # Whichever the module has registered it with.
    names = [x for x in ('safety_gymnasium', 'gymnasium', 'gym') if x in sys.modules]
    library = importlib.import_module(names[0] if names else 'gymnasium')
    version = tuple(int(x) for x in library.__version__.split('.')[:2])
    if library.__name__ == 'gym' and version < (0, 26):
      self._old_api.add(number)
      kwargs.pop('render_mode', None)
    made = self._made[number] = library.make(name, **kwargs)
    return describe(made.observation_space), describe(made.action_space)

  def reset(self, number: int, seed: int | None) -> Any:
    made = self._made[number]
    if number not in self._old_api:
      return made.reset(seed=seed)
    if seed is not None:
      made.seed(seed)
    return made.reset(), {}

  def step(self, number: int, action: Any) -> Any:
    result = self._made[number].step(action)
    if number not in self._old_api:
      return result
    observation, reward, done, info = result
    truncated = bool(info.get('TimeLimit.truncated'))
    return observation, reward, bool(done) and not truncated, truncated, info

  def render(self, number: int) -> Any:
    made = self._made[number]
    return made.render(mode='rgb_array') if number in self._old_api else made.render()

  def close(self, number: int) -> None:
    self._made.pop(number).close()


def main() -> None:
  # This is set where the working directory may hold a run from elsewhere.
  here = [] if os.environ.get('PYTHONSAFEPATH') else [os.getcwd()]
  own = os.path.dirname(os.path.realpath(__file__))
  sys.path[:] = here + [x for x in sys.path if os.path.realpath(x) != own]
  for number in signal.SIGINT, signal.SIGTERM:  # The parent saves before it stops.
    signal.signal(number, lambda *_: None)
  replies = os.fdopen(os.dup(1), 'wb')
  os.dup2(2, 1)  # For what the simulator prints.
  environments = Environments()
  while True:
    try:
      command, *arguments = receive(sys.stdin.buffer)
    except EOFError:
      return
    try:
      reply = True, getattr(environments, command)(*arguments)
    except Exception:
      reply = False, traceback.format_exc(-4)
    send(replies, reply)


if __name__ == '__main__':
  main()
