"""A run's dataset: read or recorded, fitted to its environment, and prepared."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from acmelike.actors import RandomActor
from acmelike.adders import ScaledRewards
from acmelike.core import Adder, EnvironmentSpec, Tree, make_environment_spec
from acmelike.datasets import (
  Dataset,
  Episodes,
  description,
  items,
  read_episodes,
  spaces,
)
from acmelike.errors import UsageError
from acmelike.experiment import evaluation
from acmelike.experiment.progress import say
from acmelike.maths import Moments
from acmelike.networks.observations import to_features
from acmelike.sources.recording import record_episodes

_DEMONSTRATION = 'Pendulum'
_STD_FLOOR = 1e-3  # Added, as in TD3+BC, so that a constant column stays harmless.


class OfflineData:
  """Loads a dataset, and says on stderr what it found and did.

  Args:
    dataset: the settings.
    make_environment: gives the run's environment, or None, from the name in the file.
    seed: the run's.
    named_before: what the file named when the run began. A D4RL file names it only
      by its own name, which may have changed.

  Attributes:
    named_environment: the value of ENV that the file names, if any.
    environment: None if there is none.
    spec: the environment's, or else the data's own.
    episodes: all of them, in the spec's shapes, with their raw rewards.
    preparation: which of them are for what, and the treatment of rewards.
  """

  def __init__(
    self,
    dataset: Dataset,
    make_environment: Callable[[str | None], Any],
    seed: int,
    named_before: str | None = None,
  ):
    episodes = None if dataset.path is None else _read(dataset)
    self.named_environment = named_before or (
      episodes.environment if episodes else _DEMONSTRATION
    )
    self.environment = make_environment(self.named_environment)
    episodes = episodes or _record(dataset, self.environment, seed)
    self.spec, self.episodes = _fit(dataset, episodes, self.environment)
    self.preparation = dataset.prepare(self.episodes, seed)
    for note in self.preparation.notes:
      say(note)
    self._training_items: dict[str, Tree] = {}

  def fingerprint(self) -> str:
    """Changes with the content, but not with the file's name or place."""
    data, digest = self.episodes, hashlib.sha256()
    ends = data.lengths, data.terminated, data.has_final_observation
    content = data.observations, data.actions, data.rewards, data.costs, ends
    for array in jax.tree.leaves(content):
      digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()

  def columns(self) -> dict[str, list[str]]:
    """For run.json."""
    return {
      'observation': list(self.episodes.observation_columns),
      'action': list(self.episodes.action_columns),
    }

  def summary(self) -> dict[str, Any]:
    """For summary.json."""
    return {
      'transitions': len(self.episodes.rewards),
      'episodes': len(self.episodes.lengths),
      'return': float(self.episodes.returns.mean()),
      'training_episodes': len(self.preparation.training),
      'validation_episodes': len(self.preparation.validation),
      'reward_scale': self.preparation.reward_scale,
      'reward_shift': self.preparation.reward_shift,
    }

  def treating_rewards(self, adder: Adder) -> Adder:
    """The adder for the dataset and for any source, so both treat rewards alike."""
    scale, shift = self.preparation.reward_scale, self.preparation.reward_shift
    return adder if (scale, shift) == (1, 0) else ScaledRewards(adder, scale, shift)

  def items(self, adder: Adder, chosen: np.ndarray) -> Tree | None:
    """What the adder makes of the episodes with these numbers, if anything."""
    made = items.make_items(self.episodes, chosen, self.preparation.terminated, adder)
    return made if len(jax.tree.leaves(made)[0]) else None

  def training_items(self, adder: Adder) -> Tree:
    """Phases whose adders have the same settings share one copy."""
    if (settings := repr(adder)) not in self._training_items:
      self._training_items[settings] = self.items(adder, self.preparation.training)
    if self._training_items[settings] is None:
      raise UsageError(f'{self.episodes.origin} is too short for one item of {adder}.')
    return self._training_items[settings]

  def check_window(self, length: int) -> None:
    """Says which training episodes are too short for a model's windows."""
    chosen, episodes = self.preparation.training, self.episodes
    truncated = ~self.preparation.terminated
    spare = truncated * (2 - episodes.has_final_observation)
    is_short, lengths = (
      (episodes.lengths < length + spare)[chosen],
      episodes.lengths[chosen],
    )
    if is_short.all():
      raise UsageError(
        f'The episodes of {episodes.origin} are too short for TrajectoryModel.length = '
        f'{length}: the longest has {lengths.max():,} steps. A truncated one needs '
        'a step more than that length, or two if its last step has no known successor.'
      )
    if is_short.any():
      say(
        f'The model leaves out {is_short.sum():,} of {len(chosen):,} episodes '
        f'({lengths[is_short].sum() / lengths.sum():.1%} of the steps), which are too '
        f'short for its windows of {length}.'
      )

  @functools.cached_property
  def observation_statistics(self) -> Moments:
    """Of the real-valued observations of the training episodes, in float64."""
    sort = jax.jit(lambda x: to_features(self.spec.observations, x).quantities)
    prepared, origin = self.preparation, np.zeros(())
    count, sums, squares = 0, np.zeros(()), np.zeros(())
    for steps in items.step_chunks(
      self.episodes, prepared.training, prepared.terminated
    ):
      values = np.asarray(sort(steps.observation), np.float64)[steps.episode.length > 0]
      origin = origin if count else values[0]  # Or large means lose digits.
      values = values - origin
      count += len(values)
      sums, squares = sums + values.sum(axis=0), squares + (values**2).sum(axis=0)
    std = np.sqrt((squares / count - (sums / count) ** 2).clip(0))
    moments = origin + sums / count, (std + _STD_FLOOR) ** 2, count
    return Moments(*(jax.numpy.asarray(x, np.float32) for x in moments))


