"""A stochastic policy for any supported observations and actions."""

import functools
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from acmelike.components import Positive, component
from acmelike.core import EnvironmentSpec, Key, Tree, zeros_like_spec
from acmelike.errors import UsageError
from acmelike.maths import Moments
from acmelike.networks import heads
from acmelike.networks.distributions import Distribution
from acmelike.networks.observations import Features, to_features, to_table_rows
from acmelike.networks.torsos import ConvTorso, MLPTorso, Torso, apply_torsos


class PolicyParams(NamedTuple):
  """All that acting needs, so that weights and statistics always travel together."""

  weights: hk.Params
  statistics: Moments | None  # Of the real-valued observations.


class EpsilonGreedyParams(NamedTuple):
  policy: PolicyParams  # Its logits are action values.
  epsilon: jax.Array  # The chance of a random action.


@component
class PolicyNetwork:
  """Maps observations to a distribution: categorical, or Gaussian with a free std.

  A *sample* is a draw from that distribution; an *action* is a sample scaled and
  clipped to the environment's bounds. Learners work with samples.

  Attributes:
    spec: the environment's.
    torso: constructs the haiku module between the inputs and the output layer.
    image_torso: constructs the module that each image passes through first.
    initial_log_std: for continuous actions, whose bounds are at -1 and 1.
    bounded_mean: keep the mean within the bounds, by tanh, and the log std from -5
      to 2. This suits learning from logged actions.
    normalize_observations: standardise real-valued observations.
    observation_statistics: by these moments at first. Learners that act update them.
    observation_clip: the largest magnitude of a standardised observation, if any.
    tabular: in place of torsos, this network and its critics are tables with a row
      for each possible observation.
    head: in place of the 'plain' output layer, a 'dueling' one for action values, or
      for real actions a 'squashed' Gaussian whose spread depends on the observation.
  """

  spec: EnvironmentSpec
  torso: Torso = MLPTorso
  image_torso: Torso = ConvTorso
  initial_log_std: float = 0.0
  bounded_mean: bool = False
  normalize_observations: bool = False
  observation_statistics: Moments | None = None
  observation_clip: Positive | None = 10.0
  tabular: bool = False
  head: heads.HeadKind = 'plain'

  @property
  def is_discrete(self) -> bool:
    return isinstance(self._head, heads.CategoricalHead)

  @functools.cached_property
  def _head(self) -> heads.CategoricalHead | heads.GaussianHead:
    return heads.make_head(
      self.spec.actions, self.head, self.initial_log_std, self.bounded_mean
    )

  def _forward(self, features: Features) -> Distribution:
    hidden = apply_torsos(self.torso, self.image_torso, features)
    return self._head.distribution(hidden, features.action_mask)

  def blank_features(self) -> Features:
    """A batch of one, from which to initialise a network."""
    return self._raw_features(zeros_like_spec(self.spec.observations, (1,)))

  def _raw_features(self, observations: Tree) -> Features:
    spec = self.spec.observations
    rows = to_table_rows(spec, observations) if self.tabular else None
    return to_features(spec, observations)._replace(table_rows=rows)

  def init(self, key: Key) -> PolicyParams:
    blank = self.blank_features()
    statistics = self.observation_statistics or Moments.empty(
      blank.quantities.shape[1:]
    )
    return PolicyParams(
      weights=hk.transform(self._forward).init(key, blank),
      statistics=statistics if self.normalize_observations else None,
    )

  def features(self, params: PolicyParams, observations: Tree) -> Features:
    """What this network and critics take for raw observations [B, ...]."""
    features = self._raw_features(observations)
    if params.statistics is None:
      return features
    scores = (features.quantities - params.statistics.mean) / params.statistics.std
    if clip := self.observation_clip:
      scores = jnp.clip(scores, -clip, clip)
    return features._replace(quantities=scores)

  def apply(self, weights: hk.Params, features: Features) -> Distribution:
    return hk.transform(self._forward).apply(weights, None, features)

  def update_statistics(self, params: PolicyParams, observations: Tree) -> PolicyParams:
    """Takes in raw observations [B, ...].

    Call it after learning from them: until then, the policy must stay the one that
    acted on them.
    """
    if params.statistics is None:
      return params
    quantities = to_features(self.spec.observations, observations).quantities
    return params._replace(statistics=params.statistics.update(quantities))

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> jax.Array:
    """Noise for the distribution's `sample`."""
    return self._head.draw_noise(key, batch_shape)

  def to_action(self, sample: jax.Array) -> jax.Array:
    return self._head.to_action(sample)

  def to_samples(self, actions: jax.Array) -> jax.Array:
    """The samples [B, D] that give these actions [B, ...]."""
    return self._head.to_samples(actions)

  def with_samples(self, features: Features, samples: jax.Array) -> Features:
    """What a critic of actions takes: the features, and samples [B, D] beside them."""
    if self.tabular:
      raise UsageError('PolicyNetwork.tabular cannot serve a critic of actions.')
    both = [features.quantities, self._head.as_input(samples)]
    return features._replace(quantities=jnp.concatenate(both, axis=1))
