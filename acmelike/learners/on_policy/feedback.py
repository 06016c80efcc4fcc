"""From measured costs to the constraints of CPO's step.

The step trusts a linear model fitted to a noisy batch. Feedback makes up for that:

    c = gain * (episode cost - aim + margin) / episode length.

The division puts c in the units of the cost surrogate, which is a mean over steps.

Noise in the cost's gradient lets a step meet its constraint by moving along that noise,
while the true cost rises. So the objective also pays a price for each standardised
cost advantage. It is a floor under the step's own multiplier, and log(1 + price) is
under PI control.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.learners.common.constraints import Measurement
from acmelike.learners.on_policy.step_solver import Proposal

_MOST_BOOST = 100.0
_PROPORTIONAL_GAIN, _INTEGRAL_GAIN = 2.0, 0.1
_MOST_EXCESS = 4.0  # That one batch adds to the integral, in its unit.


class Feedback(NamedTuple):
  """Each is [costs], but for the length."""

  margin: jax.Array  # Integrates the excess, in the cost's own unit.
  boost: jax.Array  # 1 + the price, by its integral term alone.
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
    is_steady = has_ended & (cost < 2 * (aim + error))
    margin = next_margin(self.margin, is_steady * (cost - aim), aim, margin_rate)
    after = self._replace(margin=margin, episode_cost=cost, episode_length=length)
    return after, gain * (cost - aim + margin) / length

  def priced(
    self, found: Measurement, recent: jax.Array
  ) -> tuple['Feedback', jax.Array]:
    """With the integral moved on, and the prices. `recent` is the smoothed cost."""
    unit = jnp.maximum(jnp.maximum(found.aim, recent), 1e-30)
    excess = found.has_ended * (found.cost - found.aim) / unit
    # Recovery needs no floor, and one that rose meanwhile would have to be unwound.
    is_recovering = (recent > 2 * found.aim) & (found.cost < recent - 2 * found.error)
    rise = _INTEGRAL_GAIN * ~is_recovering * jnp.minimum(excess, _MOST_EXCESS)
    boost = jnp.clip(self.boost * jnp.exp(rise), 1, _MOST_BOOST)
    gain = _PROPORTIONAL_GAIN / (1 + (2 * found.error / unit) ** 2)
    prices = jnp.maximum(boost * jnp.exp(gain * jnp.clip(excess, -1, 1)) - 1, 0)
    return self._replace(boost=boost), prices

  def stepped(
    self, before: 'Feedback', proposal: Proposal, change: jax.Array
  ) -> 'Feedback':
    """After a step that changed the surrogates by `change`."""
    cost, length, is_solved = self.episode_cost, self.episode_length, proposal.case > 0
    # While the whole step goes to recovery, more margin would change nothing.
    margin = jnp.where(is_solved, self.margin, jnp.minimum(self.margin, before.margin))
    reach = jnp.broadcast_to(length * proposal.reach, cost.shape)
    return self._replace(
      margin=margin, reach=reach, episode_cost=cost + length * change
    )


def next_margin(margin: Any, excess: Any, aim: Any, rate: float) -> jax.Array:
  """Integrates an episode's excess cost, without windup.

  A cost cannot be more than `aim` below its aim, so the margin rises no faster than
  it can fall. It stays within [0, aim], so that CPO never aims at a negative cost.
  """
  return jnp.clip(margin + rate * jnp.minimum(excess, aim), 0, aim)
