"""Metric accumulators: sums between reports, which the loop keeps on the device.

They are part of the loop's state, so they do not depend on how a run is cut into
chunks, or on where it was stopped and resumed.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Mean, Metrics, Total
from acmelike.errors import UsageError


def with_prefix(prefix: str, metrics: Metrics) -> Metrics:
  """Puts `prefix` before each name that has none."""
  return {k if '/' in k else f'{prefix}/{k}': v for k, v in metrics.items()}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MetricAccumulators:
  """The running sums of all metrics, in one array: one kernel to compile and run."""

  sums: Any  # [metrics, 2, 2]: (total, count), and the rounding errors of those.
  names: tuple[str, ...] = dataclasses.field(metadata={'static': True})
  lasting: frozenset[str] = dataclasses.field(metadata={'static': True})  # `Total`s.

  @classmethod
  def empty(cls, metrics: Metrics) -> 'MetricAccumulators':
    for name, value in metrics.items():
      for shape in (x.shape for x in jax.tree.leaves(value) if x.shape):
        raise UsageError(f'The metric {name} must be a scalar, but has shape {shape}.')
    lasting = frozenset(k for k, value in metrics.items() if isinstance(value, Total))
    return cls(jnp.zeros((len(metrics), 2, 2), jnp.float32), tuple(metrics), lasting)

  def add(self, metrics: Metrics) -> 'MetricAccumulators':
    """Adds by Kahan's summation, or float32 would stop counting at 2 ** 24."""
    pairs = [_as_pair(metrics.get(name, Mean(0, 0))) for name in self.names]
    change = jnp.array(pairs, jnp.float32).reshape(-1, 2) - self.sums[:, 1]
    after = self.sums[:, 0] + change
    errors = (after - self.sums[:, 0]) - change
    return dataclasses.replace(self, sums=jnp.stack([after, errors], axis=1))

  def drain(self) -> tuple['MetricAccumulators', dict[str, float]]:
    """Returns the accumulators for the next report, and the values for this one."""
    sums, values = self.by_name(), {}
    for name, (rounded, error) in sums.items():
      total, count = (rounded.astype(np.float64) - error).tolist()
      if name in self.lasting:
        values[name] = total
      elif count:
        values[name] = total / count
    return self.holding({name: sums[name] for name in self.lasting}), values

  def by_name(self) -> dict[str, np.ndarray]:
    return dict(zip(self.names, np.array(self.sums), strict=True))

  def holding(self, by_name: Mapping[str, np.ndarray]) -> 'MetricAccumulators':
    """With those sums, and zeros for the metrics that they lack."""
    sums = np.array([by_name.get(k, np.zeros((2, 2))) for k in self.names], np.float32)
    return dataclasses.replace(self, sums=jax.device_put(sums.reshape(-1, 2, 2)))


def _as_pair(value: Any) -> tuple[Any, Any]:
  if isinstance(value, Mean):
    return value
  return value.value if isinstance(value, Total) else value, 1
