"""Keeps gin's bindings as they were when an environment was made.

Factories, constructors and cost functions may be configurable, and run long after
gin's global state was cleared, or in a process that never had it.
"""

import copy
import functools
import inspect
import io
import pickle
from collections.abc import Callable
from typing import Any

import gin
from gin import config

from acmelike.errors import import_extra

# Globals that a configurable's wrapper uses. A worker has its own.
_GIN_GLOBALS = (
  '_OPERATIVE_CONFIG',
  '_OPERATIVE_CONFIG_LOCK',
  '_REGISTRY',
  '_RENAMED_SELECTORS',
  'REQUIRED',
)


class Bindings:
  """The present bindings and scope. `with bindings:` puts them back for a while."""

  def __init__(self) -> None:
    self._scope = gin.current_scope()
    self._config = {key: dict(values) for key, values in config._CONFIG.items()}
    self._operative = config._OPERATIVE_CONFIG

  def unrecorded(self) -> 'Bindings':
    """The same, but calls stay out of the operative configuration."""
    other = object.__new__(Bindings)
    vars(other).update(_scope=self._scope, _config=self._config, _operative={})
    return other

  def __enter__(self) -> None:
    self._outer = config._CONFIG, config._OPERATIVE_CONFIG
    config._CONFIG, config._OPERATIVE_CONFIG = self._config, self._operative
    config._SCOPE_MANAGER.enter_scope(self._scope)

  def __exit__(self, *_: Any) -> None:
    config._SCOPE_MANAGER.exit_scope()
    config._CONFIG, config._OPERATIVE_CONFIG = self._outer

  def __getstate__(self) -> dict[str, Any]:
    packed = {
      key: {name: _Packed(value) for name, value in values.items()}
      for key, values in self._config.items()
    }
    return {'_scope': self._scope, '_config': packed, '_operative': {}}


def bind_once(function: Callable[..., Any]) -> Callable[..., Any]:
  """Looks a function's bindings up now: gin's look-up is too slow for every step."""
  if not inspect.isfunction(function) or function.__code__.co_name != 'gin_wrapper':
    return function
  closure = inspect.getclosurevars(function).nonlocals
  values = copy.deepcopy(config._get_bindings(closure['selector']))
  return functools.partial(closure['fn'], **values)


def dumps(value: Any) -> bytes:
  """Pickles anything for a worker, configurables defined in `__main__` included."""
  cloudpickle: Any = import_extra('cloudpickle', 'gymnasium')
  names = {id(getattr(config, name)): name for name in _GIN_GLOBALS}

  class Pickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
      return names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
      if not isinstance(value, config.ConfigurableReference):
        return super().reducer_override(value)
      if value.configurable.selector == 'gin.constant':
        return copy.copy, (copy.deepcopy(value),)
      if value.evaluate:
        return _Call, (value.scoped_configurable_fn,)
      return copy.copy, (value.scoped_configurable_fn,)

  file = io.BytesIO()
  Pickler(file).dump(value)
  return file.getvalue()


def loads(data: bytes) -> Any:
  return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
  def persistent_load(self, name: str) -> Any:
    return getattr(config, name)


class _Call:
  """`@function()`. Gin evaluates bound values by deep-copying them."""

  def __init__(self, function: Callable[[], Any]):
    self._function = function

  def __deepcopy__(self, memo: Any) -> Any:
    return self._function()


class _Packed:
  """A bound value that is unpickled only when used: most would import JAX."""

  def __init__(self, value: Any):
    self._data = self._problem = None
    try:
      self._data = dumps(value)
    except Exception as error:
      self._problem = f'The gin value {value!r} cannot be sent to a worker: {error}'

  def __deepcopy__(self, memo: Any) -> Any:
    if self._data is None:
      raise pickle.PicklingError(self._problem)
    return copy.deepcopy(loads(self._data))
