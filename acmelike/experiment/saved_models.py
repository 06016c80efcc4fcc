"""The trajectory model that a run has trained."""

import os
from typing import NamedTuple

import jax

from acmelike.core import EnvironmentSpec
from acmelike.errors import UsageError
from acmelike.experiment import arrays, spec_files
from acmelike.experiment.configuration import configured
from acmelike.experiment.run_directory import RunDirectory
from acmelike.experiment.settings import configured_experiment
from acmelike.networks import ModelParams, TrajectoryModel


class TrainedModel(NamedTuple):
  model: TrajectoryModel
  params: ModelParams


def load_model(run_dir: str | os.PathLike[str]) -> TrainedModel:
  """Reads a run's latest model, or the one that it was given.

  This imports the modules that the run's config.gin names.
  """
  seen: list[str] = []
  while os.path.realpath(run_dir) not in seen:
    seen.append(os.path.realpath(run_dir))
    run = RunDirectory(run_dir)
    record = run.require_record()
    with configured([run.config], import_paths=record.import_paths):
      experiment = configured_experiment()
      if experiment.model_from:
        run_dir = experiment.model_from
        continue
      phase = experiment.phases[0]
      if not phase.model:
        break
      model = phase.build_model(spec_files.decode(record.spec))
      like = jax.eval_shape(model.init, jax.random.key(0))
      return TrainedModel(model, arrays.read_policy(run.model, like))
  raise UsageError(
    f'{run_dir} holds no trajectory model. One comes from a run of '
    'gin/trajectory_diffusion.gin, gin/pgd.gin or gin/pgd_iql.gin.'
  )


def check_model_fits(
  model: TrajectoryModel, spec: EnvironmentSpec, origin: str
) -> None:
  def shapes(spec: EnvironmentSpec) -> str:
    observations = jax.tree.map(lambda x: list(x.shape), spec.observations)
    return f'observations {observations} and actions {list(spec.actions.shape)}'

  if shapes(model.spec) != shapes(spec):
    raise UsageError(
      f'The model in {origin} was trained on {shapes(model.spec)}, but this run has '
      f'{shapes(spec)}.'
    )
