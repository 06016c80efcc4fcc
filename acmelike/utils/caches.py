"""What is slow to make, kept in the user's cache folder."""

import contextlib
import os
import pathlib
import uuid
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
  import numpy as np

_FORMAT_VERSION = 1

Arrays = dict[str, 'np.ndarray']


def folder() -> pathlib.Path:
  cache = os.environ.get('XDG_CACHE_HOME') or pathlib.Path.home() / '.cache'
  return pathlib.Path(cache, 'acmelike')


def cached(name: str, make: Callable[[], Arrays]) -> Arrays:
  """`make()`. A file that is missing, damaged or of another version is made again."""
  import numpy as np  # Late, for the sake of `acmelike --help`.

  path = folder() / f'{name}.npz'
  with contextlib.suppress(Exception), np.load(path, allow_pickle=False) as archive:
    arrays = dict(archive)
    if arrays.pop('format_version') == _FORMAT_VERSION:
      return arrays
  arrays = make()
  content: dict[str, Any] = {'format_version': _FORMAT_VERSION, **arrays}
  partial = path.with_name(f'.{uuid.uuid4().hex}.npz')  # Other runs may write it too.
  try:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(partial, **content)
    partial.replace(path)
  except OSError as error:
    warnings.warn(f'{path} could not be kept: {error.strerror}.', stacklevel=1)
    with contextlib.suppress(OSError):
      partial.unlink()
  return arrays
