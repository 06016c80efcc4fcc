"""Epsilon-greedy exploration over a Q-network."""

import functools
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from acmelike.components import component
from acmelike.core import EnvironmentSpec, Key, TimeStep, Tree
from acmelike.core.random_bits import fast_random
from acmelike.errors import UsageError
from acmelike.networks.heads import CategoricalHead
from acmelike.networks.observations import to_features
from acmelike.networks.policy import EpsilonGreedyParams


@runtime_checkable
class QNetwork(Protocol):
  """What an `EpsilonGreedyActor` needs. A `PolicyNetwork` is one."""

  @property
  def spec(self) -> EnvironmentSpec: ...

  def action_values(self, params: Tree, observations: Tree) -> jax.Array:
    """Q [B, actions], for `EpsilonGreedyParams.policy` and raw observations [B, ...].

    A distributional network returns its means. The actor applies any action mask.
    """


@component
class EpsilonGreedyActor:
  """Takes the allowed action of the highest value, or with probability epsilon any.

  Epsilon is among its `EpsilonGreedyParams`, so the learner sets the schedule.
  """

  noise_names = 'uniform_noise', 'gumbel_noise'

  policy: QNetwork

  @functools.cached_property
  def _head(self) -> CategoricalHead:
    if (actions := self.policy.spec.actions).dtype.kind == 'f':
      raise UsageError('An EpsilonGreedyActor needs discrete actions.')
    return CategoricalHead(actions)

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return fast_random(self._draw_noise, key, batch_shape)

  def _draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    coin_key, key = jax.random.split(key)
    coins = jax.random.uniform(coin_key, batch_shape)
    return coins, self._head.draw_noise(key, batch_shape)

  def select_action(
    self, params: EpsilonGreedyParams, memory: Tree, timestep: TimeStep, noise: Tree
  ) -> tuple[jax.Array, Tree, Tree]:
    if not isinstance(params, EpsilonGreedyParams):
      raise UsageError(
        'An EpsilonGreedyActor needs EpsilonGreedyParams from its learner.'
      )
    batch_of_one = jax.tree.map(lambda x: x[None], timestep.observation)
    mask = to_features(self.policy.spec.observations, batch_of_one).action_mask
    pi = self._head.masked(self.policy.action_values(params.policy, batch_of_one), mask)
    choice = pi.mode()
    if noise is not None:
      coin, gumbel = noise
      choice = jnp.where(coin < params.epsilon, pi.uniform().sample(gumbel), choice)
    return self._head.to_action(choice[0]), (), memory
