"""What a checkpoint holds besides the loop's state."""

import dataclasses
from typing import Any

from acmelike.experiment.arrays import Arrays


@dataclasses.dataclass
class History:
  """All but `kept` is plain JSON."""

  phase: int = 0
  reported_at: int = -1  # That phase's iteration at the last row.
  rows: int = 0
  last_row: dict[str, float] = dataclasses.field(default_factory=dict)
  seconds: float = 0.0
  compile_seconds: float = 0.0
  train_seconds: float = 0.0
  train_seconds_at_last_row: float = 0.0
  safety_tests: int = 0
  safe_policy: dict[str, Any] | None = None  # What the kept policy's test found.
  best_validation_policy: dict[str, Any] | None = None  # Its update and its loss.
  kept: dict[str, Arrays] = dataclasses.field(default_factory=dict)  # Those policies.
