"""A stochastic policy for any supported observations and actions."""

import functools
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from acmelike.components import Positive, component
from acmelike.core import EnvironmentSpec, Key, Tree, zeros_like_spec
from acmelike.core.trees import merge_leading_axes
from acmelike.errors import UsageError
from acmelike.maths import Moments
from acmelike.networks import heads
from acmelike.networks.distributions import Distribution
from acmelike.networks.memory import History, Memory
from acmelike.networks.observations import Features, to_features, to_table_rows
from acmelike.networks.precision import Precision
from acmelike.networks.torsos import ConvTorso, MLPTorso, Torso, hidden_features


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
    memory: makes it recurrent. Its output is then the features, which `torso` and
      critics take.
    precision: of the hidden layers' arithmetic.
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
  memory: Memory | None = None
  precision: Precision = 'float32'

  def __post_init__(self) -> None:
    if self.tabular and (self.memory or self.precision != 'float32'):
      raise UsageError(
        'PolicyNetwork.tabular has no hidden layers, so it takes no '
        f'{"memory" if self.memory else self.precision}.'
      )

  @property
  def is_discrete(self) -> bool:
    return isinstance(self._head, heads.CategoricalHead)

  @functools.cached_property
  def _head(self) -> heads.CategoricalHead | heads.GaussianHead:
    return heads.make_head(
      self.spec.actions, self.head, self.initial_log_std, self.bounded_mean
    )

  def _forward(self, features: Features) -> Distribution:
    hidden = hidden_features(self.torso, self.image_torso, features, self.precision)
    return self._head.distribution(hidden, features.action_mask)

  def blank_features(self) -> Features:
    """A batch of one, from which to initialise a network."""
    blank = self._blank_senses()
    return (
      _remembered(jnp.zeros((1, self.memory.size)), blank) if self.memory else blank
    )

  def _blank_senses(self) -> Features:
    return self._raw_features(zeros_like_spec(self.spec.observations, (1,)))

  def _raw_features(self, observations: Tree) -> Features:
    spec = self.spec.observations
    rows = to_table_rows(spec, observations) if self.tabular else None
    # A memory's minibatches are gathered and transposed, and one-hot grids are large.
    return to_features(spec, observations, keep_grids=bool(self.memory))._replace(
      table_rows=rows
    )

  def init(self, key: Key) -> PolicyParams:
    blank = self._blank_senses()
    weights = hk.transform(self._forward).init(key, self.blank_features())
    if memory := self.memory:
      step = (
        blank,
        memory.previous(self.no_action()[None], jnp.zeros(1)),
        jnp.zeros(1, bool),
      )
      history = History(
        *jax.tree.map(lambda x: x[None], (*step, memory.initial_state()))
      )
      more = hk.transform(self._unroll).init(jax.random.fold_in(key, 1), history)
      weights = {**weights, **more}
    return PolicyParams(weights, self.initial_statistics())

  def initial_statistics(self) -> Moments | None:
    if not self.normalize_observations:
      return None
    shape = self._blank_senses().quantities.shape[1:]
    return self.observation_statistics or Moments.empty(shape)

  def features(self, params: PolicyParams, observations: Tree) -> Features:
    """What this network and critics take for raw observations [B, ...]."""
    if self.memory:
      raise UsageError(
        'PolicyNetwork.memory needs a RecurrentActor, and PPO or Lagrangian PPO for a '
        'learner. See gin/ppo_recurrent.gin.'
      )
    return self.senses(params, observations)

  def recall(self, weights: hk.Params, history: History) -> tuple[Features, jax.Array]:
    """By the memory: the features [B * T, ...], and its state after each step."""
    outputs, states = hk.transform(self._unroll).apply(weights, None, history)
    return _remembered(*merge_leading_axes((outputs, history.features))), states

  def _unroll(self, history: History) -> tuple[jax.Array, jax.Array]:
    assert self.memory
    return self.memory.unroll(history, self.image_torso, self.precision)

  def senses(self, params: PolicyParams, observations: Tree) -> Features:
    """Raw observations [B, ...], sorted and standardised."""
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

  def as_input(self, samples: jax.Array) -> jax.Array:
    """Samples [B, D] as a network takes them: one-hot, if they are discrete."""
    return self._head.as_input(samples)

  def no_action(self) -> jax.Array:
    """The input that stands for the action before an episode's first."""
    action = jnp.zeros((1, *self.spec.actions.shape))
    return jnp.zeros_like(self.as_input(self.to_samples(action))[0])

  def with_samples(self, features: Features, samples: jax.Array) -> Features:
    """What a critic of actions takes: the features, and samples [B, D] beside them."""
    if self.tabular:
      raise UsageError('PolicyNetwork.tabular cannot serve a critic of actions.')
    both = [features.quantities, self.as_input(samples)]
    return features._replace(quantities=jnp.concatenate(both, axis=1))


def _remembered(outputs: jax.Array, senses: Features) -> Features:
  return Features(outputs, outputs[:, :0], (), senses.action_mask)
