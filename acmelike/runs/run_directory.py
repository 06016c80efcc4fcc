"""The files of one run. docs/runs.md describes them."""

import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import filelock

from acmelike.config import recipe_files
from acmelike.errors import UsageError, suggest
from acmelike.runs import files, migrations
from acmelike.utils import locks

# Policies that a run may keep besides its last, each in a file of that name.
SAFE_POLICY, UNCONFIRMED_POLICY = 'safe_policy', 'unconfirmed_policy'
BEST_VALIDATION_POLICY = 'best_validation_policy'
KEPT = SAFE_POLICY, UNCONFIRMED_POLICY, BEST_VALIDATION_POLICY
# These cannot change a result, and a failure may call for changing them.
FREE_TO_CHANGE = frozenset(
  {
    'DATASET',  # Its content is compared instead.
    'Dataset.path',
    'Dataset.shard_dir',
    'Dataset.stream',
    'Layout.drop_summary_rows',
    'Layout.time',
    'Layout.unit',
    'Evaluator.pure_episodes',
    'Experiment.checkpoint_seconds',
    'Experiment.checkpoints_kept',
    'Experiment.loggers',
    'Devices.coordinator',
    'Physics.camera',
    'Physics.height',
    'Physics.max_velocity',
    'Physics.unstable',
    'Physics.width',
    'RayWorkers.address',
    'RayWorkers.actor_options',
    'RayWorkers.max_restarts',
    'RayWorkers.timeout_seconds',
    'ReverbTable.address',
    'ReverbTable.timeout_seconds',
    'WandbLogger.group',
    'WandbLogger.job_type',
    'WandbLogger.mode',
    'WandbLogger.name',
    'WandbLogger.project',
    'WandbLogger.system_metrics',
    'WandbLogger.team',
    'make_environment.max_restarts',
    'make_environment.num_workers',
    'make_environment.timeout_seconds',
  }
)


@dataclasses.dataclass(frozen=True)
class Record:
  """What run.json holds: what a run needs besides its gin configuration."""

  steps: int
  schedule_steps: int
  num_updates: int
  spec: dict[str, Any]
  import_paths: list[str]
  dataset_fingerprint: str | None
  dataset_environment: str | None  # The value of ENV that the dataset names.
  dataset_columns: dict[str, list[str]] | None = None  # Of observations and actions.
  run_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex[:16])
  git: list[dict[str, Any]] = dataclasses.field(default_factory=list)


