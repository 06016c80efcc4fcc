"""What every on-policy learner does with a batch of sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import EnvironmentSpec, Mean, Step, across
from acmelike.core.batching import apply_in_chunks
from acmelike.core.trees import merge_leading_axes
from acmelike.errors import UsageError
from acmelike.learners import recurrence
from acmelike.learners.advantages import AdvantageEstimator
from acmelike.networks import Features, PolicyNetwork, PolicyParams
from acmelike.networks.memory import History


class Batch(NamedTuple):
  """B sequences of T steps, and the same as N = B * T rows."""

  sequences: Step  # [B, T, ...]
  rows: Step  # [N, ...]
  features: Features  # Of the rows' observations.
  next_features: Features
  history: History | None = None  # From which a memory made the features.


class Estimates(NamedTuple):
  """A critic's view of a batch, fixed before any update. Each: [N]."""

  values: jax.Array
  advantages: jax.Array

  @property
  def targets(self) -> jax.Array:
    return self.values + self.advantages

  def explained_variance(self) -> jax.Array:
    return 1 - across.variance(self.advantages) / (across.variance(self.targets) + 1e-8)


def make_batch(
  policy: PolicyNetwork, params: PolicyParams, steps: Step, takes_memory: bool = False
) -> Batch:
  """A learner that `takes_memory` must train it, through the batch's history."""
  is_sequences = isinstance(steps, Step) and steps.reward.ndim == 2
  if not is_sequences or not {'sample', 'log_prob'} <= set(steps.extras):
    raise UsageError(
      "On-policy learners need sequences of steps with the extras 'sample' and "
      "'log_prob', as a SequenceAdder makes from a FeedForwardActor's."
    )
  rows = merge_leading_axes(steps)
  if takes_memory and policy.memory:
    history, features, next_features = recurrence.replay(policy, params, steps)
    return Batch(steps, rows, features, next_features, history)
  return Batch(
    sequences=steps,
    rows=rows,
    features=policy.features(params, rows.observation),
    next_features=policy.features(params, rows.next_observation),
  )


def estimate(
  estimator: AdvantageEstimator,
  value_of: Callable[[Features], jax.Array],
  batch: Batch,
  signal: jax.Array,
) -> Estimates:
  """Values and advantages for `signal` [B, T], the rewards or the costs."""
  values = apply_in_chunks(value_of, batch.features)
  advantages = jax.vmap(lambda **arrays: estimator(**arrays))(
    r_t=signal,
    discount_t=batch.sequences.discount,
    last_t=batch.sequences.last,
    v_tm1=values.reshape(signal.shape),
    v_t=apply_in_chunks(value_of, batch.next_features).reshape(signal.shape),
  )
  return Estimates(values, advantages.ravel())


def centre(x: jax.Array) -> jax.Array:
  return x - across.mean(x.mean())


def standardize(x: jax.Array) -> jax.Array:
  return centre(x) / (jnp.sqrt(across.variance(x.ravel())) + 1e-8)


def finished_episodes(steps: Step) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Whether any episode ends among the steps, and the mean cost and length of those.

  Episodes count whole, with their part in earlier batches. If none ends, the cost is
  0 and the length 1, which must not be acted on.
  """
  sums = jax.tree.map(lambda x: jnp.sum(x, where=steps.last), steps.episode)
  ended, cost, length = across.total((steps.last.sum(), sums.cost, sums.length))
  count = jnp.maximum(ended, 1)
  return ended > 0, cost / count, jnp.maximum(length / count, 1)


def when(condition: jax.Array, value: Any = 1.0) -> Mean:
  """A metric that has a value only where `condition` holds."""
  return Mean(jnp.where(condition, value, 0.0), condition)


def require_costs(spec: EnvironmentSpec, learner: str) -> None:
  if spec.costs is None:
    raise UsageError(
      f'{learner} needs an environment with costs, and this one has none. Choose one '
      "that has, such as ENV='PointCircle'; give it costs with "
      'make_environment.cost_fn; or use gin/trpo.gin or gin/ppo.gin.'
    )
