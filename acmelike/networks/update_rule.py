"""The networks of a learned update rule (Oh et al. 2020), and of its agents."""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Key
from acmelike.networks import torsos
from acmelike.networks.observations import Features

_NUM_INPUTS = 5  # Before the two that tell the time.


class RuleInputs(NamedTuple):
  """What a rule sees of B sequences of T steps: no observation, and no action."""

  reward: Any  # [B, T]
  last: Any  # [B, T]: the episode ended on this step.
  probability: Any  # [B, T]: of the action taken.
  prediction: Any  # [B, T, m]: y(s_t), which sums to 1.
  next_prediction: Any  # [B, T, m]
  age: Any  # The agent's updates so far, n.
  lifetime: Any  # All that it will have, N.
  truncated: Any = False  # [B, T]: it ended by a time limit, so a value follows.


class RuleTargets(NamedTuple):
  policy: Any  # [B, T]: pi_hat, which takes the place of the advantage.
  prediction_logits: Any  # [B, T, m]: of y_hat.


@component
class UpdateRule:
  """A GRU that runs backward in time, and starts anew at each episode's end.

      x_t = [r_t, d_t, pi(a_t | s_t), e(y(s_t)), (1 - d_t) e(y(s_t+1))]
      h_t = GRU((1 - d_t) h_t+1, x_t),    pi_hat_t and y_hat_t from relu(h_t)

  A truncation is like the end of a rollout: it starts the GRU anew, and in x_t, d is 0.

  Attributes:
    hidden_size: of the GRU.
    prediction_size: m, the length of an agent's prediction y.
    embedding_size: of the hidden layer of e, which maps a prediction to one number.
    time_aware: also give it n / N and log N (Jackson et al. 2024).
  """

  hidden_size: Count = 256
  prediction_size: Count = 8
  embedding_size: Count = 16
  time_aware: bool = False

  def init(self, key: Key) -> hk.Params:
    one, y = jnp.ones((1, 1)), jnp.ones((1, 1, self.prediction_size))
    blank = RuleInputs(one, one > 0, one, y, y, age=0, lifetime=1)
    return hk.transform(self._forward).init(key, blank)

  def apply(self, weights: hk.Params, inputs: RuleInputs) -> RuleTargets:
    return hk.transform(self._forward).apply(weights, None, inputs)

  def _forward(self, inputs: RuleInputs) -> RuleTargets:
    embed = hk.nets.MLP([self.embedding_size, 1], name='embedding')
    now, after = embed(jnp.stack([inputs.prediction, inputs.next_prediction]))[..., 0]
    terminal = inputs.last & jnp.logical_not(inputs.truncated)
    columns = [inputs.reward, terminal, inputs.probability, now, ~terminal * after]
    if self.time_aware:
      columns += [inputs.age / inputs.lifetime, jnp.log(inputs.lifetime)]
    x = jnp.stack([jnp.broadcast_to(c, now.shape).T for c in columns], axis=-1)
    gru = hk.GRU(self.hidden_size, name='gru')

    def step_back(each: Any, later: jax.Array) -> tuple[jax.Array, jax.Array]:
      x_t, last_t = each
      return gru(x_t, later * ~last_t[:, None])

    beyond = jnp.zeros((len(now), self.hidden_size), x.dtype)
    hidden, _ = hk.dynamic_unroll(step_back, (x, inputs.last.T), beyond, reverse=True)
    hidden = jax.nn.relu(hidden)
    pi_hat = hk.Linear(1, name='policy_target')(hidden)[..., 0].T
    y_hat = hk.Linear(self.prediction_size, name='prediction_target')(hidden)
    return RuleTargets(policy=pi_hat, prediction_logits=y_hat.swapaxes(0, 1))


def rule_with_shapes(shapes: dict[str, tuple[int, ...]]) -> UpdateRule | None:
  """The rule whose weights have these shapes, by path; None if they are no rule's."""
  match shapes.get('gru/w_i'), shapes.get('embedding/~/linear_0/w'):
    case (num_inputs, gates), (prediction_size, embedding_size):
      is_aware = num_inputs > _NUM_INPUTS
      return UpdateRule(gates // 3, prediction_size, embedding_size, is_aware)
  return None


@component
class PredictionNetwork:
  """Maps a policy's features to the logits of y, whose meaning the rule decides."""

  torso: torsos.Torso = torsos.MLPTorso
  image_torso: torsos.Torso = torsos.ConvTorso

  def _forward(self, features: Features, size: int) -> jax.Array:
    hidden = torsos.apply_torsos(self.torso, self.image_torso, features)
    return torsos.output_layer(hidden, size, gain=0.01)

  def init(self, key: Key, features: Features, size: int) -> hk.Params:
    return hk.transform(self._forward).init(key, features, size)

  def apply(self, weights: hk.Params, features: Features, size: int) -> jax.Array:
    """Returns logits [B, size]."""
    return hk.transform(self._forward).apply(weights, None, features, size)
