"""A worker's payload: an object, with the gin bindings and modules that it needs."""

import operator
import os
import pathlib
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import acmelike
from acmelike.config import bindings
from acmelike.errors import AcmelikeError, RemoteError, UsageError


class Payload(NamedTuple):
  version: str
  folders: list[str]  # The user's own, as they are named where the run began.
  modules: dict[str, bytes]  # From those, by relative path, for a host that lacks them.
  content: bytes


def pack(make: Callable[[], Any]) -> Payload:
  try:
    content = bindings.dumps((bindings.Bindings(), bindings.dumps(make)))
  except Exception as error:  # Pickling runs the user's own code.
    raise UsageError(
      f'A component cannot be sent to a worker: {error!s:.300}'
    ) from None
  installed = sys.prefix, sys.base_prefix, str(pathlib.Path(acmelike.__file__).parent)
  folders, modules = set(), {}
  for name, module in list(sys.modules.items()):
    file = getattr(module, '__dict__', {}).get('__file__')
    if not isinstance(file, str) or name == '__main__' or not file.endswith('.py'):
      continue
    path = pathlib.Path(os.path.abspath(file))
    depth = name.count('.') + (path.name == '__init__.py')
    is_own = not str(path).startswith(installed) and 'site-packages' not in path.parts
    if is_own and path.is_file() and depth < len(path.parents):
      folders.add(str(path.parents[depth]))
      modules[path.relative_to(path.parents[depth]).as_posix()] = path.read_bytes()
  return Payload(acmelike.__version__, sorted(folders), modules, content)


class Holder:
  """A Ray actor. It returns errors and warnings, which Ray would wrap or lose."""

  def __init__(self, payload: Payload):
    self._payload = payload
    self._held: Any = None

  def call(self, method: str, *arguments: Any) -> tuple[Any, Any, list[str]]:
    value, failure = None, None
    with warnings.catch_warnings(record=True) as caught:
      try:
        if self._held is None:
          self._unpack()
        with self._bindings:
          value = operator.methodcaller(method, *arguments)(self._held)
      except AcmelikeError as error:
        failure = error
      except Exception:
        failure = RemoteError(traceback.format_exc(limit=-3).strip())
    return value, failure, [str(warning.message) for warning in caught]

  def _unpack(self) -> None:
    payload = self._payload
    if payload.version != acmelike.__version__:
      raise UsageError(
        f'It has acmelike {acmelike.__version__}, and this host has {payload.version}.'
      )
    copies = self._copies(payload)
    sys.path[:0] = [*filter(os.path.isdir, payload.folders), *copies]
    self._bindings, content = bindings.loads(payload.content)
    with self._bindings:
      self._held = bindings.loads(content)()

  def _copies(self, payload: Payload) -> list[str]:
    """A folder with the user's modules, if this host does not have them all."""
    if all(
      any(os.path.exists(os.path.join(folder, name)) for folder in payload.folders)
      for name in payload.modules
    ):
      return []
    self._folder = tempfile.TemporaryDirectory(prefix='acmelike-modules-')
    for name, source in payload.modules.items():
      path = pathlib.Path(self._folder.name, name)
      path.parent.mkdir(parents=True, exist_ok=True)
      path.write_bytes(source)
    return [self._folder.name]
