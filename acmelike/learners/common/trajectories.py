"""What every on-policy learner does with a batch of sequences."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import EnvironmentSpec, Mean, Metrics, Step, Tree, across, find
from acmelike.core.batching import apply_in_chunks
from acmelike.core.trees import merge_leading_axes
from acmelike.errors import UsageError
from acmelike.learners.common import recurrence
from acmelike.learners.common.advantages import (
  AdvantageEstimator,
  Corrected,
  CorrectsLag,
  EstimatorTraits,
  HasOwnTargets,
)
from acmelike.maths import RewardScale
from acmelike.maths.return_scale import ReturnScale
from acmelike.networks import (
  Distribution,
  Features,
  History,
  PolicyNetwork,
  PolicyParams,
)


class TrajectoryBatch(NamedTuple):
  """B sequences of T steps, and the same flattened to N = B * T steps."""

  sequences: Step  # [B, T, ...]
  flat: Step  # [N, ...]
  features: Features  # Of the flattened observations.
  next_features: Features
  history: History | None = None  # From which a memory made the features.
  log_ratios: jax.Array | None = None  # [N]: of the learner's policy to the actor's.

  @property
  def inputs(self) -> Features | History:
    """What `distribution` takes, so that gradients reach any memory."""
    return self.features if self.history is None else self.history

  def with_ratios(self, policy: PolicyNetwork, weights: Tree) -> 'TrajectoryBatch':
    """For steps that the policy took with older weights than these."""
    pi, extras = distribution(policy, weights, self.features), self.flat.extras
    return self._replace(log_ratios=pi.log_prob(extras['sample']) - extras['log_prob'])

  def lag_metrics(self) -> Metrics:
    if self.log_ratios is None:
      return {}
    return {'log_ratio': jnp.abs(self.log_ratios).mean()}

  def scale_rewards(self, scale: RewardScale | ReturnScale) -> 'TrajectoryBatch':
    sequences = self.sequences._replace(reward=self.sequences.reward / scale.unit)
    flat = self.flat._replace(reward=self.flat.reward / scale.unit)
    return self._replace(sequences=sequences, flat=flat)


class Estimates(NamedTuple):
  """A critic's estimates for a batch, fixed before any update. Each: [N]."""

  values: jax.Array
  advantages: jax.Array
  targets: jax.Array
  longer: jax.Array | None = None  # The targets' advantages, if they are others.
  weights: jax.Array | None = None  # In the policy gradient, if the actors lag.

  def explained_variance(self) -> jax.Array:
    variance, errors = across.variance(self.targets), self.targets - self.values
    return jnp.where(variance > 0, 1 - across.variance(errors) / variance, 0)


def make_batch(
  policy: PolicyNetwork, params: PolicyParams, steps: Step, takes_memory: bool = False
) -> TrajectoryBatch:
  """A learner that `takes_memory` must train it, through the batch's history."""
  is_sequences = isinstance(steps, Step) and steps.reward.ndim == 2
  if not is_sequences or not {'sample', 'log_prob'} <= set(steps.extras):
    raise UsageError(
      "On-policy learners need sequences of steps with the extras 'sample' and "
      "'log_prob', as a SequenceAdder makes from a FeedForwardActor's."
    )
  flat = merge_leading_axes(steps)
  if takes_memory and policy.memory:
    history, features, next_features = recurrence.unroll(policy, params, steps)
  else:
    history, features = None, policy.features(params, flat.observation)
    next_features = policy.features(params, flat.next_observation)
  return TrajectoryBatch(steps, flat, features, next_features, history)


def distribution(
  policy: PolicyNetwork, weights: Tree, inputs: Features | History
) -> Distribution:
  """The policy at each step [N] of a batch's `inputs`, or of some of their rows."""
  if isinstance(inputs, History):
    inputs, _ = policy.unroll(weights, inputs)
  return apply_in_chunks(functools.partial(policy.apply, weights), inputs)


