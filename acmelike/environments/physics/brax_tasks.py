"""'brax:…': the tasks that are registered with Brax."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from acmelike.environments.checks import check_keywords
from acmelike.environments.physics.adapter import PhysicsTask
from acmelike.errors import UsageError, import_extra, suggest

_EPISODE_LENGTH = 1000  # What Brax gives every task.


def make_brax_task(name: str, kwargs: Mapping[str, Any]) -> PhysicsTask:
  """`kwargs` are for its constructor."""
  envs, label = import_extra('brax.envs', 'brax'), f'brax:{name}'
  known = envs._envs  # It has no public list.
  if name not in known:
    hint = suggest(name, known) or f' It has {", ".join(known)}.'
    raise UsageError(f'Brax has no task {name!r}.{hint}')
  # Its tasks pass on what they do not know, in the end to these.
  parameters = inspect.signature(known[name]).parameters.values()
  named = [x.name for x in parameters if x.kind is not x.VAR_KEYWORD]
  check_keywords(label, kwargs, sorted({*named, 'backend', 'n_frames'}))
  try:
    with warnings.catch_warnings():
      warnings.filterwarnings('ignore', 'Brax System')  # The manual says it once.
      task = envs.get_environment(name, **kwargs)
    model = _take_model(task.unwrapped)
    return PhysicsTask(label, task, model, _read, _EPISODE_LENGTH)
  except UsageError:
    raise
  except (ValueError, TypeError, NotImplementedError) as error:
    given = f'with {dict(kwargs)}' if kwargs else 'on these versions of JAX and MuJoCo'
    raise UsageError(f"{label}'s own code fails {given}: {error}") from error


def _take_model(task: Any) -> Any:
  """The task's MuJoCo model, if it has one, in whose place it gets a `_WithSolmix`."""
  if 'sys' not in vars(task):
    return None
  model = task.sys.mj_model
  if model is not None and task.backend != 'mjx':
    task.sys = task.sys.replace(mj_model=_WithSolmix(model))
  return model


class _WithSolmix:
  """Brax's own pipelines check a model's `geom_solmix`, which MuJoCo 4 has dropped."""

  geom_solmix = np.ones(1)

  def __init__(self, model: Any):
    self._model = model

  def __getattr__(self, name: str) -> Any:
    return getattr(self._model, name)

  def __reduce__(self) -> tuple[Any, ...]:
    return _WithSolmix, (self._model,)


def _read(state: Any) -> dict[str, Any]:
  if (data := state.pipeline_state) is None:
    return {}
  return {'data': data, 'qpos': data.q, 'qvel': data.qd}
