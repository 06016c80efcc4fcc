"""The actor of a recurrent policy, whose memory the caller resets at each episode."""

from typing import Any

import jax

from acmelike.components import component
from acmelike.core import MEMORY, Key, TimeStep, Tree
from acmelike.errors import UsageError
from acmelike.networks import PolicyNetwork, PolicyParams


@component
class RecurrentActor:
  """Acts by a `PolicyNetwork` that has a memory.

  Its extras are a `FeedForwardActor`'s, the `memory` before the step, and the
  `previous` action and reward as the network got them.
  """

  policy: PolicyNetwork

  def __post_init__(self) -> None:
    if self.policy.memory is None:
      raise UsageError('A RecurrentActor needs PolicyNetwork.memory = @Memory().')

  @property
  def _memory(self) -> Any:
    return self.policy.memory

  @property
  def reads_rewards(self) -> bool:
    return self._memory.previous_reward

  def initial_memory(self) -> Tree:
    return self._memory.initial_state(), self.policy.no_action()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return self.policy.draw_noise(key, batch_shape)

  def select_action(
    self, params: PolicyParams, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    state, last_action = memory
    previous = self._memory.previous(last_action, timestep.reward)
    observations = jax.tree.map(lambda x: x[None], timestep.observation)
    features, states = self.policy.unroll_one_step(
      params, observations, previous[None], state[None]
    )
    pi = self.policy.apply(params.weights, features)
    raw_actions = pi.mode() if noise is None else pi.sample(noise)
    extras = {'sample': raw_actions[0], 'log_prob': pi.log_prob(raw_actions)[0]}
    extras |= {MEMORY: state, 'previous': previous}
    memory = states[0, 0], self.policy.as_input(raw_actions)[0]
    return self.policy.to_action(raw_actions[0]), extras, memory
