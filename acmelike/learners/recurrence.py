"""What a policy with memory makes of a batch of sequences."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from acmelike.core import MEMORY, Step, Tree
from acmelike.core.trees import merge_leading_axes, split_leading_axis
from acmelike.errors import UsageError
from acmelike.networks import Features, PolicyNetwork, PolicyParams
from acmelike.networks.memory import History

# Parts bound the memory that a large batch takes, and small ones stay in the cache.
_STEPS_IN_A_PART = 1024
_MOST_PARTS = 16


def replay(
  policy: PolicyNetwork, params: PolicyParams, steps: Step
) -> tuple[History, Features, Features]:
  """The history of steps [B, T], and their and their successors' features [B * T]."""
  if MEMORY not in steps.extras:
    raise UsageError('A policy with memory needs Phase.actor = @RecurrentActor.')
  count, length = steps.reward.shape
  history = History(
    features=_senses(policy, params, steps.observation),
    previous=steps.extras['previous'],
    is_first=steps.episode.length == 1,
    state=steps.extras[MEMORY][:, 0],
  )
  most = min(_MOST_PARTS, max(1, count * length // _STEPS_IN_A_PART))
  size = count // math.gcd(count, 2 ** int(math.log2(most)))
  features = jax.lax.map(
    lambda part: _features(policy, params, *part),
    split_leading_axis((history, steps), size),
  )
  now, after = merge_leading_axes(features)
  return history, now, after


def _senses(
  policy: PolicyNetwork, params: PolicyParams, observations: Tree
) -> Features:
  """Leaves [B, T, ...], in and out."""
  length = jax.tree.leaves(observations)[0].shape[1]
  flat = policy.senses(params, merge_leading_axes(observations))
  return split_leading_axis(flat, length)


def _features(
  policy: PolicyNetwork, params: PolicyParams, history: History, steps: Step
) -> tuple[Features, Features]:
  features, states = policy.recall(params.weights, history)
  outputs = split_leading_axis(features.quantities, steps.reward.shape[1])
  one_step_on = functools.partial(_one_step_on, policy, params, steps, states)
  # Within an episode the successor is the next step, and a termination needs none.
  successors = jax.lax.cond(
    (steps.last & (steps.discount > 0))[:, :-1].any(),
    lambda: one_step_on(slice(None)),
    lambda: jnp.concatenate([outputs[:, 1:], one_step_on(slice(-1, None))], axis=1),
  )
  return features, features._replace(quantities=merge_leading_axes(successors))


def _one_step_on(
  policy: PolicyNetwork,
  params: PolicyParams,
  steps: Step,
  states: jax.Array,
  when: slice,
) -> jax.Array:
  """The memory's outputs [B, those steps, size] at the true successors."""
  memory: Any = policy.memory
  wanted = steps.next_observation, steps.extras['sample'], steps.reward, states
  seen, samples, rewards, before = merge_leading_axes(
    jax.tree.map(lambda x: x[:, when], wanted)
  )
  history = History(
    features=split_leading_axis(policy.senses(params, seen), 1),
    previous=memory.previous(policy.as_input(samples), rewards)[:, None],
    is_first=jnp.zeros((len(rewards), 1), bool),
    state=before,
  )
  after, _ = policy.recall(params.weights, history)
  return after.quantities.reshape(len(states), -1, memory.size)
