"""`Dataset`: which logged episodes to learn from, and how they are prepared."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from acmelike.components import Count, Fraction, NonNegative, component
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.layout import Layout
from acmelike.errors import UsageError

FROM_FILE = 'from_file'

Bound = float | Sequence[float]


class Preparation(NamedTuple):
  """What a `Dataset` decides about some episodes, which it leaves as they are."""

  training: np.ndarray  # Episode indices, in order.
  validation: np.ndarray
  terminated: np.ndarray  # For every episode: whether its last step does not bootstrap.
  reward_scale: float
  reward_shift: float
  notes: tuple[str, ...]  # What was done, a sentence each.


@component
class Dataset:
  """Logged episodes, and their preparation, in the order of these attributes.

  Attributes:
    path: a file, folder, glob or Minari id. With None, a uniformly random policy is
      rolled out in the environment.
    layout: what to make of the file's columns.
    environment: a value of ENV; None for none; or 'from_file', for the one that the
      file names, if any. With no file, that is `example_environment`.
    random_steps: how many steps to record when there is no path.
    action_bounds: the lowest and highest action, each a number or a list, where there
      is no environment. By default the file's own, or else the range of its actions.
    clip_actions: bring actions that are out of bounds within them, rather than stop.
    top_share: keep this fraction of the episodes, those with the highest returns,
      and any that tie with them.
    min_return: or keep those with at least this return.
    validation_share: hold this fraction of the episodes out of training.
    ignore_terminations: treat every end as a truncation.
    reward_treatment: 'raw' leaves rewards; 'unit_rms' divides them by their root mean
      square; 'return_range' scales them so that episode returns span 1,000;
      'minus_one' subtracts 1. The same applies in a later, online phase.
    max_cost: before all that, keep only the episodes whose summed cost is within this.
      For named costs, a dictionary.
    stream: train from shards on disk, with the same results. By default, if the data
      does not fit in memory. With False, that is an error.
    shard_dir: where shards are kept. By default, in the user's cache folder.
  """

  path: str | None = None
  layout: Layout = dataclasses.field(default_factory=Layout)
  environment: Any = FROM_FILE
  random_steps: Count = 100_000
  action_bounds: Sequence[Bound] | None = None
  clip_actions: bool = False
  top_share: Fraction | None = None
  min_return: float | None = None
  validation_share: Fraction = 0.05
  ignore_terminations: bool = False
  reward_treatment: Literal['raw', 'unit_rms', 'return_range', 'minus_one'] = 'raw'
  max_cost: NonNegative | Mapping[str, Any] | None = None
  example_environment: str = 'Pendulum'
  stream: bool | None = None
  shard_dir: str | None = None

  def __post_init__(self) -> None:
    if self.top_share is not None and self.min_return is not None:
      raise UsageError('Give Dataset.top_share or Dataset.min_return, not both.')
    if self.action_bounds is not None and len(self.action_bounds) != 2:
      raise UsageError(
        'Dataset.action_bounds must be (lowest, highest), each a number or a list, but '
        f'is {self.action_bounds}.'
      )

  def prepare(self, episodes: Episodes, seed: int) -> Preparation:
    notes: list[str] = []
    terminated = episodes.terminated & (not self.ignore_terminations)
    kept = self._filter(episodes, notes)
    unknown = (~terminated & ~episodes.has_final_observation)[kept]
    if unknown.any():
      notes.append(
        f'Left out the last step of {unknown.sum():,} truncated episodes: the file '
        'does not say where it led.'
      )
    kept = kept[episodes.lengths[kept] > unknown]
    if not len(kept):
      raise UsageError(
        f'{episodes.origin} has no step whose successor is known: every episode is '
        'one row long. See `acmelike inspect`, and Layout.episode.'
      )
    training, validation = self._split(kept, seed, notes)
    scale, shift = self._treat_rewards(episodes, training, notes)
    if self.ignore_terminations:
      notes.append('Terminations count as truncations.')
    return Preparation(training, validation, terminated, scale, shift, tuple(notes))

  def _filter(self, episodes: Episodes, notes: list[str]) -> np.ndarray:
    kept, lowest = np.arange(len(episodes.lengths)), self.min_return
    if self.max_cost is not None:
      from acmelike.core.costs import in_words  # Late, since it imports JAX.

      kept = kept[episodes.require_within(self.max_cost)]
      notes.append(
        f'Kept the {len(kept):,} of {len(episodes.lengths):,} episodes with a cost of '
        f'at most {in_words(self.max_cost, "g")}.'
      )
    returns = episodes.returns[kept]
    if self.top_share is not None:
      lowest = np.percentile(returns, 100 - 100 * self.top_share)
    if lowest is None:
      return kept
    kept = kept[returns >= lowest]
    if not len(kept):
      raise UsageError(
        f'Dataset.min_return = {lowest:g} keeps no episode of {episodes.origin}, whose '
        f'best return is {returns.max():.6g}.'
      )
    notes.append(
      f'Kept the {len(kept):,} of {len(returns):,} episodes with a return of at least '
      f'{lowest:.6g}.'
    )
    return kept

  def _split(
    self, kept: np.ndarray, seed: int, notes: list[str]
  ) -> tuple[np.ndarray, np.ndarray]:
    count = round(self.validation_share * len(kept))
    if count == len(kept):
      raise UsageError(
        f'Dataset.validation_share = {self.validation_share:g} leaves none of the '
        f'{len(kept):,} episodes to train on.'
      )
    if count:
      notes.append(f'Held out {count:,} of {len(kept):,} episodes for validation.')
    elif self.validation_share:
      notes.append(
        f'No validation: {self.validation_share:.0%} of {len(kept):,} is less than one '
        'episode. Dataset.validation_share can hold out more.'
      )
    shuffled = np.random.default_rng(seed).permutation(kept)
    return np.sort(shuffled[count:]), np.sort(shuffled[:count])

  def _treat_rewards(
    self, episodes: Episodes, training: np.ndarray, notes: list[str]
  ) -> tuple[float, float]:
    scale, shift, words = 1.0, 0.0, 'left as they are'
    if self.reward_treatment == 'minus_one':
      shift, words = -1.0, 'lowered by 1'
    elif self.reward_treatment == 'return_range':
      returns = episodes.returns[training]
      if np.ptp(returns) <= 1e-9 * np.abs(returns).max():
        raise UsageError(
          f"Dataset.reward_treatment = 'return_range' needs returns that differ, but "
          f'those of {episodes.origin} are all {returns[0]:.6g}. Choose '
          "'unit_rms' or 'raw'."
        )
      scale = float(1000 / np.ptp(returns))
      words = f'multiplied by {scale:.4g}, so that returns span 1,000'
    elif self.reward_treatment == 'unit_rms':
      squares = np.add.reduceat(episodes.rewards**2, episodes.starts)[training]
      if squares.any():
        scale = float(np.sqrt(episodes.lengths[training].sum() / squares.sum()))
        words = f'multiplied by {scale:.4g}, for a root mean square of 1'
      else:
        words += ', since all are 0'
    notes.append(f'Rewards ({self.reward_treatment!r}) are {words}.')
    return scale, shift
