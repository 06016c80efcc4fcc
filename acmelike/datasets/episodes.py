"""`Episodes`: what every reader returns."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acmelike.errors import UsageError


def _step_number(step: int) -> str:
  return f'step {step:,}'


@dataclasses.dataclass(frozen=True, eq=False)
class Episodes:
  """Whole episodes, one after another, in NumPy arrays. S steps in E episodes.

  An episode of T steps has T + 1 observations, so step `s` of episode `e` sees
  `observations[s + e]` and leads to `observations[s + e + 1]`.

  Attributes:
    observations: [S + E, ...], or such arrays nested in dictionaries and tuples.
      Real numbers are float32.
    actions: [S, ...]: int32 if discrete, else float32 with at least one more axis.
    rewards: [S], float64.
    lengths: [E], int64, each at least 1.
    terminated: [E], bool: the episode ended by termination, not by truncation.
    has_final_observation: [E], bool. Where it is False, the file does not say where
      the last step led, and the last observation repeats the one before it.
    costs: [S], float64; a dictionary of such, if they are named; or None.
    environment: the value of ENV that the file names, if any.
    action_bounds: the lowest and highest action, if the file states them.
    origin: the path or id, as the user gave it.
    format: the layout that was recognised, in words.
    guesses: what the reader decided by itself, a sentence each.
    dropped: how many rows were left out, by reason.
    observation_columns: the columns that make up an observation, in order, if any.
    action_columns: the file's name for each element of an action, or one for all.
    locate: from a step's number to its place, such as 'logs/a.csv, row 17'.
    discounts: [S], float64: the environment's own, termination aside; None for 1s.
    action_repeat: the simulator steps in each step, if the file states them.
  """

  observations: Any
  actions: np.ndarray
  rewards: np.ndarray
  lengths: np.ndarray
  terminated: np.ndarray
  has_final_observation: np.ndarray
  costs: Any = None
  environment: str | None = None
  action_bounds: tuple[np.ndarray, np.ndarray] | None = None
  origin: str = 'the dataset'
  format: str = 'arrays'
  guesses: tuple[str, ...] = ()
  dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
  observation_columns: tuple[str, ...] = ()
  action_columns: tuple[str, ...] = ('actions',)
  locate: Callable[[int], str] = _step_number
  discounts: np.ndarray | None = None
  action_repeat: int = 1

  @functools.cached_property
  def starts(self) -> np.ndarray:
    """The index of each episode's first step, [E]."""
    return np.cumsum(self.lengths) - self.lengths

  def discounts_at(self, steps: np.ndarray) -> np.ndarray:
    return np.ones(len(steps)) if self.discounts is None else self.discounts[steps]

  @functools.cached_property
  def returns(self) -> np.ndarray:
    """Each episode's undiscounted sum of rewards, [E]."""
    return np.add.reduceat(self.rewards, self.starts)

  @functools.cached_property
  def total_costs(self) -> Any:
    """Each episode's undiscounted sums [E], in the structure of `costs`."""
    if isinstance(self.costs, Mapping):
      return {k: np.add.reduceat(x, self.starts) for k, x in self.costs.items()}
    return None if self.costs is None else np.add.reduceat(self.costs, self.starts)

  @property
  def full_length(self) -> int:
    """The steps of an episode that nothing cut short: the 90th percentile."""
    return int(np.quantile(self.lengths, 0.9, method='higher'))

  def require_within(self, limit: Any) -> np.ndarray:
    """As `are_within`, but some must be."""
    import jax  # Late, like `costs`: reading needs neither.

    from acmelike.core import costs

    if not (is_within := self.are_within(limit)).any():
      least = costs.in_words(jax.tree.map(np.min, self.total_costs))
      raise UsageError(
        f'None of the {len(is_within):,} episodes of {self.origin} is within the cost '
        f'limit of {costs.in_words(limit, "g")}, so they cannot show how to hold it. '
        f'The least that one cost is {least}, and they have up to '
        f'{self.lengths.max():,} steps. Raise the limit, or if an episode should be '
        'shorter, bind Layout.episode_length.'
      )
    return is_within

  def are_within(self, limit: Any) -> np.ndarray:
    """Whether each episode [E] holds a cost limit, or every one of several."""
    from acmelike.core import costs

    if self.costs is None:
      raise UsageError(
        f'There is a cost limit, but {self.origin} has no costs. Bind Layout.cost to '
        "a column or to arithmetic on columns, such as 'max(level - 2, 0)'."
      )
    limits = costs.Limits(limit)
    limits.check_fit(self.costs, self.origin)
    totals = costs.by_suffix(self.total_costs)
    return np.all([totals[k] <= x for k, x in limits.allowed().items()], axis=0)
