"""From measured costs to the constraints of CPO's step.

The step trusts a linear model fitted to a noisy batch. Feedback makes up for that:

    c = boost * (gain * (episode cost - aim) + margin) / episode length.

The division puts c in the units of the cost surrogate, which is a mean over steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.learners.common.constraints import Measurement
from acmelike.learners.on_policy.step_solver import Proposal

_MOST_BOOST = 100.0


class Feedback(NamedTuple):
  """Each is [costs], but for the length."""

  margin: jax.Array  # Integrates the excess, which removes a steady one.
  boost: jax.Array  # Rises while steps that should repair the cost do not.
  reach: jax.Array  # The most that the last step could change an episode's cost by.
  episode_cost: jax.Array  # Predicted, of this policy.
  episode_length: jax.Array

  @classmethod
  def initial(cls, count: int) -> 'Feedback':
    margin, reach, cost = jnp.zeros((3, count), jnp.float32)
    return cls(margin, jnp.ones(count, jnp.float32), reach, cost, jnp.float32(1))

  def measured(
    self, found: Measurement, margin_rate: float, caution: float
  ) -> tuple['Feedback', jax.Array]:
    """With a batch taken in, and c.

    If no episode ended, the cost is what the last step's surrogate predicted, or what
    the episodes under way have paid, if more.
    """
    _, cost, aim, error, has_ended, length = found
    cost = jnp.where(has_ended, cost, jnp.maximum(cost, self.episode_cost))
    length = jnp.where(has_ended, length, jnp.maximum(length, self.episode_length))
    # Or a step too small to matter beside the error would only chase the error.
    doubt = caution * error
    gain = jnp.where(self.reach * doubt > 0, self.reach / (self.reach + doubt), 1)
    excess = gain * (cost - aim)
    is_steady = has_ended & (cost < 2 * (aim + error))
    margin = next_margin(self.margin, is_steady * excess, aim, margin_rate)
    after = self._replace(margin=margin, episode_cost=cost, episode_length=length)
    return after, self.boost * (excess + margin) / length

  def stepped(
    self, before: 'Feedback', aim: jax.Array, proposal: Proposal, change: jax.Array
  ) -> 'Feedback':
    """After a step that changed the surrogates by `change`."""
    cost, length, is_solved = self.episode_cost, self.episode_length, proposal.case > 0
    # While the whole step goes to recovery, more margin or boost would change nothing.
    margin = jnp.where(is_solved, self.margin, jnp.minimum(self.margin, before.margin))
    is_failing = (cost > aim) & ((margin > 0.8 * aim) | (cost > 2 * aim))
    growth = jnp.select([is_failing & is_solved, cost < aim], [1.2, 0.8], 1.0)
    return Feedback(
      margin=margin,
      boost=jnp.clip(self.boost * growth, 1, _MOST_BOOST),
      reach=jnp.broadcast_to(length * proposal.reach, cost.shape),
      episode_cost=cost + length * change,
      episode_length=length,
    )


def next_margin(margin: Any, excess: Any, aim: Any, rate: float) -> jax.Array:
  """Integrates an episode's excess cost, without windup.

  A cost cannot be more than `aim` below its aim, so the margin rises no faster than
  it can fall. It stays within [0, aim], so that CPO never aims at a negative cost.
  """
  return jnp.clip(margin + rate * jnp.minimum(excess, aim), 0, aim)
