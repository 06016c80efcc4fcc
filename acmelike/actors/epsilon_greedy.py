"""The actor of action values."""

from typing import Any

import jax
import jax.numpy as jnp

from acmelike.components import component
from acmelike.core import Key, TimeStep, Tree
from acmelike.core.keys import drawing
from acmelike.errors import UsageError
from acmelike.networks import PolicyNetwork
from acmelike.networks.policy import EpsilonGreedyParams


@component
class EpsilonGreedyActor:
  """Takes the action of the highest logit, or by chance any that is allowed.

  The chance is among its parameters, so the learner sets its schedule.
  """

  policy: PolicyNetwork

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return drawing(self._draw_noise, key, batch_shape)

  def _draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    coin_key, key = jax.random.split(key)
    coins = jax.random.uniform(coin_key, batch_shape)
    return coins, self.policy.draw_noise(key, batch_shape)

  def select_action(
    self,
    params: EpsilonGreedyParams,
    memory: Tree,
    timestep: TimeStep,
    noise: Tree | None,
  ) -> tuple[jax.Array, Tree, Tree]:
    if not isinstance(params, EpsilonGreedyParams):
      raise UsageError("An EpsilonGreedyActor needs a DQNLearner's parameters.")
    batch_of_one = jax.tree.map(lambda x: x[None], timestep.observation)
    features = self.policy.features(params.policy, batch_of_one)
    pi: Any = self.policy.apply(params.policy.weights, features)
    sample = pi.mode()
    if noise is not None:
      coin, gumbel = noise
      sample = jnp.where(coin < params.epsilon, pi.uniform().sample(gumbel), sample)
    return self.policy.to_action(sample[0]), (), memory
