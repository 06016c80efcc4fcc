"""The tasks of an XLand environment: some to train on, and others held out."""

import functools
import pathlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from acmelike.components import Count, Fraction, Index, component
from acmelike.environments.xland import generation, published
from acmelike.errors import UsageError, suggest
from acmelike.utils import caches, limits

_TWO_BALLS = 'two_balls'
_GOALS = {
  'all': (*generation.ONE_OBJECT_GOALS, *generation.TWO_OBJECT_GOALS),
  'one_object': generation.ONE_OBJECT_GOALS,
  'two_objects': generation.TWO_OBJECT_GOALS,
}
_BYTES_TO_MAKE_ONE = 500


class Ruleset(NamedTuple):
  """In xminigrid's encoding. Several have one more axis in front."""

  goal: np.ndarray  # [5]
  rules: np.ndarray  # [R, 7]
  init_tiles: np.ndarray  # [I, 2]


@component
class Rulesets:
  """Rulesets whose goal and rules mean the same are all on one side of the split.

  Attributes:
    benchmark: 'trivial', 'small', 'medium' or 'high', to generate them; a published
      one, such as 'small-1m'; a path to such a file; or 'two_balls'.
    count: to generate. By default 100,000, or all trivial ones.
    goals: the kinds to generate.
    unique: generate no goal with the same rules twice.
    held_out_share: the fraction of distinct rulesets that is held out.
    seed: of the generation and of the split.
  """

  benchmark: str = 'trivial'
  count: Count | None = None
  goals: Literal['all', 'one_object', 'two_objects'] = 'all'
  unique: bool = True
  held_out_share: Fraction = 0.2
  seed: Index = 42

  def __post_init__(self) -> None:
    is_generated = self.benchmark in generation.DIFFICULTIES
    if not is_generated and (self.count or self.goals != 'all' or not self.unique):
      raise UsageError(
        'Rulesets.count, goals and unique are for generated benchmarks, and not for '
        f"{self.benchmark!r}. Your recipe may set one: bind Rulesets.goals = 'all'."
      )

  @property
  def training(self) -> Ruleset:
    return self._split[0]

  @property
  def held_out(self) -> Ruleset:
    """In a random order."""
    return self._split[1]

  @functools.cached_property
  def _split(self) -> tuple[Ruleset, Ruleset]:
    arrays = self._arrays()
    whole = Ruleset(arrays['goals'], arrays['rules'], arrays['init_tiles'])
    parts: Sequence[np.ndarray] = generation.meanings(whole.goal, whole.rules)
    if self.benchmark == _TWO_BALLS:  # With two goals, only markings tell them apart.
      parts = [whole.init_tiles[:, 2:]]
    names, groups = np.unique(generation.identities(*parts), return_inverse=True)
    rng = np.random.default_rng(self.seed)
    count = round(self.held_out_share * len(names))
    if not 0 < count < len(names):
      raise UsageError(
        f'Rulesets.held_out_share = {self.held_out_share} of {len(names):,} different '
        'rulesets leaves none on one side.'
      )
    is_held_out = rng.permutation(len(names))[groups] < count
    split = np.flatnonzero(~is_held_out), rng.permutation(np.flatnonzero(is_held_out))
    training, held_out = (Ruleset(*(x[some] for x in whole)) for some in split)
    return training, held_out

  def _arrays(self) -> caches.Arrays:
    name = self.benchmark
    if name == _TWO_BALLS:
      return generation.two_balls()
    if name in published.FILE_NAMES:
      return published.read(published.find(name))
    if name in generation.DIFFICULTIES:
      kinds, is_finite = _GOALS[self.goals], name == 'trivial' and self.unique
      count = self.count or (generation.count_goals(kinds) if is_finite else 100_000)
      if not is_finite:
        limits.require_memory(count * _BYTES_TO_MAKE_ONE, f'Rulesets.count = {count:,}')
      settings = generation.DIFFICULTIES[name], count, kinds, self.unique, self.seed
      return caches.cached(
        f'rulesets/{name}-{count}-{self.goals}-{self.unique}-{self.seed}',
        lambda: generation.generate(*settings),
      )
    if (path := pathlib.Path(name).expanduser()).is_file():
      return published.read(path)
    known = [*generation.DIFFICULTIES, _TWO_BALLS, *published.FILE_NAMES]
    hint = suggest(name, known) or f' The names are {", ".join(known)}.'
    raise UsageError(f'There is no benchmark or file {name!r}.{hint}')
