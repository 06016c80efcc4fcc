"""Error messages for what can go wrong in a simulator."""

import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gin

from acmelike.errors import SimulatorError, UsageError, suggest

_FRAMES_SHOWN = 4
_PLUMBING = tuple(os.path.dirname(file) + os.sep for file in (__file__, gin.__file__))


class BadOutput(Exception):
  """A simulator returned something unusable. The message follows its name."""


class LostProcess(BadOutput):
  """The process has ended that held this simulator, and others with it."""


class Fault(NamedTuple):
  """A failure for which some parallel environments can be restarted."""

  envs: Sequence[int]
  error: SimulatorError
  loses_step: bool = True  # Not in building or resetting: a step before is sound.


def simulator_error(name: str, what: str) -> SimulatorError:
  return SimulatorError(f'The environment {name!r} {what}')


def from_exception(name: str, error: BaseException) -> SimulatorError:
  if isinstance(error, BadOutput):
    return simulator_error(name, str(error))
  found = simulator_error(name, f'raised an error:\n{describe(error)}')
  found.__cause__ = error
  return found


def hang_error(name: str, seconds: float, where: str = '') -> SimulatorError:
  return simulator_error(
    name,
    f'hung: it gave no answer within {seconds:g} seconds. If it is only slow, '
    f'raise make_environment.timeout_seconds.\n{where}'.rstrip(),
  )


def last_frames(error: BaseException) -> str:
  """The end of an error's traceback, without the frames that only pass calls on."""
  frames = traceback.extract_tb(error.__traceback__)
  own = [frame for frame in frames if not frame.filename.startswith(_PLUMBING)]
  return ''.join(traceback.format_list(own[-_FRAMES_SHOWN:]))


def describe(error: BaseException) -> str:
  """An error in its own words, after the last lines of its traceback."""
  return f'{last_frames(error)}{type(error).__name__}: {error}'


def construct(
  build: Callable[[], Any], kwargs: Mapping[str, Any], known: Iterable[str]
) -> Any:
  """Calls `build`, and blames the user's `kwargs` or packages where that is fair."""
  try:
    return build()
  except UsageError:
    raise
  except Exception as outer:
    error: BaseException = outer
    # Gymnasium raises a constructor's TypeError anew, and garbles it if gin saw it.
    while isinstance(error, TypeError) and isinstance(error.__context__, TypeError):
      error = error.__context__
    unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    if unknown and unknown[1] in kwargs:
      raise UsageError(
        f'its constructor has no argument {unknown[1]!r}.{suggest(unknown[1], known)}'
      ) from None
    if kwargs or isinstance(error, TypeError | ImportError):
      given = f' with kwargs {dict(kwargs)}' if kwargs else ''
      raise UsageError(f'it cannot be built{given}:\n{describe(error)}') from None
    raise


def parameter_names(function: Callable[..., Any]) -> list[str]:
  """The names in a signature, or none where it cannot be read."""
  try:
    return list(inspect.signature(function).parameters)
  except (TypeError, ValueError):
    return []
