"""The network of the Disco103 update rule (Oh et al. 2025), for its published weights.

An LSTM reads a sequence backwards, and gives targets for the agent's policy and
predictions. A second LSTM takes one step at each update, and gates the first's output.
Every layer is shared between actions, so the rule serves any number of them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import rlax

from acmelike.networks.distributions import IMPOSSIBLE

PREDICTION_SIZE = 600
_SEQUENCE_SIZE, _LIFETIME_SIZE = 256, 128
_READERS = 'sequence', 'lifetime'  # Each LSTM has its own layers to embed the inputs.
_EMBEDDINGS = {
  'y/0': (PREDICTION_SIZE, 16),
  'y/1': (16, 1),
  'z/0': (PREDICTION_SIZE, 16),
  'z/1': (16, 1),
  'actions/0': (2 * 9, 16),
  'actions/1': (2 * 16, 2),
}
# The inputs and outputs of each layer.
LAYERS = {
  **{f'{x}/{name}': sizes for x in _READERS for name, sizes in _EMBEDDINGS.items()},
  'sequence/lstm': (27 + _SEQUENCE_SIZE, 4 * _SEQUENCE_SIZE),
  'gate': (_LIFETIME_SIZE, _SEQUENCE_SIZE),
  'target/y': (_SEQUENCE_SIZE, PREDICTION_SIZE),
  'target/z': (_SEQUENCE_SIZE, PREDICTION_SIZE),
  'target/policy/0': (2 * (_SEQUENCE_SIZE + 2), 16),
  'target/policy/1': (16, 1),
  'lifetime/output': (_SEQUENCE_SIZE, 1),
  'lifetime/step': (27 + 2, 16),
  'lifetime/lstm': (16 + _LIFETIME_SIZE, 4 * _LIFETIME_SIZE),
}

DiscoWeights = dict[str, dict[str, jax.Array]]  # For each of `LAYERS`, 'w' and 'b'.


class LSTMState(NamedTuple):
  hidden: jax.Array
  cell: jax.Array


class Reading(NamedTuple):
  """All that the rule takes from one network's outputs at an observation."""

  logits: jax.Array  # [..., A]: the policy's.
  q: jax.Array  # [..., A]
  y: dict[str, jax.Array]  # From `embed`, each [...].
  z: dict[str, jax.Array]  # Likewise, each [..., A].


class Readings(NamedTuple):
  online: Reading
  target: Reading

  def expected(self, x: jax.Array) -> jax.Array:
    """Of x [..., A] under the online policy, also if x is the target network's."""
    return jnp.sum(jax.nn.softmax(self.online.logits) * x, axis=-1)

  @property
  def allowed(self) -> jax.Array:
    return self.online.logits > IMPOSSIBLE


class Inputs(NamedTuple):
  """One sequence. Leaves: [T], or [T, A] with a number for each action."""

  before: Readings
  after: Readings  # At the true next observation.
  behaviour_logits: jax.Array
  action: jax.Array
  reward: jax.Array
  continues: jax.Array  # False at a termination, and true at a truncation.
  stops: jax.Array  # The later steps must not count for this one.
  advantage: jax.Array
  standard_advantage: jax.Array
  action_advantages: jax.Array
  standard_action_advantages: jax.Array


class Targets(NamedTuple):
  """Logits, towards which the agent moves."""

  policy: jax.Array  # [T, A]
  y: jax.Array  # [T, PREDICTION_SIZE]
  z: jax.Array  # The same, for the action that was taken.


def lstm_step(gates: jax.Array, cell: jax.Array) -> LSTMState:
  """From the four gates' linear inputs [..., 4 H], ordered and biased as in haiku."""
  write, content, keep, show = jnp.split(gates, 4, axis=-1)
  cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(content)
  return LSTMState(jax.nn.sigmoid(show) * jnp.tanh(cell), cell)


def new_lifetime() -> LSTMState:
  return LSTMState(jnp.zeros(_LIFETIME_SIZE), jnp.zeros(_LIFETIME_SIZE))


def embed(weights: DiscoWeights, kind: str, logits: jax.Array) -> dict[str, jax.Array]:
  """For each LSTM, one number [...] for a prediction of the kind 'y' or 'z'."""
  probabilities = jax.nn.softmax(logits)

  def by(reader: str) -> jax.Array:
    hidden = jax.nn.relu(_linear(weights[f'{reader}/{kind}/0'], probabilities))
    return _linear(weights[f'{reader}/{kind}/1'], hidden)[..., 0]

  return {reader: by(reader) for reader in _READERS}