def estimate(
  estimator: AdvantageEstimator,
  value_of: Callable[[Features], jax.Array],
  batch: TrajectoryBatch,
  signal: jax.Array,
) -> Estimates:
  """Values and advantages for `signal` [B, T], the rewards or the costs."""
  values = apply_in_chunks(value_of, batch.features)
  next_values = apply_in_chunks(value_of, batch.next_features)
  if not EstimatorTraits.of(estimator).values_last_state:
    mean = across.mean(values.mean())
    next_values = jnp.where(batch.flat.completes(), mean, next_values)
  discount, v_t = batch.sequences.discount, next_values.reshape(signal.shape)
  if (dropped := batch.sequences.episode.dropped) is not None:
    # An estimator may take any last step for the end of all value, so that breaking the
    # simulator would seem to escape a cost. Here the bootstrap is part of the signal.
    signal = signal + jnp.where(dropped, estimator.discount * discount * v_t, 0)
    discount = jnp.where(dropped, 0, discount)

  arrays = {
    'r_t': signal,
    'discount_t': discount,
    'last_t': batch.sequences.last,
    'v_tm1': values.reshape(signal.shape),
    'v_t': v_t,
  }

  def by(estimator: AdvantageEstimator) -> Corrected:
    if batch.log_ratios is not None and (own := find(CorrectsLag, estimator)):
      ratios = jnp.exp(batch.log_ratios).reshape(signal.shape)
      return merge_leading_axes(jax.vmap(own.corrected)(**arrays, rho_tm1=ratios))
    advantages = jax.vmap(lambda **arrays: estimator(**arrays))(**arrays).ravel()
    return Corrected(advantages, advantages, None)

  (advantages, errors, weights), longer = by(estimator), None
  own = find(HasOwnTargets, estimator)
  if own and (other := own.for_targets()) is not estimator:
    longer, errors, _ = by(other)
  return Estimates(values, advantages, values + errors, longer, weights)


def for_costs(batch: TrajectoryBatch) -> TrajectoryBatch:
  """A limit binds a whole episode's plain sum, which no discount within it lessens."""
  steps = batch.sequences
  discount = (~steps.completes() | (steps.discount > 0)).astype(jnp.float32)
  return batch._replace(sequences=steps._replace(discount=discount))


def damped_mean(losses: jax.Array, batch: TrajectoryBatch, damping: float) -> jax.Array:
  """The mean of losses [N], each over 1 + damping f, if the networks are tables.

  f is the fraction of the batch that is in the same state. A row's gradient grows with
  f, so without this a rate that suits rare states overshoots in common ones.
  """
  if not damping or (table := batch.features.table_rows) is None:
    return losses.mean()
  fractions = across.mean(jnp.bincount(table.rows, length=table.count) / len(losses))
  return jnp.mean(losses / (1 + damping * fractions[table.rows]))


def centre(x: jax.Array) -> jax.Array:
  return x - across.mean(x.mean())


def standardize(x: jax.Array) -> jax.Array:
  variance = across.variance(x.ravel())
  # Against the mean's size, and not a fixed epsilon, which would depend on the unit.
  floor = 1e-10 * across.mean(x.mean()) ** 2 + 1e-36
  return centre(x) / jnp.sqrt(variance + floor)


def weighted(advantages: jax.Array, weights: jax.Array | None) -> jax.Array:
  """Call it last: a baseline that is not weighted too would bias the gradient."""
  return advantages if weights is None else weights * advantages


def when(condition: jax.Array, value: Any = 1.0) -> Mean:
  """A metric that has a value only where `condition` holds."""
  return Mean(jnp.where(condition, value, 0.0), condition)


def require_costs(spec: EnvironmentSpec, learner: str) -> None:
  if spec.costs is None:
    raise UsageError(
      f'{learner} needs an environment with costs, and this one has none. Choose one '
      "that has, such as ENV='PointCircle'; give it costs in info['cost'], or with "
      'make_environment.cost_fn; or use gin/trpo.gin or gin/ppo.gin.'
    )
