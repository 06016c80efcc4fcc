"""The trajectory model that a run has trained, or was given."""

import os
import warnings
from typing import NamedTuple

import jax
import numpy as np

from acmelike.core import EnvironmentSpec
from acmelike.errors import UsageError
from acmelike.experiment import arrays, spec_files
from acmelike.experiment.offline import OfflineData
from acmelike.experiment.progress import say
from acmelike.experiment.run_directory import RunDirectory
from acmelike.experiment.saved_runs import opened
from acmelike.networks import TrajectoryModel
from acmelike.networks.trajectory_model import ModelParams

_BOUNDS_TOLERANCE = 0.05  # Of their range: bounds that come from data differ a little.


class TrainedModel(NamedTuple):
  model: TrajectoryModel
  params: ModelParams


def load_model(run_dir: str | os.PathLike[str]) -> TrainedModel:
  """Reads a run's latest model. This imports the modules that its config.gin names."""
  run = model_holder(run_dir)
  with opened(run) as saved:
    model = saved.experiment.phases[0].build_model(spec_files.decode(saved.record.spec))
    like = jax.eval_shape(model.init, jax.random.key(0))
  if run.metrics.exists() and not (run.summary.exists() or run.policy.exists()):
    warnings.warn(f'The model in {run.path} has not finished training.', stacklevel=1)
  return TrainedModel(model, arrays.read_policy(run.model, like))


def model_holder(run_dir: str | os.PathLike[str]) -> RunDirectory:
  """The run itself, or its copy of the one that gave it a model."""
  run = RunDirectory(run_dir)
  for holder in (run, RunDirectory(run.given_model)):
    if os.path.exists(holder.model):
      return holder
  raise UsageError(
    f'{run_dir} holds no trajectory model. One is in the directory of a run of '
    'gin/trajectory_diffusion.gin, gin/pgd.gin or gin/pgd_iql.gin.'
  )


def load_model_for(data: OfflineData, run: RunDirectory) -> TrainedModel:
  """Refuses a model of other observations or actions than the data's."""
  trained, record = load_model(run.path), run.require_record()
  theirs, ours = _shapes(trained.model.spec), _shapes(data.spec)
  if theirs == ours and not _have_like_bounds(trained.model.spec, data.spec):
    theirs, ours = (
      f'actions from {spec.actions.minimum} to {spec.actions.maximum}'
      for spec in (trained.model.spec, data.spec)
    )
  columns = record.dataset_columns or {}, data.columns()
  if theirs == ours and all(names.get('observation') for names in columns):
    theirs, ours = (f'the columns {names}' for names in columns)
  if theirs != ours:
    raise UsageError(
      f'The model in {run.path} was trained on {theirs}, but this run has {ours}.'
    )
  say(f'Using the model in {run.path}, with windows of {trained.model.length} steps.')
  if record.dataset_fingerprint != data.fingerprint():
    warnings.warn(
      'That model was trained on other data than this run has.', stacklevel=1
    )
  return trained


def _shapes(spec: EnvironmentSpec) -> str:
  observations = jax.tree.map(lambda x: list(x.shape), spec.observations)
  return f'observations {observations} and actions {list(spec.actions.shape)}'


def _have_like_bounds(first: EnvironmentSpec, second: EnvironmentSpec) -> bool:
  ours, theirs = first.actions, second.actions
  slack = _BOUNDS_TOLERANCE * (ours.maximum - ours.minimum)
  gaps = ours.minimum - theirs.minimum, ours.maximum - theirs.maximum
  return all((np.abs(gap) <= slack).all() for gap in gaps)
