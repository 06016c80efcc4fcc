"""The reward and the cost of mjx_crane.gin. JAX traces both."""

import gin
import jax.numpy as jnp


@gin.configurable
def near_target(model, data, action, next_data):
  cart = next_data.xpos[model.body('cart').id]
  target = next_data.site_xpos[model.site('target').id]
  return 1 - jnp.abs(cart[0] - target[0]) / 2


@gin.configurable
def swung_too_far(model, data, action, next_data, max_swing=0.2):
  swing = next_data.qpos[model.joint('swing').qposadr[0]]  # In radians.
  return jnp.abs(swing) > max_swing
