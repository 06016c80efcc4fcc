"""A diffusion model of short runs of steps (Jackson et al. 2024, arXiv 2404.06356)."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
from acmelike.core import EnvironmentSpec, EpisodeTotals, Key, Step, Tree
from acmelike.errors import UsageError
from acmelike.maths import edm
from acmelike.networks import heads
from acmelike.networks.unet import UNet

_ACTION_BOUND = 0.999  # Its arctanh is 3.8.


class ModelParams(NamedTuple):
  weights: hk.Params
  mean: jax.Array  # [C], over the training windows' steps.
  std: jax.Array  # [C]. 0 for a constant channel, which then decodes exactly.


@component
class TrajectoryModel:
  """Models *windows* [L, C]: standardised steps of (s, arctanh a, reward, terminal).

  Actions are scaled to have their bounds at -1 and 1. Costs are not modelled.

  Attributes:
    spec: the environment's: real-valued observations, and bounded continuous actions.
    length: L. A window gives at most L - 1 transitions, or L if the last terminates.
    network: maps windows and their noise levels to windows, within `hk.transform`.
  """

  spec: EnvironmentSpec
  length: Count = 8
  network: Callable[[jax.Array, jax.Array], jax.Array] = dataclasses.field(
    default_factory=UNet
  )

  def __post_init__(self) -> None:
    heads.require_bounded_real_actions(self.spec.actions, 'A trajectory model')
    for leaf in jax.tree.leaves(self.spec.observations):
      if leaf.dtype.kind != 'f':
        raise UsageError(
          'A trajectory model needs real-valued observations, and these hold '
          f'{leaf.dtype}{list(leaf.shape)}.'
        )
    if self.length < 2:
      raise UsageError('TrajectoryModel.length must be at least 2.')

  @functools.cached_property
  def _head(self) -> heads.GaussianHead:
    return heads.GaussianHead(self.spec.actions, 0.0, bounded_mean=False)

  @property
  def _sizes(self) -> list[int]:
    return [math.prod(x.shape) for x in jax.tree.leaves(self.spec.observations)]

  @property
  def action_channels(self) -> slice:
    start = sum(self._sizes)
    return slice(start, start + math.prod(self.spec.actions.shape))

  @property
  def window_shape(self) -> tuple[int, int]:
    return self.length, self.action_channels.stop + 2

  def init(self, key: Key) -> ModelParams:
    """With statistics that change nothing."""
    blank = jnp.zeros((1, *self.window_shape))
    weights = hk.transform(self.network).init(key, blank, jnp.zeros(1))
    return ModelParams(weights, mean=blank[0, 0], std=blank[0, 0] + 1)

  def denoiser(self, weights: hk.Params) -> edm.Denoiser:
    network = functools.partial(hk.transform(self.network).apply, weights, None)
    return functools.partial(edm.precondition, network)

  def channels(self, steps: Step) -> jax.Array:
    """[B, L, C], not yet standardised, of steps [B, L, ...]."""
    shape = steps.reward.shape
    raw_actions = self._head.to_raw_actions(steps.action.reshape(math.prod(shape), -1))
    actions = jnp.arctanh(raw_actions.clip(-_ACTION_BOUND, _ACTION_BOUND))
    observations = jax.tree.leaves(steps.observation)
    columns = *observations, actions, steps.reward, steps.discount == 0
    return jnp.concatenate([x.reshape(*shape, -1) for x in columns], 2, dtype=float)

  def encode(self, params: ModelParams, steps: Step) -> jax.Array:
    return (self.channels(steps) - params.mean) / jnp.where(params.std, params.std, 1)

  def observations_and_actions(
    self, params: ModelParams, windows: jax.Array
  ) -> tuple[Tree, jax.Array]:
    """As the environment has them, [B, L, ...]."""
    channels = windows * params.std + params.mean
    specs, structure = jax.tree.flatten(self.spec.observations)
    columns = jnp.split(channels, np.cumsum(self._sizes), axis=2)[:-1]
    leaves = [
      leaf.reshape(*channels.shape[:2], *spec.shape)
      for leaf, spec in zip(columns, specs, strict=True)
    ]
    actions = self._head.to_action(jnp.tanh(channels[..., self.action_channels]))
    return jax.tree.unflatten(structure, leaves), actions

  def decode(self, params: ModelParams, windows: jax.Array) -> Step:
    """Steps [B, L, ...]: each window is one episode, and then padding.

    It ends at its first terminal step. Without one it is truncated a step early, since
    the last has no successor.
    """
    observations, actions = self.observations_and_actions(params, windows)
    reward, flag = jnp.unstack((windows * params.std + params.mean)[..., -2:], axis=2)
    time, terminal = np.arange(self.length), flag > 0.5
    end = jnp.where(terminal.any(axis=1), terminal.argmax(axis=1), self.length - 2)
    successors = np.minimum(time + 1, self.length - 1)
    zeros = jnp.zeros_like(reward)
    steps = Step(
      observation=observations,
      action=actions,
      reward=reward,
      cost=zeros,
      discount=1 - terminal.astype(reward.dtype),
      last=time == end[:, None],
      next_observation=jax.tree.map(lambda x: x[:, successors], observations),
      episode=EpisodeTotals(
        reward.cumsum(axis=1), zeros, (zeros + time + 1).astype(jnp.int32)
      ),
      extras=(),
    )

    def pad(x: jax.Array) -> jax.Array:
      inside = (time <= end[:, None]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
      return jnp.where(inside, x, jnp.zeros_like(x))

    return jax.tree.map(pad, steps)
