"""What training and `evaluate` know of any evaluator."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import jax
import numpy as np

from acmelike.core import EpisodeTotals, Key, Tree, streams
from acmelike.core.costs import Limits
from acmelike.datasets.scores import Reference

UNROLL_LENGTH = 50  # Steps between checks that every episode has ended.


class Subject(NamedTuple):
  """All that an evaluator may need of a phase, besides the parameters."""

  environment: Any
  actor: Any  # None if the parameters are not a policy.
  seed: int = 0
  source: Any = None
  reference: Reference | None = None
  limits: Limits | None = None
  estimate: Any = None  # (actor, params, key, sample_actions) -> values, from logs.


class Size(NamedTuple):
  """Of an evaluation or a test."""

  episodes: int
  most_steps: int | None = None  # Then it has only the rounds that all envs finished.


class Result(NamedTuple):
  values: dict[str, float]  # Named 'eval/...'.
  episodes: EpisodeTotals | None = None  # If its evaluation `RollsOut`; see `play`.


class Evaluation(Protocol):
  def run(self, params: Tree, largest_cost: Tree = 0.0) -> Result:
    """`largest_cost` is that of any episode so far, which intervals allow for."""


class RollsOut(Protocol):
  """The ability of an evaluation on episodes, which can test a policy."""

  @property
  def is_rationed(self) -> bool:
    """Whether it runs a host simulator, for as many episodes as it is allowed."""

  def steps_taken(self) -> int:
    """In this process."""

  def run_on(
    self, params: Tree, largest_cost: Tree, size: Size | None, sample_actions: bool
  ) -> Result:
    """`run`, in another size or way of acting. Empty if no episode ended."""

  def play(
    self, params: Tree, key: Key, size: Size, sample_actions: bool
  ) -> EpisodeTotals:
    """Any that were `dropped` are among them, with their sums so far."""


@runtime_checkable
class AnyEvaluator(Protocol):
  @property
  def every(self) -> int | None:
    """The budget between evaluations. With None, a tenth of a phase."""

  @property
  def seed(self) -> int | None:
    """With None, the run's."""

  @property
  def sample_actions(self) -> bool: ...

  def with_flags(self, **flags: Any) -> Self:
    """With those of `episodes`, `seed` and `sample_actions` that are not None."""

  def prepare(self, subject: Subject) -> Evaluation:
    """Raises a UsageError if it cannot evaluate this subject."""


def whole(episodes: EpisodeTotals) -> EpisodeTotals:
  """Those that were not dropped."""
  if (dropped := episodes.dropped) is None:
    return episodes
  return jax.tree.map(lambda x: x[~dropped], episodes._replace(dropped=None))


def count_dropped(episodes: EpisodeTotals) -> dict[str, int]:
  """As a record has it: not at all, if there are none."""
  count = 0 if episodes.dropped is None else int(episodes.dropped.sum())
  return {'dropped_episodes': count} if count else {}


def evaluation_key(own_seed: int | None, run_seed: int) -> Key:
  return streams.key(run_seed if own_seed is None else own_seed, streams.EVALUATION)


def as_row(values: Mapping[str, Any]) -> dict[str, float]:
  """Scalars of any kind, as the 'eval/...' values of a row of metrics."""
  return {f'eval/{name}': np.asarray(x).item() for name, x in values.items()}
