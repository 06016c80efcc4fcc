"""A state-value network."""

import haiku as hk
import jax

from acmelike.components import component
from acmelike.core import Key
from acmelike.networks import torsos
from acmelike.networks.observations import Features
from acmelike.networks.precision import Precision


@component
class ValueNetwork:
  """Maps a policy's features to one number. It shares only a policy's memory."""

  torso: torsos.Torso = torsos.MLPTorso
  image_torso: torsos.Torso = torsos.ConvTorso
  precision: Precision = 'float32'

  def _forward(self, features: Features) -> jax.Array:
    hidden = torsos.hidden_features(
      self.torso, self.image_torso, features, self.precision
    )
    return torsos.output_layer(hidden, 1, gain=1.0)[:, 0]

  def init(self, key: Key, features: Features) -> hk.Params:
    return hk.transform(self._forward).init(key, features)

  def apply(self, weights: hk.Params, features: Features) -> jax.Array:
    """Returns values [B]."""
    return hk.transform(self._forward).apply(weights, None, features)
