"""Finds and reads gin files: the user's, and the shipped recipes."""

import os
import pathlib

from acmelike.errors import UsageError, suggest
from acmelike.utils.text import encoding_of

EXAMPLE = 'gin/cpo.gin'  # For messages and help.
_MAX_BYTES = 2**20
_PACKAGE = pathlib.Path(__file__).resolve().parent.parent
# A wheel carries a copy of the checkout's folder.
_IN_WHEEL = _PACKAGE / 'recipes'
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / 'gin'


def shipped() -> dict[str, pathlib.Path]:
  """The shipped files, by names such as 'gin/with/video.gin'."""
  paths = sorted(FOLDER.rglob('*.gin'), key=lambda path: (len(path.parts), path))
  return {f'gin/{path.relative_to(FOLDER).as_posix()}': path for path in paths}


def none_named(flag: str = '--gin_files=') -> UsageError:
  return UsageError(f'Name a recipe, such as {flag}{EXAMPLE}; see `acmelike list`.')


def is_shipped(path: pathlib.Path) -> bool:
  return path.resolve().is_relative_to(FOLDER)


def find(
  name: str | os.PathLike[str], beside: pathlib.Path | None = None
) -> pathlib.Path:
  """Looks beside the including file, in the working directory, then among recipes."""
  path = pathlib.Path(os.path.expanduser(name))
  places = [beside.parent / path, path] if beside else [path]
  recipes = shipped()
  names = (path.as_posix(), f'gin/{path.as_posix()}', f'gin/{path.as_posix()}.gin')
  among_recipes = [recipes[name] for name in names if name in recipes]
  if beside and is_shipped(beside):
    places = among_recipes + places  # Never the user's own gin/ folder by accident.
  for place in places + among_recipes:
    if os.path.isfile(place):
      return place
  if os.path.isdir(path):
    raise UsageError(f'{str(path)!r} is a folder, not a gin file.')
  neighbours = [str(p) for place in places for p in place.parent.glob('*.gin')]
  hint = suggest(str(path), [*neighbours, *recipes]) or ' See `acmelike list`.'
  raise UsageError(f'There is no gin file {str(path)!r}.{hint}')


def read(path: pathlib.Path) -> str:
  """The text, whichever byte-order mark and line ends it was saved with."""
  try:
    with open(path, 'rb') as file:
      data = file.read(_MAX_BYTES + 1)
  except OSError as error:
    raise UsageError(f'Cannot read {path}: {error.strerror}.') from None
  if len(data) > _MAX_BYTES:
    raise UsageError(f'{path} is over 1 MiB, the limit for a gin file.')
  mark = '\x1a'  # An old end-of-file mark.
  text = data.decode(encoding_of(data.rstrip(mark.encode())), 'replace').rstrip(mark)
  if '\0' in text:
    raise UsageError(f'{path} is not a text file.')
  text = text.replace('\N{NO-BREAK SPACE}', ' ')  # As text from a web page has.
  return text.replace('\r\n', '\n').replace('\r', '\n')
