"""Steers a trajectory model toward a policy (Jackson et al. 2024, equation 9)."""

from typing import Any

import jax
import jax.numpy as jnp

from acmelike.components import NonNegative, component
from acmelike.core.trees import merge_leading_axes
from acmelike.networks import Gaussian, PolicyNetwork, PolicyParams, TrajectoryModel
from acmelike.networks.trajectory_model import ModelParams


@component
class Guidance:
  """Before each step of the sampler, moves a window's actions up the policy's density.

  The push is not scaled by the step's size, so a strength suits only one number of
  steps, length of window and size of action.

  Attributes:
    strength: lambda. At 0 sampling is unguided.
    noise_floor: there is no push at noise levels up to this. States no longer follow
      such late pushes, so with a small model they falsify the dynamics.
    sine_weight: step i of K is weighted by 1 - i / K + sine_weight sin(pi (i + 1) / K).
    normalize: give each window's gradient a norm of 1.
    deterministic: take the policy for a unit Gaussian around its mode.
    at_denoised: take the gradient at the model's estimate of the clean window, and not
      at the noisy one. That costs another call of the model for each step.
  """

  strength: NonNegative = 1.0
  noise_floor: NonNegative = 0.3
  sine_weight: NonNegative = 0.3
  normalize: bool = True
  deterministic: bool = False
  at_denoised: bool = False

  def log_likelihoods(
    self, policy: PolicyNetwork, params: PolicyParams, observations: Any, actions: Any
  ) -> jax.Array:
    """log pi(a | s), [B, L], of raw observations and actions [B, L, ...]."""
    flat_observations, flat_actions = merge_leading_axes((observations, actions))
    pi = policy.apply(params.weights, policy.features(params, flat_observations))
    pi = Gaussian(pi.mode(), jnp.zeros(())) if self.deterministic else pi
    return pi.log_prob(policy.to_raw_actions(flat_actions)).reshape(actions.shape[:2])

  def direction(
    self,
    model: TrajectoryModel,
    model_params: ModelParams,
    policy: PolicyNetwork,
    params: PolicyParams,
    windows: jax.Array,
  ) -> jax.Array:
    """The gradient of the actions' likelihood, [B, L, C], in their channels alone."""
    channels = model.action_channels

    def total(actions: jax.Array) -> jax.Array:
      moved = windows.at[..., channels].set(actions)
      decoded = model.observations_and_actions(model_params, moved)
      return self.log_likelihoods(policy, params, *decoded).sum()

    gradient = jax.grad(total)(windows[..., channels])
    if self.normalize:
      gradient /= jnp.linalg.norm(gradient, axis=(1, 2), keepdims=True) + 1e-8
    return jnp.zeros_like(windows).at[..., channels].set(gradient)

  def weight(self, sigma: Any, number: Any, steps: int) -> jax.Array:
    """The factor on the direction, at step `number` of `steps`."""
    wave = self.sine_weight * jnp.sin(jnp.pi * (number + 1) / steps)
    return self.strength * (1 - number / steps + wave) * (sigma > self.noise_floor)
