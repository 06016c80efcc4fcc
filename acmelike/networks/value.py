"""A state-value network."""

import haiku as hk
import jax

from acmelike.components import component
from acmelike.core import Key
from acmelike.networks.observations import Features
from acmelike.networks.torsos import (
  ConvTorso,
  MLPTorso,
  Torso,
  apply_torsos,
  output_layer,
)


@component
class ValueNetwork:
  """Maps a policy's features to one number. It shares no weights with the policy."""

  torso: Torso = MLPTorso
  image_torso: Torso = ConvTorso

  def _forward(self, features: Features) -> jax.Array:
    hidden = apply_torsos(self.torso, self.image_torso, features)
    return output_layer(hidden, 1, gain=1.0)[:, 0]

  def init(self, key: Key, features: Features) -> hk.Params:
    return hk.transform(self._forward).init(key, features)

  def apply(self, weights: hk.Params, features: Features) -> jax.Array:
    """Returns values [B]."""
    return hk.transform(self._forward).apply(weights, None, features)
