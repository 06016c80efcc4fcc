"""An actor that records its whole distribution."""

import jax

from acmelike.actors.feed_forward import FeedForwardActor
from acmelike.components import component
from acmelike.core import TimeStep, Tree
from acmelike.core.trees import take
from acmelike.networks import PolicyParams


@component
class LogitsActor(FeedForwardActor):
  """For one discrete action. Its extras also have the `logits` of all choices."""

  def select_action(
    self, params: PolicyParams, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    action, extras, memory = super().select_action(params, memory, timestep, noise)
    # XLA finds that it has computed these already.
    logits = self.policy.action_values(params, take(timestep.observation, None))
    return action, {**extras, 'logits': logits[0]}, memory
