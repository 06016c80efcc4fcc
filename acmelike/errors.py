"""Errors that the command line shows in a few lines, without a traceback."""

import difflib
import importlib
import re
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

__all__ = [
  'AcmelikeError',
  'DivergenceError',
  'Interrupted',
  'RemoteError',
  'SimulatorError',
  'UsageError',
]


class AcmelikeError(Exception):
  """The base of every error that acmelike raises on purpose."""


class UsageError(AcmelikeError, ValueError):
  """The user's mistake: a bad setting, file or combination of components."""


class DivergenceError(AcmelikeError, FloatingPointError):
  """Training produced NaN or infinity."""


class SimulatorError(AcmelikeError, RuntimeError):
  """A host environment raised, hung, died or returned something unusable."""


class RemoteError(AcmelikeError, RuntimeError):
  """A replay server, a worker or another host died, or did not answer in time."""


class Interrupted(AcmelikeError):
  """Ctrl-C or SIGTERM stopped the work before its end."""


def in_words(error: AcmelikeError) -> str:
  # Gin adds a line for each call that an error passes; only the scope helps.
  message, *calls = str(error).split('\n  In call to configurable ')
  if scope := calls and re.search(r"in scope '(.+)'$", calls[0]):
    message += f' (In the scope {scope[1]!r}.)'
  notes = [x for x in getattr(error, '__notes__', ()) if 'JAX_TRACEBACK' not in x]
  return '\n'.join([message, *notes])


def show_warning(message: Any, *_: Any, **__: Any) -> None:
  """For `warnings.showwarning`: one line, above the progress bar."""
  from tqdm import tqdm

  text = re.sub(r'\x1b\[[\d;]*m', '', str(message))  # Gymnasium colours its own.
  tqdm.write(f'Warning: {text}', file=sys.stderr)


def suggest(word: str, known: Iterable[str]) -> str:
  """Returns " Did you mean 'x'?" for the nearest known word, or ''."""
  by_lower_case = {name.lower(): name for name in sorted(known) if name != word}
  matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
  return f' Did you mean {by_lower_case[matches[0]]!r}?' if matches else ''


def listing(heading: str, items: Sequence[str], most: int = 6) -> str:
  """The heading, and below it the first items, one to a line."""
  more = [f'and {len(items) - most} more'] if len(items) > most else []
  return '\n  '.join([heading, *items[:most], *more])


def import_extra(module: str, extra: str) -> ModuleType:
  """Imports an optional dependency, or names the extra that brings it."""
  try:
    return importlib.import_module(module)
  except ImportError as error:
    raise UsageError(
      f'This needs {module}, which cannot be imported ({error}). Install the '
      f"{extra!r} extra: in acmelike's folder, run pip install '.[{extra}]'."
    ) from None
