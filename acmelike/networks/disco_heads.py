"""What an agent of the Disco103 rule predicts, beside its policy."""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import rlax

from acmelike.components import Count, component
from acmelike.core import Key
from acmelike.networks.dense import Dense
from acmelike.networks.disco_rule import PREDICTION_SIZE, lstm_step
from acmelike.networks.observations import Features
from acmelike.networks.policy import PolicyNetwork
from acmelike.networks.torsos import hidden_features, output_layer

# Q is a distribution over the whole numbers in this range, in a squashed unit.
_SUPPORT = {'min_value': -300.0, 'max_value': 300.0, 'num_bins': 601}
_USUAL_INIT = hk.initializers.VarianceScaling()
_SMALL_INIT = hk.initializers.TruncatedNormal(0.01)


class Outputs(NamedTuple):
  """Logits, for N observations and K actions at each, of the A that there are."""

  policy: jax.Array  # [N, A]
  y: jax.Array  # [N, 600]
  z: jax.Array  # [N, K, 600]
  q: jax.Array  # [N, K, 601]
  next_policy: jax.Array  # [N, K, A]


def to_value(logits: jax.Array) -> jax.Array:
  """[..., 601] becomes [...]: the mean, with the squashing undone."""
  mean = rlax.transform_from_2hot(jax.nn.softmax(logits), **_SUPPORT)
  return rlax.signed_parabolic(mean)


def to_two_hot(values: jax.Array) -> jax.Array:
  """The probabilities [..., 601] of two neighbours, which stand for these values."""
  return rlax.transform_to_2hot(rlax.signed_hyperbolic(values), **_SUPPORT)


@component
class DiscoHeads:
  """Layers on the policy's torso, which they train too. Acting needs none of them.

  y is a linear layer. For the others, an LSTM starts from the torso's features, and
  takes one step on the action.

  Attributes:
    model_size: of that LSTM.
    hidden_size: of the one ReLU layer between it and each output.
  """

  model_size: Count = 128
  hidden_size: Count = 128

  def init(self, key: Key, policy: PolicyNetwork, weights: hk.Params) -> hk.Params:
    """`weights` are the policy's."""
    logits, hidden = _policy_and_hidden(policy, weights, policy.blank_features())
    return hk.transform(self._forward).init(key, logits, hidden, None)

  def apply(
    self,
    policy: PolicyNetwork,
    weights: tuple[hk.Params, hk.Params],
    features: Features,
    actions: jax.Array | None = None,
  ) -> Outputs:
    """By the policy's weights and its own, for `actions` [N, K], or else for all."""
    logits, hidden = _policy_and_hidden(policy, weights[0], features)
    return hk.transform(self._forward).apply(weights[1], None, logits, hidden, actions)

  def _forward(
    self, logits: jax.Array, hidden: jax.Array, actions: jax.Array | None
  ) -> Outputs:
    size, num_actions = logits.shape
    chosen = (
      jnp.eye(num_actions) if actions is None else jax.nn.one_hot(actions, num_actions)
    )
    cell = Dense(self.model_size, _USUAL_INIT, 'cell')(hidden)
    gates = Dense(4 * self.model_size, _USUAL_INIT, 'gates')(jnp.tanh(cell))
    # The action weighs as much as the whole state, so that it tells from the start.
    init = hk.initializers.TruncatedNormal(1.0)
    by_action = hk.Linear(4 * self.model_size, False, init, name='action')(chosen)
    after = lstm_step(gates[:, None] + by_action, cell[:, None]).hidden

    def head(name: str, width: int, init: Any = _USUAL_INIT) -> jax.Array:
      layer = Dense(self.hidden_size, _USUAL_INIT, f'{name}_hidden')
      x = jax.nn.relu(layer(after.reshape(-1, self.model_size)))
      return Dense(width, init, name)(x).reshape(size, -1, width)

    return Outputs(
      policy=logits,
      y=Dense(PREDICTION_SIZE, _SMALL_INIT, 'y')(hidden),
      z=head('z', PREDICTION_SIZE),
      q=head('q', 601, jnp.zeros),  # Or values would start as noise of several units.
      next_policy=head('next_policy', num_actions),
    )


def _policy_and_hidden(
  policy: PolicyNetwork, weights: hk.Params, features: Features
) -> tuple[jax.Array, Any]:
  """`policy.apply`'s logits [N, A], and the features that they are made from."""

  def forward() -> tuple[jax.Array, Any]:
    hidden = hidden_features(
      policy.torso, policy.image_torso, features, policy.precision
    )
    logits = output_layer(hidden, len(weights['output']['b']), gain=0)
    return policy.masked(logits, features).logits[:, 0], hidden

  return hk.transform(forward).apply(weights, None)
