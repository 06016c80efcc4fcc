"""Sums that the loop keeps on the device: counters, and metrics between reports.

Both are part of the loop's state, so neither depends on how a run is cut into
chunks, or on where it was stopped and resumed.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Mean, Metrics, Total
from acmelike.errors import UsageError

# For each metric, [[total, count], [the rounding errors of those two]].
Tallies = dict[str, Any]


def new_counter() -> jax.Array:
  """A 64-bit counter, as its low and high words: JAX has no int64 by default."""
  return jnp.zeros(2, jnp.uint32)


def increment(counter: jax.Array) -> jax.Array:
  low = counter[0] + 1
  return jnp.stack([low, counter[1] + (low == 0)])


def read_counter(counter: jax.Array) -> int:
  low, high = np.asarray(counter).tolist()
  return high << 32 | low


def with_prefix(prefix: str, metrics: Metrics) -> Metrics:
  """Puts `prefix` before each name that has none."""
  return {k if '/' in k else f'{prefix}/{k}': v for k, v in metrics.items()}


def new_tallies(metrics: Metrics) -> Tallies:
  for name, value in metrics.items():
    if shapes := [x.shape for x in jax.tree.leaves(value) if x.shape]:
      raise UsageError(
        f'The metric {name} must be a scalar, but has shape {shapes[0]}.'
      )
  return {name: jnp.zeros((2, 2), jnp.float32) for name in metrics}


def add(tallies: Tallies, metrics: Metrics) -> Tallies:
  """Adds by Kahan's summation, or float32 would stop counting at 2 ** 24."""
  tallies = dict(tallies)
  for name, value in metrics.items():
    value = value.value if isinstance(value, Total) else value
    pair = jnp.array(value if isinstance(value, Mean) else (value, 1), jnp.float32)
    sums, errors = tallies[name]
    new_sums = sums + (pair - errors)
    tallies[name] = jnp.stack([new_sums, (new_sums - sums) - (pair - errors)])
  return tallies


def drain(tallies: Tallies, metrics: Metrics) -> tuple[Tallies, dict[str, float]]:
  """Returns the tallies for the next report, and the values for this one."""
  kept, values = dict(tallies), {}
  for name, tally in jax.device_get(tallies).items():
    total, count = (tally[0].astype(np.float64) - tally[1]).tolist()
    if isinstance(metrics[name], Total):
      values[name] = total
    elif count:
      values[name] = total / count
      kept[name] = jnp.array(np.zeros_like(tally))
  return kept, values
