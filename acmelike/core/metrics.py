"""What sources and learners report, and how it is reduced between reports."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

FAILURE = 'failure/'


class Mean(NamedTuple):
  """Reported as summed `total` over summed `count`; absent while the count is 0."""

  total: Any
  count: Any


class Total(NamedTuple):
  """Reported as the sum since the start of the run."""

  value: Any


# A plain scalar is reported as its mean since the last report.
Metrics = Mapping[str, Any]


def failure(message: str, when: Any) -> Metrics:
  """A metric that stops the run with this message: compiled code cannot raise."""
  return {FAILURE + message: Mean(jnp.where(when, jnp.nan, 0.0), 0)}


def pooled(metrics: Metrics, total: Callable[[Any], Any], count: int) -> Metrics:
  """One set of metrics for `count` shards, given a function that sums over those."""
  sums = total(dict(metrics))
  return {k: x if isinstance(x, Mean | Total) else x / count for k, x in sums.items()}
