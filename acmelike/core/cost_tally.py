"""What a source reports of its episodes under cost limits, and a learner reads back.

It is all sums, so that shards and workers can pool it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import costs
from acmelike.core.metrics import Mean, Metrics, Total
from acmelike.core.types import Step

# Where CVaR's threshold may be, in percent of the limit.
THRESHOLDS = (0, 30, 60, 80, 90, 95, 98, 100)


def metrics_of(steps: Step, limits: costs.Limits) -> Metrics:
  metrics: dict[str, Any] = {}
  paid, spent = costs.by_suffix(steps.cost), costs.by_suffix(steps.episode.cost)
  ends = steps.completes()

  def over_episodes(values: jax.Array) -> Mean:
    return Mean(jnp.sum(values, where=ends, dtype=jnp.float32), ends.sum())

  for suffix, limit in costs.by_suffix(limits.values).items():
    excess = over_episodes(jnp.maximum(spent[suffix] - limit, 0))
    own = {
      'step_cost': Mean(paid[suffix].sum(), steps.last.size),
      'share_over_limit': over_episodes(spent[suffix] > limit),
      'total_excess_cost': Total(excess.total),
    }
    for x in THRESHOLDS if limits.kind == 'cvar' else ():
      beyond = jnp.maximum(spent[suffix] - limit * x / 100, 0)
      own[f'cost_beyond_{x}'] = over_episodes(beyond)
    metrics |= {f'train/{name}{suffix}': x for name, x in own.items()}
  return metrics


class CostTally(NamedTuple):
  """Sums over some steps, and over the episodes that ended in them."""

  steps: Any
  paid: Any  # [costs]
  episodes: Any
  lengths: Any
  over: Any  # [costs]: the episodes over the limit.
  beyond: Any  # [costs, thresholds], under CVaR: what they cost beyond each.

  @classmethod
  def empty(cls, limits: costs.Limits) -> 'CostTally':
    count = len(limits.array())
    shapes = (), (count,), (), (), (count,), (count, len(THRESHOLDS))
    return cls(*(jnp.zeros(shape, jnp.float32) for shape in shapes))

  def add(self, metrics: Metrics, limits: costs.Limits) -> 'CostTally':
    """Takes in the metrics of an `EnvironmentSource` that was given these limits."""
    suffixes = list(costs.by_suffix(limits.values))

    def totals(name: str) -> jax.Array:
      return jnp.stack([metrics[f'train/{name}{x}'].total for x in suffixes])

    beyond: Any = np.float32(0)
    if limits.kind == 'cvar':
      beyond = jnp.stack([totals(f'cost_beyond_{x}') for x in THRESHOLDS], axis=1)
    new = CostTally(
      steps=metrics[f'train/step_cost{suffixes[0]}'].count,
      paid=totals('step_cost'),
      episodes=metrics['length'].count,
      lengths=metrics['length'].total,
      over=totals('share_over_limit'),
      beyond=beyond,
    )
    return jax.tree.map(jnp.add, self, new)
