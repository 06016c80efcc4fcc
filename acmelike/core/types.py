"""The values that pass between components. All are pytrees of arrays."""

from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Tree = Any  # Arrays, nested in dictionaries and tuples.
Key = jax.Array

# Under this key of its extras, an actor may give the memory that it began a step with.
# A sequence keeps that of its first step alone.
MEMORY = 'memory'


class TimeStep(NamedTuple):
  """A `dm_env.TimeStep` of arrays, with a cost beside the reward.

  At the last step of an episode, `discount` alone tells termination (0) from
  truncation (1). The first step has reward 0, cost 0 and discount 1.
  """

  step_type: Any
  reward: Any
  discount: Any
  observation: Tree
  cost: Any

  def first(self) -> Any:
    return self.step_type == int(dm_env.StepType.FIRST)

  def mid(self) -> Any:
    return self.step_type == int(dm_env.StepType.MID)

  def last(self) -> Any:
    return self.step_type == int(dm_env.StepType.LAST)


def restart(observation: Tree) -> TimeStep:
  """The first time step of an episode."""
  first = jnp.int32(dm_env.StepType.FIRST.value)
  return transition(0.0, observation)._replace(step_type=first)


def transition(
  reward: ArrayLike,
  observation: Tree,
  *,
  cost: ArrayLike = 0.0,
  terminated: ArrayLike = False,
  truncated: ArrayLike = False,
) -> TimeStep:
  """A later time step. Termination wins when both flags are set."""
  last = jnp.logical_or(terminated, truncated)
  step_type = jnp.where(last, dm_env.StepType.LAST.value, dm_env.StepType.MID.value)
  return TimeStep(
    step_type=step_type.astype(jnp.int32),
    reward=jnp.asarray(reward, jnp.float32),
    discount=jnp.logical_not(terminated).astype(jnp.float32),
    observation=observation,
    cost=jnp.asarray(cost, jnp.float32),
  )


class EpisodeTotals(NamedTuple):
  """Undiscounted sums over an episode so far. `length` counts decisions."""

  reward: Any
  cost: Any
  length: Any


class Step(NamedTuple):
  """One real transition, as a source hands it to an adder. Never a reset.

  A step of zeros, whose `episode.length` is therefore 0, is padding: no valid item
  holds it.
  """

  observation: Tree
  action: Tree  # As the environment received it.
  reward: Any
  cost: Any
  discount: Any  # 0 at termination, else 1.
  last: Any  # The episode ended here, by termination or truncation.
  next_observation: Tree  # The true successor, also when `last` is set.
  episode: EpisodeTotals  # Up to and including this step.
  extras: Tree  # The actor's.


class Transition(NamedTuple):
  """One or more steps of an episode, whose value is `reward + discount * V(next)`."""

  observation: Tree
  action: Tree  # The first step's, as the environment received it.
  reward: Any  # The discounted sum over the steps.
  cost: Any  # Likewise.
  discount: Any  # All that multiplies the next value: 0 after a termination.
  next_observation: Tree


class Items(NamedTuple):
  """A fixed number of items, of which a table keeps the valid ones."""

  data: Tree  # Leaves: [num_items, ...].
  valid: Any  # [num_items], bool.


class Sample(NamedTuple):
  """A batch from a table, in Reverb's terms."""

  data: Tree  # Leaves: [batch_size, ...].
  keys: Any  # [batch_size]: names the items to `Table.update_priorities`.
  probabilities: Any  # [batch_size]: each item's chance of being drawn.
