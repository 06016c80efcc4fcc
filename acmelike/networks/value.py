"""A state-value network."""

import haiku as hk
import jax

from acmelike.components import component
from acmelike.core import Key
from acmelike.networks.observations import Features
from acmelike.networks.precision import Precision
from acmelike.networks.torsos import (
  ConvTorso,
  MLPTorso,
  Torso,
  hidden_features,
  output_layer,
)


@component
class ValueNetwork:
  """Maps a policy's features to one number. It shares only a policy's memory."""

  torso: Torso = MLPTorso
  image_torso: Torso = ConvTorso
  precision: Precision = 'float32'

  def _forward(self, features: Features) -> jax.Array:
    hidden = hidden_features(self.torso, self.image_torso, features, self.precision)
    return output_layer(hidden, 1, gain=1.0)[:, 0]

  def init(self, key: Key, features: Features) -> hk.Params:
    return hk.transform(self._forward).init(key, features)

  def apply(self, weights: hk.Params, features: Features) -> jax.Array:
    """Returns values [B]."""
    return hk.transform(self._forward).apply(weights, None, features)
