"""IDQL's networks: a diffusion model of the data's actions, and their critics."""

import dataclasses
import functools
import math
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, component
from acmelike.core import EnvironmentSpec, Key, Tree
from acmelike.errors import UsageError
from acmelike.maths import DDPM, ExpectileLoss, ValueLoss
from acmelike.maths.ddpm import NoisePredictor
from acmelike.networks import heads
from acmelike.networks.observations import Features
from acmelike.networks.policy import PolicyNetwork, PolicyParams
from acmelike.networks.precision import Precision, computing_in
from acmelike.networks.statistics import ObservationStatistics
from acmelike.networks.value import ValueNetwork


class DiffusionParams(NamedTuple):
  behaviour: PolicyParams  # The moving average of the diffusion model.
  critics: tuple[Tree, Tree]  # The target networks of Q1 and Q2.
  value: Tree


@component
class ResidualNoiseNetwork:
  """Predicts the noise in an action (Hansen-Estruch et al. 2023, appendix G).

  Attributes:
    width: of the residual stream. Each block is four times as wide inside.
    num_blocks: each is dropout, layer norm and two layers, added to its input.
    time_features: learned sines and cosines of the step's index.
    dropout: in training alone.
  """

  width: Count = 256
  num_blocks: Count = 3
  time_features: Count = 128
  dropout: Fraction = 0.1
  precision: Precision = 'float32'

  def __post_init__(self) -> None:
    if self.dropout == 1:
      raise UsageError('ResidualNoiseNetwork.dropout must be below 1.')

  def __call__(
    self, noisy: jax.Array, index: jax.Array, states: jax.Array, is_training: bool
  ) -> jax.Array:
    """Within `hk.transform`: [B, D] of `noisy`; the others are [B, ...] or [1, ...]."""
    init = hk.initializers.RandomNormal(0.2)
    rates = hk.get_parameter('rates', (math.ceil(self.time_features / 2),), init=init)
    angles = 2 * math.pi * index[:, None] * rates
    time = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=1)
    with computing_in(self.precision) as dtype:
      time = hk.nets.MLP([self.width] * 2, activation=jax.nn.silu)(time.astype(dtype))
      context = [jnp.broadcast_to(x, (len(noisy), x.shape[1])) for x in (states, time)]
      x = hk.Linear(self.width)(jnp.concatenate([noisy, *context], axis=1, dtype=dtype))
      for _ in range(self.num_blocks):
        drops = is_training and self.dropout
        inner = hk.dropout(hk.next_rng_key(), self.dropout, x) if drops else x
        inner = hk.LayerNorm(-1, create_scale=True, create_offset=True)(inner)
        x += hk.nets.MLP([4 * self.width, self.width], activation=jax.nn.silu)(inner)
    return hk.Linear(noisy.shape[1], name='output')(jax.nn.silu(x.astype(noisy.dtype)))


@component
class DiffusionPolicy:
  """What an `IDQLLearner` trains and a `DiffusionActor` acts by.

  Observations are standardised, and actions scaled, as a `PolicyNetwork` has them.

  Attributes:
    spec: the environment's: bounded continuous actions, and no images.
    observation_statistics: the dataset's.
    diffusion: the noise schedule.
    value_network: the architecture of V and of each Q.
    value_loss: what V minimises, which also sets the weights of implicit resampling.
  """

  spec: EnvironmentSpec
  observation_statistics: ObservationStatistics | None = None
  diffusion: DDPM = dataclasses.field(default_factory=DDPM)
  network: ResidualNoiseNetwork = dataclasses.field(
    default_factory=ResidualNoiseNetwork
  )
  value_network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  value_loss: ValueLoss = dataclasses.field(default_factory=ExpectileLoss)

  def __post_init__(self) -> None:
    heads.require_bounded_real_actions(self.spec.actions, 'IDQL')
    if jax.eval_shape(self.spaces.blank_features).images:
      raise UsageError('IDQL takes no images, and these observations hold one.')

  @functools.cached_property
  def spaces(self) -> PolicyNetwork:
    """For its features, raw actions and actions. It has no weights here."""
    return PolicyNetwork(self.spec, observation_statistics=self.observation_statistics)

  @property
  def action_size(self) -> int:
    return math.prod(self.spec.actions.shape)

  def init(self, key: Key) -> PolicyParams:
    """The diffusion model's."""
    blank = jnp.zeros((1, self.action_size)), jnp.zeros(1, int)
    states = _flat(self.spaces.blank_features())
    weights = hk.transform(self.network).init(key, *blank, states, False)
    return PolicyParams(weights, self.spaces.initial_statistics())

  def predictor(
    self, weights: hk.Params, features: Features, dropout_key: Key | None = None
  ) -> NoisePredictor:
    """The model in these states, [B, ...] or [1, ...]."""
    return functools.partial(
      hk.transform(self.network).apply,
      weights,
      dropout_key,
      states=_flat(features),
      is_training=dropout_key is not None,
    )


def _flat(features: Features) -> jax.Array:
  return jnp.concatenate([features.continuous, features.categories], axis=1)
