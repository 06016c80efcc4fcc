"""From a run directory to an exported file."""

import contextlib
import os
import pathlib
from typing import Any

import gin
import jax

from acmelike.errors import UsageError
from acmelike.experiment import files, spec_files
from acmelike.experiment.run_directory import RunDirectory
from acmelike.experiment.saved_runs import SavedAgent, saved_agent
from acmelike.exporting import jax_format, onnx_format

_FORMAT_VERSION = 1  # Of the calling conventions and the description.
_FORMATS = {'jax': jax_format.serialize, 'onnx': onnx_format.serialize}


def export(
  run_dir: str | os.PathLike[str],
  output: str | os.PathLike[str],
  *,
  safe: bool = False,
  best_validation: bool = False,
  sample_actions: bool | None = None,
) -> dict[str, Any]:
  """Writes a run's policy as one file, from raw observations to actions.

  docs/export.md tells how to call each format.

  Args:
    run_dir: a finished or unfinished run.
    output: a new file. It ends in '.jax' for `jax.export`, or in '.onnx'.
    safe: the best policy that was shown to hold the cost limit, not the last one.
    best_validation: the policy with the lowest validation loss, not the last one.
    sample_actions: draw actions, or take the mode. By default, as the run evaluates.
      A file that draws them has its randomness as a required input.

  Returns:
    The 'path', and the description that the file carries: its 'format', its 'inputs'
    and 'outputs', each with a 'name', 'shape' and 'dtype', and what the policy is.
  """
  path = pathlib.Path(os.path.expanduser(output))
  kind = path.suffix.lower().removeprefix('.')
  if kind not in _FORMATS:
    raise UsageError(f"The output must end in '.jax' or '.onnx', but is {path}.")
  _check_is_free(path)
  run = RunDirectory(run_dir)
  with saved_agent(run, safe, best_validation, sample_actions) as agent:
    about = {'format': kind, 'format_version': _FORMAT_VERSION, **_origin(run, agent)}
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


def _origin(run: RunDirectory, agent: SavedAgent) -> dict[str, Any]:
  limit = agent.experiment.cost_limit_for(agent.learner)
  return {
    'run': run.path.resolve().name,
    'policy': agent.name,
    'environment': _environment_name(agent),
    'actor': type(agent.actor).__name__,
    'learner': type(agent.learner).__name__,
    'sample_actions': bool(agent.sample_actions),
    'cost_limit': None if limit is None else float(limit),
    'action_spec': spec_files.encode(agent.spec)['actions'],
    'jax_version': jax.__version__,
  }


def _environment_name(agent: SavedAgent) -> str | None:
  name = agent.experiment.environment_name(agent.record.dataset_environment)
  if agent.experiment.dataset is None:
    with contextlib.suppress(ValueError):  # A user's gin file need not have the macro.
      name = gin.query_parameter('%ENV')
  return None if name is None else str(name)