def targets(
  weights: DiscoWeights, lifetime: LSTMState, inputs: Inputs
) -> tuple[Targets, jax.Array]:
  """One sequence's targets, and what each step tells the lifetime's LSTM, [T, 16]."""
  steps, actions = _features(weights, 'sequence', inputs)

  def back(state: LSTMState, step: tuple) -> tuple[LSTMState, jax.Array]:
    features, stops = step
    hidden, cell = (jnp.where(stops, 0, x) for x in state)
    state = lstm_step(_linear(weights['sequence/lstm'], features, hidden), cell)
    return state, state.hidden

  blank = LSTMState(*jnp.zeros((2, _SEQUENCE_SIZE)))
  _, outputs = jax.lax.scan(back, blank, (steps, inputs.stops), reverse=True)
  outputs *= _linear(weights['gate'], lifetime.hidden)

  allowed = inputs.before.allowed
  repeated = jnp.broadcast_to(outputs[:, None], (*allowed.shape, _SEQUENCE_SIZE))
  both = jnp.concatenate([repeated, actions], axis=-1)
  hidden = _across_actions(weights['target/policy/0'], both, allowed)
  policy = _linear(weights['target/policy/1'], hidden)[..., 0]
  y, z = _linear(weights['target/y'], outputs), _linear(weights['target/z'], outputs)

  reports = _linear(
    weights['lifetime/step'],
    _features(weights, 'lifetime', inputs)[0],
    _linear(weights['lifetime/output'], outputs),
    embed(weights, 'y', y)['lifetime'][:, None],
  )
  return Targets(jnp.where(allowed, policy, IMPOSSIBLE), y, z), reports


def aged(weights: DiscoWeights, lifetime: LSTMState, report: jax.Array) -> LSTMState:
  """After an update, given the mean [16] of what its steps told."""
  gates = _linear(weights['lifetime/lstm'], report, lifetime.hidden)
  return lstm_step(gates, lifetime.cell)


def _features(
  weights: DiscoWeights, reader: str, inputs: Inputs
) -> tuple[jax.Array, jax.Array]:
  """Of each step, [T, 27], and of each action, [T, A, 2]. The weights fix the order."""
  (online, target), squash = inputs.before, rlax.signed_logp1
  ends, allowed = (inputs.before, inputs.after), inputs.before.allowed
  is_taken = jax.nn.one_hot(inputs.action, allowed.shape[-1])
  logits = online.logits, inputs.behaviour_logits, target.logits
  pi, behaviour, target_pi = map(jax.nn.softmax, logits)

  def taken(x: jax.Array) -> jax.Array:
    return jnp.sum(is_taken * x, axis=-1)

  def of_z(*zs: jax.Array) -> list[jax.Array]:
    """Given one network's z before the step and after it."""
    pairs = list(zip(ends, zs, strict=True))
    best = [jnp.max(z, axis=-1, where=x.allowed, initial=-jnp.inf) for x, z in pairs]
    return [taken(zs[0]), *(x.expected(z) for x, z in pairs), *best]

  columns = [pi, behaviour, target_pi, online.z[reader], target.z[reader]]
  columns += [squash(target.q), squash(inputs.action_advantages)]
  actions = jnp.stack([*columns, inputs.standard_action_advantages, is_taken], axis=-1)
  for layer in range(2):
    actions = _across_actions(weights[f'{reader}/actions/{layer}'], actions, allowed)

  columns = [
    taken(pi),
    taken(behaviour),
    squash(inputs.reward),
    inputs.continues.astype(float),
    *(squash(x.expected(x.online.q)) for x in ends),
    squash(inputs.advantage),
    inputs.standard_advantage,
    taken(target_pi),
    *(x.online.y[reader] for x in ends),
    *(x.target.y[reader] for x in ends),
    *of_z(*(x.online.z[reader] for x in ends)),
    *of_z(*(x.target.z[reader] for x in ends)),
    *(x.mean(axis=-1, where=allowed) for x in jnp.unstack(actions, axis=-1)),
    *map(taken, jnp.unstack(actions, axis=-1)),
  ]
  return jnp.stack(columns, axis=-1), actions


def _across_actions(layer: dict, x: jax.Array, allowed: jax.Array) -> jax.Array:
  """A ReLU layer on each action's features [T, A, C], beside their mean."""
  mean = x.mean(axis=1, keepdims=True, where=allowed[..., None])
  return jax.nn.relu(_linear(layer, x, jnp.broadcast_to(mean, x.shape)))


def _linear(layer: dict, *inputs: jax.Array) -> jax.Array:
  return jnp.concatenate(inputs, axis=-1) @ layer['w'] + layer['b']