def _read(dataset: Dataset) -> Episodes:
  assert dataset.path is not None
  episodes = read_episodes(dataset.path, dataset.layout)
  say(f'Read {episodes.origin} ({episodes.format}): {_size(episodes)}.')
  columns = episodes.observation_columns, episodes.action_columns
  for label, names in description.columns_in_words(*columns).items():
    say(f'  The {label}: {names}.')
  for guess in episodes.guesses:
    say(f'  {guess}')
  for reason, count in episodes.dropped.items():
    say(f'  Rows dropped, as {reason}: {count:,}.')
  return episodes


def _record(dataset: Dataset, environment: Any, seed: int) -> Episodes:
  if environment is None:
    raise UsageError('With ENV = None there is nothing to record: give a DATASET.')
  actor = RandomActor(make_environment_spec(environment))
  key = evaluation.stream(seed, evaluation.DATA)
  episodes = record_episodes(environment, actor, (), key, steps=dataset.random_steps)
  say(f'There is no DATASET, so the data is random play: {_size(episodes)}.')
  return episodes


def _fit(
  dataset: Dataset, episodes: Episodes, environment: Any
) -> tuple[EnvironmentSpec, Episodes]:
  if environment is None:
    spec, words = spaces.infer_spec(episodes, dataset.action_bounds)
    owner = 'Dataset.action_bounds' if dataset.action_bounds else 'the file'
    say(f'There is no environment. {words}')
  elif dataset.action_bounds is not None:
    raise UsageError(
      'Dataset.action_bounds is for data with no environment, and this run has one. '
      'Remove it, or bind ENV = None.'
    )
  else:
    spec, owner = make_environment_spec(environment), 'the environment'
  episodes, clipped = spaces.fit(episodes, spec, owner, dataset.clip_actions)
  if clipped:
    say(f'Clipped {clipped:,} of {len(episodes.actions):,} actions to their bounds.')
  return spec, episodes


def _size(episodes: Episodes) -> str:
  return (
    f'{len(episodes.rewards):,} steps in {len(episodes.lengths):,} episodes, of mean '
    f'return {episodes.returns.mean():.6g}'
  )
