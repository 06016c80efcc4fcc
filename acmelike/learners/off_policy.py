"""What learners from transitions share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.core import Transition, Tree
from acmelike.errors import UsageError
from acmelike.networks import (
  Distribution,
  Features,
  Gaussian,
  PolicyNetwork,
  PolicyParams,
)


class Batch(NamedTuple):
  """Transitions as networks take them. Leaves: [B, ...]."""

  features: Features
  samples: jax.Array  # The actions, in the policy's own units.
  rewards: jax.Array
  discounts: jax.Array
  next_features: Features


def make_batch(policy: PolicyNetwork, params: PolicyParams, items: Tree) -> Batch:
  if not isinstance(items, Transition):
    raise UsageError(
      f'This learner needs transitions, but its table holds {type(items).__name__} '
      'items. Bind Phase.adder = @NStepAdder.'
    )
  return Batch(
    features=policy.features(params, items.observation),
    samples=policy.to_samples(items.action),
    rewards=items.reward,
    discounts=items.discount,
    next_features=policy.features(params, items.next_observation),
  )


def imitation_loss(pi: Distribution, samples: jax.Array) -> jax.Array:
  """How far a policy is from the logged actions, as a mean over the batch.

  For real actions it is the squared error of the mode, averaged over dimensions too,
  with the bounds at -1 and 1. For discrete ones it is the cross-entropy.
  """
  if isinstance(pi, Gaussian):
    return jnp.mean((pi.mode() - samples) ** 2)
  return -jnp.mean(pi.log_prob(samples))
