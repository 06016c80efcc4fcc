"""An agent that learns by an update rule (Oh et al. 2020, equation 2)."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from acmelike.components import NonNegative, component
from acmelike.core import Key, Tree, across
from acmelike.errors import UsageError
from acmelike.learners.common.trajectories import TrajectoryBatch, damped_mean
from acmelike.maths import Optimizer
from acmelike.maths.return_scale import ReturnScale
from acmelike.networks import (
  Categorical,
  Features,
  PolicyNetwork,
  PolicyParams,
  PredictionNetwork,
  UpdateRule,
)
from acmelike.networks.update_rule import RuleInputs, RuleTargets

_LEAST_SPREAD = 0.02  # Of pi_hat. What is smaller is mostly the rule's own error.


class RuleAgentState(NamedTuple):
  policy: PolicyParams
  prediction: Tree
  policy_optimizer: Tree
  prediction_optimizer: Tree
  age: jax.Array  # Updates so far.
  lifetime: jax.Array  # Updates in all.
  return_scale: ReturnScale | None = None


@component
class RuleAgent:
  """A policy pi and a prediction y, which each update moves towards a rule's targets:

      mean[ -log pi(a | s) pi_hat + prediction_cost * KL(y(s) || y_hat) ]

  Attributes:
    policy: with discrete actions.
    rule: the network that gives the targets. Its weights are passed to `update`.
    prediction_network: shares no weights with the policy.
    policy_optimizer: its schedule runs over the agent's lifetime.
    prediction_optimizer: likewise.
    prediction_cost: the paper's alpha_y.
    entropy_cost: in the loss, on the policy's entropy. The paper has none.
    normalize_targets: standardise pi_hat in each batch, as A2C does its advantages.
    normalize_returns: give the rule rewards in the unit of a `ReturnScale`, since a
      prediction has a limited range.
    damping: of a tabular prediction's steps, as in `damped_mean`.
  """

  policy: PolicyNetwork
  rule: UpdateRule = dataclasses.field(default_factory=UpdateRule)
  prediction_network: PredictionNetwork = dataclasses.field(
    default_factory=PredictionNetwork
  )
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  prediction_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  prediction_cost: NonNegative = 0.5
  entropy_cost: NonNegative = 0.0
  normalize_targets: bool = False
  normalize_returns: bool = False
  damping: NonNegative = 0.0

  def __post_init__(self) -> None:
    if not self.policy.is_discrete:
      raise UsageError(
        'A learned rule needs discrete actions, since it reads the probability of '
        'each, and this environment has continuous ones. Choose another ENV, or use '
        'gin/a2c.gin or gin/ppo.gin.'
      )

  def init(self, key: Key, lifetime: Any) -> RuleAgentState:
    policy_key, prediction_key = jax.random.split(key)
    policy = self.policy.init(policy_key)
    prediction = self.prediction_network.init(
      prediction_key, self.policy.blank_features(), self.rule.prediction_size
    )
    return RuleAgentState(
      policy=policy,
      prediction=prediction,
      policy_optimizer=self.policy_optimizer.init(policy.weights),
      prediction_optimizer=self.prediction_optimizer.init(prediction),
      age=jnp.int32(0),
      lifetime=jnp.asarray(lifetime, jnp.int32),
      return_scale=ReturnScale.empty() if self.normalize_returns else None,
    )

  def update(
    self, rule_weights: Tree, state: RuleAgentState, batch: TrajectoryBatch
  ) -> tuple[RuleAgentState, RuleTargets]:
    """One update, which is discarded if the agent's lifetime is over."""
    if scale := state.return_scale:
      scale = scale.update(batch.flat.reward, batch.flat.discount)
      state = state._replace(return_scale=scale)
    # Outside the loss, so the targets are constants for the agent's own gradient,
    # and yet a meta-gradient flows through the rule's inputs.
    targets = self.rule.apply(rule_weights, self.rule_inputs(state, batch))
    keep_if_alive = functools.partial(jnp.where, state.age < state.lifetime)
    updated = self.sgd_step(state, batch, targets)
    return jax.tree.map(keep_if_alive, updated, state), targets

  def rule_inputs(self, state: RuleAgentState, batch: TrajectoryBatch) -> RuleInputs:
    steps = batch.sequences

    def predict(features: Features) -> jax.Array:
      logits = self.prediction_logits(state.prediction, features)
      return jax.nn.softmax(logits).reshape(*steps.reward.shape, -1)

    log_probs = self.log_probs(state.policy.weights, batch)
    return RuleInputs(
      reward=steps.reward / (state.return_scale.unit if state.return_scale else 1),
      last=steps.last | (steps.discount == 0),  # Such as at a lost life.
      probability=jnp.exp(log_probs).reshape(steps.reward.shape),
      prediction=predict(batch.features),
      next_prediction=predict(batch.next_features),
      age=state.age,
      lifetime=state.lifetime,
      truncated=steps.last & (steps.discount > 0),
    )

  def sgd_step(
    self, state: RuleAgentState, batch: TrajectoryBatch, targets: RuleTargets
  ) -> RuleAgentState:
    pi_hat = targets.policy.ravel()
    if self.normalize_targets:
      spread = jnp.sqrt(across.variance(pi_hat) + _LEAST_SPREAD**2)
      pi_hat = (pi_hat - across.mean(pi_hat.mean())) / spread

    def loss(weights: Tree, prediction: Tree) -> jax.Array:
      pi = self.policy.apply(weights, batch.features)
      log_probs = pi.log_prob(batch.flat.extras['sample'])
      chex.assert_equal_shape([log_probs, pi_hat])
      gain = jnp.mean(log_probs * pi_hat + self.entropy_cost * pi.entropy())
      log_y = jax.nn.log_softmax(self.prediction_logits(prediction, batch.features))
      log_y_hat = jax.nn.log_softmax(targets.prediction_logits).reshape(log_y.shape)
      kl = jnp.sum(jnp.exp(log_y) * (log_y - log_y_hat), axis=-1)
      return self.prediction_cost * damped_mean(kl, batch, self.damping) - gain

    gradients = jax.grad(loss, argnums=(0, 1))(state.policy.weights, state.prediction)
    progress = state.age / state.lifetime
    weights, policy_optimizer = self.policy_optimizer.step(
      state.policy.weights, state.policy_optimizer, gradients[0], progress
    )
    prediction, prediction_optimizer = self.prediction_optimizer.step(
      state.prediction, state.prediction_optimizer, gradients[1], progress
    )
    return state._replace(
      policy=self.policy.updated(state.policy, weights, batch.flat.observation),
      prediction=prediction,
      policy_optimizer=policy_optimizer,
      prediction_optimizer=prediction_optimizer,
      age=state.age + 1,
    )

  def log_probs(self, weights: Tree, batch: TrajectoryBatch) -> jax.Array:
    """Of the actions taken, [N]."""
    pi = self.policy.apply(weights, batch.features)
    return pi.log_prob(batch.flat.extras['sample'])

  def prediction_logits(self, prediction: Tree, features: Features) -> jax.Array:
    return self.prediction_network.apply(
      prediction, features, self.rule.prediction_size
    )

  def regularizers(
    self, state: RuleAgentState, batch: TrajectoryBatch, targets: RuleTargets
  ) -> dict[str, jax.Array]:
    """What LPG regularises: two entropies on the batch's states, and two sizes."""
    y = Categorical(self.prediction_logits(state.prediction, batch.features)[:, None])
    y_hat = jax.nn.softmax(targets.prediction_logits)
    pi = self.policy.apply(state.policy.weights, batch.features)
    return {
      'entropy': pi.entropy().mean(),
      'prediction_entropy': y.entropy().mean(),
      'policy_target_size': jnp.mean(targets.policy**2),
      'prediction_target_size': jnp.sum(y_hat**2, axis=-1).mean(),
    }
