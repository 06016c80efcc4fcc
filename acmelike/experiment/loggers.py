"""Where rows of metrics go, besides metrics.jsonl."""

import pathlib
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from acmelike.components import component


class LogWriter(Protocol):
  def write(self, row: Mapping[str, float]) -> None:
    """Takes a row of metrics.jsonl."""

  def close(self) -> None:
    """Flushes what is left."""


@runtime_checkable
class Logger(Protocol):
  def open(self, run_dir: pathlib.Path, first_step: int) -> LogWriter:
    """Starts writing. Whatever was logged from `first_step` on is void."""


@component
class TensorBoardLogger:
  """Writes TensorBoard events, against steps, to the run's tensorboard/ folder."""

  def open(self, run_dir: pathlib.Path, first_step: int) -> LogWriter:
    return _TensorBoardWriter(run_dir / 'tensorboard', first_step)


class _TensorBoardWriter:
  def __init__(self, folder: pathlib.Path, first_step: int):
    import tensorboardX

    self._writer = tensorboardX.SummaryWriter(
      str(folder.absolute()), purge_step=first_step or None, flush_secs=5
    )

  def write(self, row: Mapping[str, float]) -> None:
    for name, value in row.items():
      self._writer.add_scalar(name, value, int(row['steps']))

  def close(self) -> None:
    self._writer.close()
