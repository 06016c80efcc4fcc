"""A learner that checks what it is given."""

import jax.numpy as jnp

from acmelike import component, core
from acmelike.networks import PolicyNetwork


@component
class Auditor:
  """On a `Treadmill`, whose one episode numbers its steps, it finds any gap."""

  max_lag = 2

  policy: PolicyNetwork

  def init(self, key):
    return {'policy': self.policy.init(key), 'updates': 0}

  def params(self, state):
    return state['policy']

  def step(self, state, sample, key):
    steps, length = sample.data, sample.data.reward.shape[1]
    due = state['updates'] * length + 1 + jnp.arange(length)
    metrics = {
      'steps_seen': core.Total(steps.reward.sum()),
      'cost_seen': core.Total(steps.cost.sum()),
      'out_of_place': core.Total(jnp.sum(steps.episode.length != due)),
    }
    return state | {'updates': state['updates'] + 1}, metrics, None
