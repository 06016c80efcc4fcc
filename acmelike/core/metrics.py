"""What sources and learners report, and how it is reduced between reports."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Mean(NamedTuple):
  """Reported as summed `total` over summed `count`; absent while the count is 0."""

  total: Any
  count: Any


class Total(NamedTuple):
  """Reported as the sum since the start of the run."""

  value: Any


# A plain scalar is reported as its mean since the last report.
Metrics = Mapping[str, Any]
