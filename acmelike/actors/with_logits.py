"""An actor that records its whole distribution."""

import jax
import jax.numpy as jnp

from acmelike.actors.feed_forward import FeedForwardActor
from acmelike.components import Fraction, component
from acmelike.core import TimeStep, Tree
from acmelike.core.trees import take
from acmelike.networks import Categorical, PolicyParams
from acmelike.networks.distributions import IMPOSSIBLE


@component
class LogitsActor(FeedForwardActor):
  """For one discrete action. Its extras also have the `logits` that it acted by.

  Attributes:
    epsilon: the probability of a uniform draw among the allowed actions, whenever it
      samples. The mode stays the policy's.
  """

  epsilon: Fraction = 0.0

  def select_action(
    self, params: PolicyParams, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    own = self.policy.action_values(params, take(timestep.observation, None))
    allowed = own > IMPOSSIBLE
    logits = jnp.logaddexp(
      jax.nn.log_softmax(own) + jnp.log1p(-self.epsilon),
      jnp.log(self.epsilon / allowed.sum()),
    )
    pi = Categorical(jnp.where(allowed, logits, own)[:, None])
    sample = Categorical(own[:, None]).mode() if noise is None else pi.sample(noise)
    extras = {'sample': sample, 'log_prob': pi.log_prob(sample), 'logits': pi.logits[0]}
    return self.policy.to_action(sample[0]), take(extras, 0), memory
