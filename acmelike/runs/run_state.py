"""What a checkpoint holds besides the loop's state."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from acmelike.runs.arrays import Arrays


@dataclasses.dataclass
class RunState:
  """All but `kept` is plain JSON."""

  phase: int = 0
  reported_at: int = -1  # That phase's iteration at the last row.
  rows: int = 0
  last_row: dict[str, float] = dataclasses.field(default_factory=dict)
  seconds: float = 0.0
  compile_seconds: float = 0.0
  train_seconds: float = 0.0
  act_seconds: float = 0.0  # Those of train_seconds spent in a host source.
  evaluate_seconds: float = 0.0
  save_seconds: float = 0.0  # For which training waited.
  train_seconds_at_last_row: float = 0.0
  # Of the environment, beside those of training, by what they were taken for.
  other_steps: dict[str, int] = dataclasses.field(default_factory=dict)
  episode_length: float | None = None  # Training's latest mean,
  is_length_steady: bool = False  # and whether the one before was the same.
  safety_tests: int = 0
  largest_cost: Any = 0.0  # That an episode is known to have had.
  last_test: dict[str, Any] | None = None  # What it found.
  safe_policy: dict[str, Any] | None = None  # What the kept policy's test found.
  unconfirmed_policy: dict[str, Any] | None = None  # Likewise.
  best_validation_policy: dict[str, Any] | None = None  # Its update and its loss.
  kept: dict[str, Arrays] = dataclasses.field(default_factory=dict)  # Those policies.

  @contextlib.contextmanager
  def timing(self, field: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    vars(self)[field] += time.monotonic() - began

  def count_steps(self, purpose: str, steps: int) -> None:
    if steps:
      self.other_steps[purpose] = self.other_steps.get(purpose, 0) + steps

  def times(self) -> dict[str, float]:
    """Within one compiled program, acting cannot be told from learning."""
    names = 'compile_seconds', 'train_seconds', 'evaluate_seconds', 'save_seconds'
    times = {name: vars(self)[name] for name in names}
    if self.act_seconds:
      times['act_seconds'] = self.act_seconds
      times['learn_seconds'] = self.train_seconds - self.act_seconds
    return times | {'seconds': self.seconds}
