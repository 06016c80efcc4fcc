"""What a policy with memory makes of a batch of sequences."""

from typing import Any

import jax
import jax.numpy as jnp

from acmelike.core import MEMORY, Step, Tree
from acmelike.core.trees import merge_leading_axes, split_leading_axis
from acmelike.errors import UsageError
from acmelike.networks import Features, History, PolicyNetwork, PolicyParams


def replay(
  policy: PolicyNetwork, params: PolicyParams, steps: Step
) -> tuple[History, Features, Features]:
  """The history of steps [B, T], and their and their successors' features [B * T]."""
  if MEMORY not in steps.extras:
    raise UsageError('A policy with memory needs Phase.actor = @RecurrentActor.')
  memory: Any = policy.memory
  count, length = steps.reward.shape

  def senses(observations: Tree, steps_each: int) -> Features:
    features = policy.senses(params, merge_leading_axes(observations))
    return split_leading_axis(features, steps_each)

  history = History(
    features=senses(steps.observation, length),
    previous=steps.extras['previous'],
    is_first=steps.episode.length == 1,
    state=steps.extras[MEMORY][:, 0],
  )
  features, states = policy.recall(params.weights, history)

  def one_step_on(when: slice) -> jax.Array:
    """The outputs [B, those steps, H] at the true successors."""
    seen, samples, rewards, before = jax.tree.map(
      lambda x: x[:, when],
      (steps.next_observation, steps.extras['sample'], steps.reward, states),
    )
    samples, rewards, before = merge_leading_axes((samples, rewards, before))
    previous = memory.previous(policy.as_input(samples), rewards)[:, None]
    going_on = jnp.zeros((len(rewards), 1), bool)
    after, _ = policy.recall(
      params.weights, History(senses(seen, 1), previous, going_on, before)
    )
    return after.quantities.reshape(count, -1, memory.size)

  # Within an episode the successor is the next step, and a termination needs none.
  outputs = features.quantities.reshape(count, length, -1)
  successors = jax.lax.cond(
    (steps.last & (steps.discount > 0))[:, :-1].any(),
    lambda: one_step_on(slice(None)),
    lambda: jnp.concatenate([outputs[:, 1:], one_step_on(slice(-1, None))], axis=1),
  )
  return history, features, features._replace(quantities=merge_leading_axes(successors))
