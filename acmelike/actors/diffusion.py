"""IDQL's actor: it draws actions like the data's, and critics choose among them."""

from typing import Literal

import jax
import jax.numpy as jnp

from acmelike.components import Count, Index, NonNegative, component
from acmelike.core import Key, TimeStep, Tree
from acmelike.errors import UsageError
from acmelike.maths.value_losses import implicit_weights
from acmelike.networks import DiffusionPolicy
from acmelike.networks.diffusion_policy import DiffusionParams


@component
class DiffusionActor:
  """Such a policy has no mode. Given no noise, it takes the same draws at every step.

  Attributes:
    policy: the networks.
    num_candidates: N. With 1 the critics have no say, which is behaviour cloning.
    selection: the 'best' by the smaller of the two Qs, or one drawn by the 'implicit'
      weights of the policy's value loss.
    clip_steps: keep actions within their bounds after each step of the sampler, and
      not only at its end.
    extra_steps: how many more times the sampler takes its last step.
    temperature: the factor on the noise that its steps add.
  """

  policy: DiffusionPolicy
  num_candidates: Count = 64
  selection: Literal['best', 'implicit'] = 'best'
  clip_steps: bool = True
  extra_steps: Index = 0
  temperature: NonNegative = 1.0

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    """Keys, as plain arrays: the noise itself is large."""
    return jax.random.key_data(jax.random.split(key, batch_shape))

  def select_action(
    self, params: DiffusionParams, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    if not isinstance(params, DiffusionParams):
      raise UsageError("A DiffusionActor needs an IDQLLearner's parameters.")
    policy, spaces = self.policy, self.policy.spaces
    key = jax.random.key(0) if noise is None else jax.random.wrap_key_data(noise)
    sampling_key, choice_key = jax.random.split(key)
    batch_of_one = jax.tree.map(lambda x: x[None], timestep.observation)
    features = spaces.features(params.behaviour, batch_of_one)
    candidates = policy.diffusion.sample(
      policy.predictor(params.behaviour.weights, features),
      sampling_key,
      (self.num_candidates, policy.action_size),
      self.temperature,
      bound=1.0 if self.clip_steps else None,
      extra_steps=self.extra_steps,
    ).clip(-1, 1)

    repeated = jax.tree.map(lambda x: x.repeat(self.num_candidates, axis=0), features)
    inputs = spaces.with_raw_actions(repeated, candidates)
    q = jnp.minimum(*(policy.value_network.apply(w, inputs) for w in params.critics))
    if self.selection == 'best':
      chosen = jnp.argmax(q)
    else:
      v = policy.value_network.apply(params.value, features)
      weights = implicit_weights(policy.value_loss, q - v)
      chosen = jax.random.choice(choice_key, self.num_candidates, p=weights)
    return spaces.to_action(candidates[chosen]), (), memory
