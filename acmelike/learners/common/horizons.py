"""Lengthens the advantages' horizon where a critic's errors bias the gradient.

A short lambda trusts the critic, and a long one adds noise. Their difference d, as a
policy gradient, is the critic's bias plus that noise. Two halves of a batch share only
the bias, so the cosine between their d gives the fraction of d that is worth adding:
2 cos / (1 + cos), by Spearman and Brown's formula.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from acmelike.core import Tree, across
from acmelike.core.batching import apply_in_chunks
from acmelike.learners.common.trajectories import (
  Estimates,
  TrajectoryBatch,
  standardize,
)
from acmelike.networks import PolicyNetwork

_SMOOTHING = 0.15  # The weight of the latest batch.


def lengthen(
  cosines: jax.Array,
  policy: PolicyNetwork,
  weights: Tree,
  batch: TrajectoryBatch,
  estimates: Sequence[Estimates],
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Moves each signal's advantages towards its critic's targets less its values.

  Returns:
    The smoothed cosines [signals], the fractions added [signals], and the advantages
    [signals, N].
  """
  short = jnp.stack([x.advantages for x in estimates])
  if all(x.longer is None for x in estimates):
    return cosines, jnp.zeros_like(cosines), short
  more = jnp.stack([x.targets - x.values for x in estimates]) - short

  def log_probs(weights: Tree) -> jax.Array:
    pi = apply_in_chunks(functools.partial(policy.apply, weights), batch.features)
    return pi.log_prob(batch.flat.extras['sample'])

  _, pull_back = jax.vjp(log_probs, weights)
  size = short.shape[1]
  is_first = (
    across.local_shard(jnp.arange(size * across.count())) < size * across.count() // 2
  )

  def cosine(difference: jax.Array) -> jax.Array:
    halves = jnp.stack([is_first, ~is_first]) * standardize(difference) / size
    one, other = across.mean(
      jax.lax.map(lambda x: ravel_pytree(pull_back(x))[0], halves)
    )
    norms = jnp.linalg.norm(one) * jnp.linalg.norm(other)
    return jnp.where(norms > 0, one @ other / norms, 0)

  cosines += _SMOOTHING * (jax.lax.map(cosine, more) - cosines)
  shared = jnp.maximum(cosines, 0)
  fractions = 2 * shared / (1 + shared)
  return cosines, fractions, short + fractions[:, None] * more
