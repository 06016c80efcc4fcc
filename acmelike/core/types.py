"""The values that pass between components. All are pytrees of arrays."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import dm_env
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Tree = Any  # Arrays, nested in dictionaries and tuples.
Key = jax.Array
Item = TypeVar('Item', covariant=True)

# Under this key of its extras, an actor may give the memory that it began a step with.
# A sequence keeps that of its first step alone.
MEMORY = 'memory'


class TimeStep(NamedTuple):
  """A `dm_env.TimeStep` of arrays, with a cost beside the reward.

  `discount`, from 0 to 1, multiplies the value of all that follows, at any step. A last
  step with discount 0 is a termination, and any other a truncation. The first step has
  reward 0, cost 0 and discount 1. `cost` is a number, or a dictionary of named ones.

  Learners see `reward`. Where that is clipped, normalised or discounted, `withheld` is
  what the task paid beyond it, and reports show the sum of the two.
  """

  step_type: Any
  reward: Any
  discount: Any
  observation: Tree
  cost: Any
  withheld: Any = None
  info: Any = None  # A dictionary of arrays, for a cost function or to log.
  logged: Any = None  # Those numbers of `info` whose sums are reported.

  def first(self) -> Any:
    return self.step_type == int(dm_env.StepType.FIRST)

  def mid(self) -> Any:
    return self.step_type == int(dm_env.StepType.MID)

  def last(self) -> Any:
    return self.step_type == int(dm_env.StepType.LAST)

  def for_actor(self) -> 'TimeStep':
    return self._replace(withheld=None, info=None, logged=None)


def restart(observation: Tree) -> TimeStep:
  """The first time step of an episode."""
  first = jnp.int32(dm_env.StepType.FIRST.value)
  return transition(0.0, observation)._replace(step_type=first)


def transition(
  reward: ArrayLike,
  observation: Tree,
  *,
  cost: ArrayLike | Mapping[str, ArrayLike] = 0.0,
  terminated: ArrayLike = False,
  truncated: ArrayLike = False,
  discount: ArrayLike = 1.0,
) -> TimeStep:
  """A later time step. Termination wins when both flags are set."""
  last = jnp.logical_or(terminated, truncated)
  step_type = jnp.where(last, dm_env.StepType.LAST.value, dm_env.StepType.MID.value)
  return TimeStep(
    step_type=step_type.astype(jnp.int32),
    reward=jnp.asarray(reward, jnp.float32),
    discount=jnp.where(terminated, 0, jnp.asarray(discount, jnp.float32)),
    observation=observation,
    cost=as_cost(cost),
  )


def as_cost(cost: Any) -> Tree:
  if isinstance(cost, Mapping):
    return {name: jnp.asarray(x, jnp.float32) for name, x in cost.items()}
  return jnp.asarray(cost, jnp.float32)


class EpisodeTotals(NamedTuple):
  """Undiscounted sums over an episode so far. `length` counts decisions.

  `dropped` is None unless simulators may be restarted. It is true where one failed
  after this step, which is then a truncation, and the sums are not a whole episode's.
  """

  reward: Any
  cost: Any
  length: Any
  logged: Any = None
  dropped: Any = None


class Step(NamedTuple):
  """One environment transition, as a source hands it to an adder. Never a reset.

  Shapes are one step's: an adder gets [T, ...], and a batch of sequences [B, T, ...].
  A step of zeros, whose `episode.length` is 0, is padding: no valid item holds it.
  """

  observation: Tree  # As the observation spec says; not normalised.
  action: Tree  # As the action spec says, and as the environment received it.
  reward: Any  # [], float32.
  cost: Any  # [], float32, or a dictionary of such; 0 if the task has no costs.
  discount: Any  # [], the environment's, without gamma: 0 at termination, usually 1.
  last: Any  # [], bool: the episode ended here, by termination or truncation.
  next_observation: Tree  # The true successor, also when `last` is set.
  episode: EpisodeTotals  # Each [], up to and including this step.
  extras: Tree  # What the actor returned beside its action.

  def completes(self) -> Any:
    """`last`, but for episodes that were dropped."""
    dropped = self.episode.dropped
    return self.last if dropped is None else self.last & ~dropped


class Transition(NamedTuple):
  """An n-step transition, whose target is `reward + discount * V(next_observation)`.

  Shapes are one item's. In a learner's `sample.data`, every leaf is [B, ...].
  """

  observation: Tree  # As the observation spec says; not normalised.
  action: Tree  # As the action spec says: the first step's, as the environment got it.
  reward: Any  # [], float32: the discounted sum over the n steps.
  cost: Any  # [], float32: likewise.
  discount: Any  # [], gamma ** n times the environment's discounts: 0 at termination.
  next_observation: Tree  # To bootstrap from: n steps on, or where the episode ended.


class Items(NamedTuple, Generic[Item]):
  """A fixed number of items, of which a table keeps the valid ones."""

  data: Item  # Leaves: [num_items, ...].
  valid: Any  # [num_items], bool.


class Sample(NamedTuple, Generic[Item]):
  """A batch of B items from a table, in Reverb's terms."""

  data: Item  # The adder's items, such as a `Transition`. Leaves: [B, ...].
  keys: Any  # [B], integers that name the items to `Table.update_priorities`.
  probabilities: Any  # [B]: of drawing each item, for importance weights.
