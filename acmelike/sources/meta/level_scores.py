"""How much a level is worth replaying, scored when an agent's life on it ends."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from acmelike.components import component
from acmelike.core import Key, Learner
from acmelike.core.composition import Traits
from acmelike.environments.levels import LEAST_GAIN
from acmelike.learners import A2CLearner
from acmelike.networks import PolicyParams
from acmelike.sources.meta.lifetimes import Lifetimes, Task


class FinishedLife(NamedTuple):
  """One agent at the end of its lifetime. Without a critic, the last three are None."""

  task: Task  # Its `level` and its `lifetime`.
  policy: PolicyParams
  values: Any = None  # [N], of its last rollout.
  advantages: Any = None  # [N]
  best_return: Any = None  # Of any of its episodes; -inf if none has ended.


class ScoreTraits(Traits):
  needs_critic: bool = False  # It reads values or advantages.


@runtime_checkable
class LevelScore(Protocol):
  def __call__(self, lifetimes: Lifetimes, life: FinishedLife, key: Key) -> jax.Array:
    """A scalar. Levels with higher ones are replayed more."""


@component
class AlgorithmicRegret:
  """The return of a fresh antagonist, less the agent's (Jackson et al. 2023).

  Attributes:
    antagonist: constructs a learner, given `policy` and `num_updates`. It lives as
      long as the agent did, on batches of the same size.
    normalize: divide by what there is to gain over the uniform policy, so that levels
      with large rewards are not favoured. That is the optimal return's gain where the
      family knows it, and otherwise the better of the two agents'.
  """

  antagonist: Callable[..., Learner] = A2CLearner
  normalize: bool = False

  def __call__(self, lifetimes: Lifetimes, life: FinishedLife, key: Key) -> jax.Array:
    life_key, key = jax.random.split(key)
    antagonist = lifetimes.make_learner(self.antagonist)
    rival = lifetimes.live_by_learner(antagonist, life.task, life_key)
    level = life.task.level
    (theirs, ours), uniform = lifetimes.beside_uniform(level, [rival, life.policy], key)
    if not self.normalize:
      return theirs - ours
    best = jnp.maximum(theirs, ours)
    if lifetimes.family.has_exact_returns:
      best = lifetimes.family.at_level(level).exact_return(None)
    gain = best - uniform
    return jnp.where(gain > LEAST_GAIN, (theirs - ours) / gain, 0)


@component
class PositiveValueLoss:
  """mean max(advantage, 0) (Jiang et al. 2021)."""

  needs_critic: ClassVar[bool] = True

  def __call__(self, lifetimes: Lifetimes, life: FinishedLife, key: Key) -> jax.Array:
    return jnp.maximum(life.advantages, 0).mean()


@component
class L1ValueLoss:
  """mean |advantage| (Jiang et al. 2021)."""

  needs_critic: ClassVar[bool] = True

  def __call__(self, lifetimes: Lifetimes, life: FinishedLife, key: Key) -> jax.Array:
    return jnp.abs(life.advantages).mean()


@component
class MaxMonteCarlo:
  """mean(best return seen - value) (Jiang et al. 2021); 0 if no episode has ended."""

  needs_critic: ClassVar[bool] = True

  def __call__(self, lifetimes: Lifetimes, life: FinishedLife, key: Key) -> jax.Array:
    gap = life.best_return - life.values.mean()
    return jnp.where(life.best_return > -jnp.inf, gap, 0)
