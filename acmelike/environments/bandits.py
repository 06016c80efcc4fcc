"""Bernoulli bandits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, Index, component
from acmelike.core import Key, TimeStep, Tree, restart, transition
from acmelike.environments.levels import Family


@component
class Bandits(Family):
  """Bernoulli bandits, whose arms pay 1 with probabilities drawn from U(0, 1).

  An episode is one pull, and the observation is constant.
  """

  has_exact_returns = False
  max_episode_steps = 1

  num_arms: Count = 5
  seed: Index = 0

  def observation_spec(self) -> specs.Array:
    return specs.Array((1,), np.float32)

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(self.num_arms)

  def draw_level(self, key: Key) -> jax.Array:
    return jax.random.uniform(key, (self.num_arms,))

  def at_level(self, level: jax.Array) -> '_Bandit':
    return _Bandit(level)


class _Bandit(NamedTuple):
  probabilities: jax.Array

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return (), restart(jnp.zeros(1))

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    paid = jax.random.bernoulli(key, jnp.asarray(self.probabilities)[action])
    return (), transition(paid, jnp.zeros(1), terminated=True)
