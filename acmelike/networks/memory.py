"""The recurrent core of a policy: a GRU or an LSTM."""

from typing import Any, Literal, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, component
from acmelike.core.trees import merge_leading_axes
from acmelike.networks.observations import Features
from acmelike.networks.precision import Precision, computing_in
from acmelike.networks.torsos import MLPTorso, Torso, apply_torsos, orthogonal


class History(NamedTuple):
  """B sequences of T steps, as `PolicyNetwork.history` makes them for `unroll`.

  For a burn-in, unroll the first steps, and make their last state the rest's `state`.
  """

  features: Features  # [B, T, ...], from `PolicyNetwork.preprocess`.
  previous: jax.Array  # [B, T, P]: the last action and reward, by `Memory.previous`.
  is_first: jax.Array  # [B, T]: an episode starts here, so the state is reset to 0.
  state: jax.Array  # [B, ...]: the recurrent state before the first step.


def _gru(inputs: jax.Array, recurrent: jax.Array, state: jax.Array) -> jax.Array:
  """Cho et al. 2014, with the reset gate after the product, as in cuDNN."""
  (x_reset, x_update, x_new), (h_reset, h_update, h_new) = (
    jnp.split(x, 3, axis=1) for x in (inputs, recurrent)
  )
  new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
  return (new + jax.nn.sigmoid(x_update + h_update) * (state[:, 0] - new))[:, None]


def _lstm(inputs: jax.Array, recurrent: jax.Array, state: jax.Array) -> jax.Array:
  """With a bias of 1 on the forget gate. The state is the output, then the cell."""
  i, g, f, o = jnp.split(inputs + recurrent, 4, axis=1)
  cell = jax.nn.sigmoid(f + 1) * state[:, 1] + jax.nn.sigmoid(i) * jnp.tanh(g)
  return jnp.stack([jax.nn.sigmoid(o) * jnp.tanh(cell), cell], axis=1)


# The step, its gates, the vectors in its state, and the gate that keeps them. Haiku's
# cells multiply the inputs inside the loop over time; here that is one product before.
_CELLS = {'gru': (_gru, 3, 1, 1), 'lstm': (_lstm, 4, 2, 2)}


@component
class Memory:
  """An encoder and recurrent layers, which the policy and its critic share.

  Attributes:
    size: of each layer.
    num_layers: each feeds the next, and their outputs are summed.
    encoder: constructs the module between the observation and the first layer.
    grid_torso: if given, constructs the module that each grid of symbols, which is a
      bounded integer array of three axes, passes through before that.
    embedding_size: if given, embeds other discrete inputs and the previous action.
    previous_action: the first layer also gets this.
    previous_reward: and this, as it is. A loaded policy must then be told rewards.
    initial_span: if given, the units begin by keeping their state for from 1 to this
      many steps (Tallec and Ollivier 2018). Otherwise they forget within a few.
  """

  size: Count = 128
  cell: Literal['gru', 'lstm'] = 'gru'
  num_layers: Count = 1
  encoder: Torso = MLPTorso
  grid_torso: Torso | None = None
  embedding_size: Count | None = None
  previous_action: bool = True
  previous_reward: bool = False
  initial_span: Count | None = None

  def initial_state(self) -> jax.Array:
    return jnp.zeros((self.num_layers, _CELLS[self.cell][2], self.size))

  def previous(self, actions: jax.Array, rewards: jax.Array) -> jax.Array:
    """[..., P], from actions as inputs [..., A] and rewards [...]."""
    inputs = [actions if self.previous_action else actions[..., :0]]
    inputs += [rewards[..., None]] if self.previous_reward else []
    return jnp.concatenate(inputs, axis=-1)

  def unroll(
    self, history: History, image_torso: Torso, precision: Precision
  ) -> tuple[jax.Array, jax.Array]:
    """Within haiku: the outputs [B, T, size], and the state after each step."""
    features, previous, is_first = jax.tree.map(
      lambda x: jnp.swapaxes(x, 0, 1), history[:3]
    )
    with hk.name_scope('memory'), computing_in(precision) as dtype:
      features, previous = merge_leading_axes((features, previous))
      inputs = self._encode(features, previous, image_torso, dtype)
      inputs, outputs, states = inputs.reshape(*is_first.shape, -1), [], []
      for layer in range(self.num_layers):
        first = history.state[:, layer].astype(dtype)
        states.append(self._layer(f'layer_{layer}', inputs, is_first, first))
        outputs.append(inputs := states[-1][:, :, 0])
    results = sum(outputs), jnp.stack(states, axis=2)
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1).astype(jnp.float32), results)

  def _encode(
    self, features: Features, previous: jax.Array, image_torso: Torso, dtype: Any
  ) -> jax.Array:
    def embed(one_hot: jax.Array) -> jax.Array:
      one_hot = one_hot.astype(dtype)
      if not (self.embedding_size and one_hot.size):
        return one_hot
      return hk.Linear(self.embedding_size, with_bias=False, name='embedding')(one_hot)

    grids = [grid.one_hot(dtype) for grid in features.grids]
    if self.grid_torso:
      grids = [self.grid_torso()(grid) for grid in grids]
    inputs = [embed(features.categories), *(x.reshape(len(x), -1) for x in grids)]
    features = features._replace(categories=jnp.concatenate(inputs, axis=1))
    hidden: Any = apply_torsos(self.encoder, image_torso, features, dtype)
    action_size = previous.shape[1] - self.previous_reward
    actions, rewards = jnp.split(previous, [action_size], axis=1)
    return jnp.concatenate([hidden, embed(actions), rewards], axis=1, dtype=dtype)

  def _layer(
    self, name: str, inputs: jax.Array, is_first: jax.Array, state: jax.Array
  ) -> jax.Array:
    """The states [T, B, vectors, size] after inputs [T, B, D]."""
    cell, gates, _, forget_gate = _CELLS[self.cell]
    bias = np.zeros((gates, self.size))
    bias[forget_gate] = np.log(np.linspace(1, self.initial_span or 1, self.size))
    glorot = hk.initializers.VarianceScaling(1.0, 'fan_avg')
    b_init = hk.initializers.Constant(bias.ravel())
    with hk.name_scope(name):
      driven = hk.Linear(bias.size, True, glorot, b_init)(merge_leading_axes(inputs))
      shape = self.size, gates * self.size
      weights = hk.get_parameter('recurrent', shape, inputs.dtype, orthogonal(1.0))

    def step(state: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
      state = jnp.where(now[1][:, None, None], 0, state)
      state = cell(now[0], state[:, 0] @ weights, state)
      return state, state

    return jax.lax.scan(step, state, (driven.reshape(*is_first.shape, -1), is_first))[1]
