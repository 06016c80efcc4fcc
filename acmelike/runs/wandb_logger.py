"""Rows, settings and videos, to Weights & Biases."""

import os
import pathlib
import re
from collections.abc import Mapping
from typing import Any, Literal

from acmelike.components import component
from acmelike.errors import import_extra
from acmelike.runs.loggers import LogWriter
from acmelike.runs.run_directory import RunDirectory
from acmelike.runs.trusted_reader import stored_settings


@component
class WandbLogger:
  """Logs to Weights & Biases. A resumed run goes on in the same W&B run.

  What is None is left to W&B's own settings, such as WANDB_PROJECT and WANDB_MODE.

  Attributes:
    project: where the run is kept.
    team: its owner, which W&B also calls the entity.
    group: in a sweep, by default the folder that holds this setting's seeds.
    name: by default, the run directory's.
    job_type: a label to filter by.
    mode: 'offline' writes only to the run's wandb/ folder, for `wandb sync`.
    system_metrics: let the client watch the machine. On some clouds it then asks their
      metadata service.
  """

  project: str | None = None
  team: str | None = None
  group: str | None = None
  name: str | None = None
  job_type: str | None = 'train'
  mode: Literal['online', 'offline'] | None = None
  system_metrics: bool = False

  def check(self) -> None:
    _import_client()

  def open(self, run_dir: pathlib.Path, first_step: int) -> LogWriter:
    wandb = _import_client()
    run = RunDirectory(run_dir.resolve())
    name, group = run.path.name, None
    if re.fullmatch(r'seed-\d+', name):
      group = run.path.parent.name
      name = f'{group}/{name}'
    settings = stored_settings(run.config)
    client = wandb.init(
      dir=run.path,
      id=run.require_record().run_id,
      resume='allow',
      reinit='create_new',  # The user's own W&B run, if there is one, is left alone.
      project=self.project,
      entity=self.team,
      group=self.group or os.environ.get('WANDB_RUN_GROUP') or group,
      name=self.name or os.environ.get('WANDB_NAME') or name,
      job_type=self.job_type,
      mode=self.mode,
      config=_nested(settings),
      allow_val_change=True,  # STEPS may have grown.
      settings=wandb.Settings(
        console='off',
        quiet=True,
        finish_timeout=60,
        x_disable_stats=not self.system_metrics,
      ),
    )
    return _Writer(wandb, client, run)


def _import_client() -> Any:
  os.environ.setdefault('WANDB_ERROR_REPORTING', 'false')  # It would call its makers.
  return import_extra('wandb', 'wandb')


class _Writer:
  def __init__(self, wandb: Any, client: Any, run: RunDirectory):
    self._wandb, self._client, self._run = wandb, client, run

  def write(self, step: int, row: Mapping[str, float]) -> None:
    if step < self._client.step:  # W&B has this row from before a kill, and keeps it.
      return
    values: dict[str, Any] = dict(row)
    if (video := self._run.video_at(step)).exists():
      values['video'] = self._wandb.Video(str(video), format='mp4')
    self._client.log(values, step=step, commit=True)

  def close(self) -> None:
    self._client.finish()


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
  """By component, since a dot in a key means nesting to W&B."""
  config: dict[str, Any] = {}
  for name, value in settings.items():
    owner, _, parameter = name.rpartition('.')
    place = config.setdefault(owner.replace('.', '_'), {}) if owner else config
    place[parameter] = value
  return config