class RunDirectory:
  def __init__(self, path: str | os.PathLike[str]):
    self.path = pathlib.Path(os.path.expanduser(path))
    self.config = self.path / 'config.gin'
    self.metrics = self.path / 'metrics.jsonl'
    self.summary = self.path / 'summary.json'
    self.divergence = self.path / 'divergence.json'
    self.restarts = self.path / 'restarts.jsonl'
    self.curves = self.path / 'curves.png'
    self.checkpoints = self.path / 'checkpoints'
    self.videos = self.path / 'videos'
    self.profile = self.path / 'profile'
    self.artifacts = self.path / 'artifacts'
    self.policy = self.path / 'policy.npz'
    self.policies = self.path / 'policies.json'  # What was measured of each.
    self.model = self.path / 'model.npz'
    self.given_model = self.path / 'given_model'
    self.kept = {name: self.path / f'{name}.npz' for name in KEPT}
    self.record_file = self.path / 'run.json'
    self.check_lock: Callable[[], None] = lambda: None

  @classmethod
  def new(cls, name: str) -> 'RunDirectory':
    """Makes a folder under runs/ that no other run has, even one started just now."""
    stem = f'runs/{name}-{time.strftime("%Y%m%d-%H%M%S")}'
    for number in itertools.count(1):
      path = pathlib.Path(stem if number == 1 else f'{stem}-{number}')
      with _writing_to(path.parent):
        path.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
          path.mkdir()
          break
    return cls(path)

  def video_at(self, position: int) -> pathlib.Path:
    return self.videos / f'{position:012d}.mp4'

  @contextlib.contextmanager
  def locked(self) -> Iterator[None]:
    """Keeps other processes out, until this one is done or dies."""
    with contextlib.ExitStack() as stack:
      with _writing_to(self.path):
        self.path.mkdir(parents=True, exist_ok=True)
        try:
          self.check_lock = stack.enter_context(locks.holding(self.path))
        except filelock.Timeout:
          raise UsageError(
            f'Another process is using {self.path}. Wait for it, stop it, or choose '
            'another --run_dir.'
          ) from None
      yield

  def record(self) -> Record | None:
    """None unless the folder holds a run."""
    if not (os.path.exists(self.record_file) and os.path.exists(self.config)):
      return None
    content = migrations.upgrade_record(
      files.read_json(self.record_file), recipe_files.read(self.config)
    )
    names = [
      f.name
      for f in dataclasses.fields(Record)
      if f.name in content or f.default is f.default_factory  # Neither is given.
    ]
    try:
      return Record(**{name: content[name] for name in names})
    except KeyError as error:
      raise files.DamagedFile(
        f'{self.record_file} is damaged: it has no {error}.'
      ) from None

  def require_record(self) -> Record:
    if record := self.record():
      return record
    places = (self.path, self.path.parent)
    runs = [str(p.parent) for place in places for p in place.glob('*/run.json')]
    hint = suggest(str(self.path), runs)
    raise UsageError(
      f'{self.path} holds no run: it lacks run.json or config.gin.{hint}'
    )

  def check_is_free(self, flag: str = '--run_dir') -> None:
    """A new run may share a folder with other files, but never overwrite one."""
    ours = [self.config, self.metrics, self.summary, self.curves, self.checkpoints]
    ours += [self.artifacts, self.policy, self.model, self.given_model]
    ours += [self.policies, self.divergence, self.restarts]
    taken = [p for p in (*ours, *self.kept.values()) if p.exists()]
    if not taken and self.record_file.exists():
      files.read_json(self.record_file)  # Raises unless an aborted start left it.
    if taken:
      raise UsageError(
        f'{self.path} holds no run to resume, but has {taken[0].name}, which a new '
        f'one would overwrite. Choose another {flag}.'
      )

  def describe(self, record: Record, config: str) -> None:
    with _writing_to(self.path):
      files.write_json(self.record_file, dataclasses.asdict(record))
      files.write_text(self.config, migrations.config_header() + config)

  def keep_model_of(self, other: 'RunDirectory') -> None:
    """Copies what makes up its model, so that this run stands alone."""
    with _writing_to(self.path):
      self.given_model.mkdir(exist_ok=True)
      for path in (other.record_file, other.config, other.model):  # The model last.
        with files.replacing(self.given_model / path.name) as temporary:
          shutil.copyfile(path, temporary)

  def append_row(self, row: dict[str, float]) -> None:
    self.check_lock()
    with open(self.metrics, 'a', encoding='utf-8') as file:
      file.write(json.dumps(row, allow_nan=False) + '\n')

  def keep_rows(self, count: int) -> None:
    """Drops the rows after the first `count`, and any that was cut off."""
    with open(self.metrics, 'a+b') as file:
      file.seek(0)
      lines = itertools.islice(file, count)
      file.truncate(sum(len(line) for line in lines if line.endswith(b'\n')))

  def rows(self) -> Iterator[dict[str, float]]:
    with open(self.metrics, 'rb') as file:
      for line in file:
        with contextlib.suppress(ValueError):
          yield json.loads(line)


@contextlib.contextmanager
def _writing_to(path: pathlib.Path) -> Iterator[None]:
  try:
    yield
  except OSError as error:
    is_file = isinstance(error, FileExistsError)
    reason = 'it is a file' if is_file else error.strerror
    raise UsageError(f'Cannot write to the run directory {path}: {reason}.') from None
