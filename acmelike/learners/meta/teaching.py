"""Teaches a rule to be an actor-critic, as a warm start for meta-learning."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Key, Metrics, Sample, Tree
from acmelike.errors import UsageError
from acmelike.learners.common.advantages import GAE, AdvantageEstimator
from acmelike.learners.meta.lpg import MetaState
from acmelike.maths import Optimizer
from acmelike.networks import UpdateRule
from acmelike.networks.update_rule import RuleInputs


class Lesson(NamedTuple):
  """A sequence of steps, with the values that a critic gives its states. Each: [T]."""

  reward: Any
  last: Any
  discount: Any  # The environment's.
  probability: Any
  value: Any
  next_value: Any


def value_logits(values: jax.Array, size: int) -> jax.Array:
  """The logits [..., size] of a prediction that means a value: v u, with u = +-1/2."""
  return values[..., None] * jnp.where(jnp.arange(size) < size / 2, 0.5, -0.5)


@component
class TeachingLearner:
  """Regresses pi_hat on the advantage A, and y_hat on the prediction that means v + A.

  Each loss is mean sqrt(error^2 + 1e-4): nearly absolute, so that small advantages are
  fitted as closely as large ones. Its parameters are the rule's weights.
  """

  network: UpdateRule
  num_updates: Count
  advantage_estimator: AdvantageEstimator = dataclasses.field(default_factory=GAE)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(0.02))

  def init(self, key: Key) -> MetaState:
    weights = self.network.init(key)
    return MetaState(weights, self.optimizer.init(weights), jnp.int32(0))

  def params(self, state: MetaState) -> Tree:
    return state.weights

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: MetaState, sample: Sample[Lesson], key: Key
  ) -> tuple[MetaState, Metrics, None]:
    if not isinstance(sample.data, Lesson):
      raise UsageError('TeachingLearner needs the items of a LessonSource.')
    gradient, metrics = jax.grad(self.loss, has_aux=True)(state.weights, sample.data)
    weights, optimizer = self.optimizer.step(
      state.weights, state.optimizer, gradient, state.updates / self.num_updates
    )
    return MetaState(weights, optimizer, state.updates + 1), metrics, None

  def loss(self, weights: Tree, lessons: Lesson) -> tuple[jax.Array, Metrics]:
    """`lessons`: [B, T]."""
    advantages = jax.vmap(lambda **arrays: self.advantage_estimator(**arrays))(
      r_t=lessons.reward,
      discount_t=lessons.discount,
      last_t=lessons.last,
      v_tm1=lessons.value,
      v_t=lessons.next_value,
    )
    values = lessons.value, lessons.next_value, lessons.value + advantages
    now, after, wanted = value_logits(jnp.stack(values), self.network.prediction_size)
    inputs = RuleInputs(
      reward=lessons.reward,
      last=lessons.last,
      probability=lessons.probability,
      prediction=jax.nn.softmax(now),
      next_prediction=jax.nn.softmax(after),
      age=0,
      lifetime=1,
      truncated=lessons.last & (lessons.discount > 0),
    )
    targets = self.network.apply(weights, inputs)
    logit_errors = targets.prediction_logits - wanted
    errors = {
      'advantage_error': targets.policy - advantages,
      'prediction_error': logit_errors - logit_errors.mean(axis=-1, keepdims=True),
    }
    losses = {name: jnp.sqrt(x**2 + 1e-4).mean() for name, x in errors.items()}
    return losses['advantage_error'] + losses['prediction_error'], losses
