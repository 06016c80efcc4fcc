"""A pure environment whose every number can be worked out by hand."""

import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.core import restart, transition


class Counter:
  """Step n observes n, pays n plus the action, and costs 10 n."""

  def __init__(self, end=1000):
    self.end = end

  def observation_spec(self):
    return specs.Array((1,), np.float32)

  def action_spec(self):
    return specs.DiscreteArray(2)

  def cost_spec(self):
    return specs.Array((), np.float32)

  def reset(self, key):
    return jnp.float32(0), restart(jnp.zeros(1))

  def step(self, state, action, key):
    n = state + 1
    return n, transition(n + action, n[None], cost=10 * n, terminated=n == self.end)
