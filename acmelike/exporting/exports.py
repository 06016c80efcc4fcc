"""From a run directory to an exported file."""

import contextlib
import os
import pathlib
from typing import Any

import gin
import jax

from acmelike.errors import UsageError
from acmelike.experiment.saved_runs import SavedAgent, SavedRun, opened
from acmelike.exporting import jax_format, onnx_format
from acmelike.runs import files, spec_files
from acmelike.runs.run_directory import RunDirectory
from acmelike.utils.consent import trusting

_FORMAT_VERSION = 1  # Of the calling conventions and the description.
_FORMATS = {'jax': jax_format.serialize, 'onnx': onnx_format.serialize}


def export(
  run_dir: str | os.PathLike[str],
  output: str | os.PathLike[str],
  *,
  safe: bool | None = None,
  best_validation: bool = False,
  sample_actions: bool | None = None,
  trust: bool = False,
  cost_limit: Any = None,
) -> dict[str, Any]:
  """Writes a run's policy as one file, from raw observations to actions.

  `output` is a new file that ends in '.jax', for `jax.export`, or in '.onnx'. The other
  arguments are `load_policy`'s. A file that samples its actions takes its randomness as
  a required input. docs/export.md tells how to call each format.

  Returns:
    The 'path', and the description that the file carries: its 'format', its 'inputs'
    and 'outputs', each with a 'name', 'shape' and 'dtype', and what the policy is.
  """
  path = pathlib.Path(os.path.expanduser(output))
  kind = path.suffix.lower().removeprefix('.')
  if kind not in _FORMATS:
    raise UsageError(f"The output must end in '.jax' or '.onnx', but is {path}.")
  _check_is_free(path)
  with trusting(trust), opened(RunDirectory(run_dir), (), cost_limit) as saved:
    agent = saved.agent(safe, best_validation, sample_actions)
    about = {'format': kind, 'format_version': _FORMAT_VERSION, **_about(saved, agent)}
    content, about = _FORMATS[kind](agent, about)
  try:
    with files.replacing(path) as temporary:
      temporary.write_bytes(content)
      _check_is_free(path)  # Tracing takes long enough for one to appear.
  except OSError as error:
    raise UsageError(f'Cannot write {path}: {error}.') from None
  return {'path': str(path), **about}


def _check_is_free(path: pathlib.Path) -> None:
  if os.path.lexists(path):
    raise UsageError(f'{path} exists. Remove it, or choose another name.')


def _about(saved: SavedRun, agent: SavedAgent) -> dict[str, Any]:
  limits = saved.experiment.limits_for(agent.learner, agent.spec.costs)
  specs = spec_files.encode(agent.spec)
  return {
    'run': saved.directory.path.resolve().name,
    **agent.choice.description(),
    'environment': _environment_name(saved),
    'actor': type(agent.actor).__name__,
    'learner': type(agent.learner).__name__,
    'sample_actions': bool(agent.sample_actions),
    **(limits.description() if limits else {'cost_limit': None}),
    'action_spec': specs['actions'],
    'jax_version': jax.__version__,
    'action_repeat': agent.spec.actuation.repeat,
    'observation_spec': specs['observations'],
  }


def _environment_name(saved: SavedRun) -> str | None:
  name = saved.experiment.environment_name(saved.record.dataset_environment)
  if saved.experiment.dataset is None:
    with contextlib.suppress(ValueError):  # A user's gin file need not have the macro.
      name = gin.query_parameter('%ENV')
  return None if name is None else str(name)
