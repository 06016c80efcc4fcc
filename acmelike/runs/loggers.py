"""Where rows of metrics go, besides metrics.jsonl."""

import contextlib
import pathlib
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

from acmelike.components import component
from acmelike.errors import UsageError


class LogWriter(Protocol):
  def write(self, step: int, row: Mapping[str, float]) -> None:
    """Takes a row of metrics.jsonl. `step` is the budget spent, over all phases."""

  def close(self) -> None: ...


@runtime_checkable
class Logger(Protocol):
  def open(self, run_dir: pathlib.Path, first_step: int) -> LogWriter:
    """Starts writing. Whatever was logged from `first_step` on is void."""


class Checkable(Protocol):
  def check(self) -> None:
    """A logger's ability to refuse a run before it starts."""


class GuardedWriter:
  """A logger's writer. One that fails is dropped, with a warning."""

  def __init__(self, logger: Logger, run_dir: pathlib.Path, first_step: int):
    self._name, self._has_failed = type(logger).__name__, False
    self._writer: LogWriter | None = None
    with self._guard(but=UsageError):  # Such as a missing extra; nothing is lost yet.
      self._writer = logger.open(run_dir, first_step)

  def write(self, step: int, row: Mapping[str, float]) -> None:
    if self._writer and not self._has_failed:
      with self._guard():
        self._writer.write(step, dict(row))

  def close(self) -> None:
    if self._writer:
      with self._guard():
        self._writer.close()

  @contextlib.contextmanager
  def _guard(self, but: Any = ()) -> Iterator[None]:
    try:
      yield
    except but:
      raise
    except Exception as error:
      if not self._has_failed:
        warnings.warn(
          f'{self._name} failed ({type(error).__name__}: {error!s:.300}). Training '
          'goes on without it, and metrics.jsonl has every row.',
          stacklevel=1,
        )
      self._has_failed = True


@component
class TensorBoardLogger:
  """Writes TensorBoard events to the run's tensorboard/ folder."""

  def open(self, run_dir: pathlib.Path, first_step: int) -> LogWriter:
    return _TensorBoardWriter(run_dir / 'tensorboard', first_step)


class _TensorBoardWriter:
  """One event for each row. A `SummaryWriter` would make one for each value, in a
  thread that competes with training for the interpreter."""

  def __init__(self, folder: pathlib.Path, first_step: int):
    from tensorboardX.proto import event_pb2
    from tensorboardX.record_writer import RecordWriter

    folder.mkdir(exist_ok=True)
    name = f'events.out.tfevents.{time.time():.6f}'  # TensorBoard reads in name order.
    self._event = event_pb2.Event
    self._file = RecordWriter(str(folder.absolute() / name))
    self._append(file_version='brain.Event:2')
    # A restart makes TensorBoard drop what it has read from this step on.
    self._append(step=first_step, session_log={'status': 'START'})

  def write(self, step: int, row: Mapping[str, float]) -> None:
    values = [{'tag': name, 'simple_value': value} for name, value in row.items()]
    self._append(step=step, summary={'value': values})

  def close(self) -> None:
    self._file.close()

  def _append(self, **fields: Any) -> None:
    self._file.write(self._event(wall_time=time.time(), **fields).SerializeToString())
    self._file.flush()
