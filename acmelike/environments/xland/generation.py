"""Random rulesets, as XLand-MiniGrid's benchmarks were drawn, for many at once.

An object is a number: 0 to 59 can be carried, 60 to 69 are goal tiles, 70 is the bare
floor that a rule may leave, and -1 is none.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from acmelike.errors import UsageError
from acmelike.utils.caches import Arrays

_BALL, _GOAL_TILE, _FLOOR, _BLACK = 3, 6, 1, 7
_COLOURS = (1, 2, 3, 4, 5, 6, 8, 9, 10, 11)
_CARRIED, _PLACED, _BARE = 60, 70, 70
# (tile, colour). The last row, which -1 picks, is the padding.
_OBJECTS = np.array(
  [
    *itertools.product((_BALL, 4, 5, 7, 11, 12, _GOAL_TILE), _COLOURS),
    (_FLOOR, _BLACK),
    (0, 0),
  ],
  np.uint8,
)

HOLD = 1
ONE_OBJECT_GOALS = (HOLD, 3, 11, 12, 13, 14)
TWO_OBJECT_GOALS = (4, 7, 8, 9, 10)
_TWO_OBJECT_RULES = (3, 4, 5, 6, 7)
_NUM_RULES = 11
_DRAWN_AT_ONCE = 200_000


class Difficulty(NamedTuple):
  depth: int  # Of the tree of rules that make the goal's objects.
  prune_probability: float
  most_distractor_rules: int
  distractor_objects: int


DIFFICULTIES = {
  'trivial': Difficulty(0, 0.0, 0, 3),
  'small': Difficulty(1, 0.3, 2, 2),
  'medium': Difficulty(2, 0.1, 3, 2),
  'high': Difficulty(3, 0.1, 4, 1),
}


def count_goals(kinds: Sequence[int]) -> int:
  """The different goals of those kinds, which is the number of trivial rulesets."""
  sizes = dict.fromkeys(ONE_OBJECT_GOALS, _PLACED) | {HOLD: _CARRIED}
  return sum(sizes.get(kind, _PLACED * _CARRIED) for kind in set(kinds))


def generate(
  difficulty: Difficulty, count: int, kinds: Sequence[int], unique: bool, seed: int
) -> Arrays:
  """`goals` [n, 5], `rules` [n, R, 7] and `init_tiles` [n, I, 2], padded with zeros."""
  if unique and not difficulty.depth and count > count_goals(kinds):
    raise UsageError(
      f'Rulesets.count = {count:,}, but only {count_goals(kinds):,} trivial rulesets '
      'with those goals exist. Ask for fewer, or set Rulesets.unique = False.'
    )
  rng, found = np.random.default_rng(seed), 0
  batches: list[Any] = []
  seen: set[bytes] = set()
  while found < count:
    size = _DRAWN_AT_ONCE if batches else min(count, _DRAWN_AT_ONCE)
    batch = _Draw(rng, size).rulesets(difficulty, kinds)
    if unique:
      rows = []
      for row, name in enumerate(identities(batch['goals'], batch['rules']).tolist()):
        if name not in seen:
          seen.add(name)
          rows.append(row)
      batch = {name: array[rows] for name, array in batch.items()}
    batches.append(batch)
    found += len(batch['goals'])
  whole = {k: np.concatenate([batch[k] for batch in batches])[:count] for k in batch}
  for name in ('rules', 'init_tiles'):
    whole[name] = whole[name][:, : max(1, whole[name][..., 0].any(axis=0).sum())]
  return whole


def two_balls() -> Arrays:
  """Hold the red ball, or the green. The tasks differ besides in two floor markings.

  At even odds seeing colour does not pay until it is remembered too, and some seeds
  never find both. So three tasks in five want the red.
  """
  tasks = [
    (ball, 1 - ball, *marks)
    for marks in itertools.combinations_with_replacement(range(_CARRIED, _PLACED), 2)
    for ball in (0, 0, 0, 1, 1)
  ]
  tiles = _OBJECTS[np.array(tasks)]
  goals = np.zeros((len(tasks), 5), np.uint8)
  goals[:, 0], goals[:, 1:3] = HOLD, tiles[:, 0]
  rules = np.zeros((len(tasks), 1, 7), np.uint8)
  return {'goals': goals, 'rules': rules, 'init_tiles': tiles}


def meanings(goals: np.ndarray, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """One encoding for all that say the same, whatever the order of their rules."""
  rules = _one_way_round(rules.reshape(-1, 7), _TWO_OBJECT_RULES).reshape(rules.shape)
  order = np.argsort(rules @ 16 ** np.arange(7), axis=1)
  rules = np.take_along_axis(rules, order[..., None], axis=1)
  return _one_way_round(goals, TWO_OBJECT_GOALS), rules


def _one_way_round(rows: np.ndarray, kinds: Sequence[int]) -> np.ndarray:
  """A is next to B if B is next to A; below it if B is above; left if B is right."""
  near, up, right, down, left = kinds
  kind, rows = rows[:, 0], rows.copy()
  first, second = (rows[:, at : at + 2] @ np.array([16, 1]) for at in (1, 3))
  turned = np.isin(kind, (down, left)) | ((kind == near) & (first > second))
  rows[turned, 1:5] = rows[turned][:, [3, 4, 1, 2]]
  rows[kind == down, 0], rows[kind == left, 0] = up, right
  return rows


def identities(*arrays: np.ndarray) -> np.ndarray:
  """For each row of the arrays together, one value that can be compared and sorted."""
  flat = np.concatenate([x.reshape(len(x), -1) for x in arrays], axis=1)
  return np.ascontiguousarray(flat).view(f'V{flat.shape[1]}')[:, 0]


class _Draw:
  """Draws a batch of rulesets. Every array is [count, ...]."""

  def __init__(self, rng: np.random.Generator, count: int):
    self._rng, self._count = rng, count
    self._used = np.zeros((count, len(_OBJECTS)), bool)
    self._rows, self._all = np.arange(count), np.ones(count, bool)

  def rulesets(self, difficulty: Difficulty, kinds: Sequence[int]) -> Arrays:
    rng, count = self._rng, self._count
    kind = rng.choice(kinds, count)
    is_pair = np.isin(kind, TWO_OBJECT_GOALS)
    frontier = [
      self._pick(np.where(kind == HOLD, _CARRIED, _PLACED), self._all),
      self._pick(_CARRIED, is_pair),
    ]
    goals = np.column_stack([kind, *(_OBJECTS[x] for x in frontier)]).astype(np.uint8)
    self._use(frontier)

    rules, placed = [np.zeros((count, 7), np.uint8)], []
    for _ in range(difficulty.depth):
      products, frontier = frontier, []
      for product in reversed(products):
        is_pruned = rng.random(count) < difficulty.prune_probability
        placed.append(np.where(is_pruned, product, -1))
        rule, inputs = self._rule(np.where(is_pruned, -1, product), avoid_used=True)
        self._use(inputs)
        rules.append(rule)
        frontier += inputs
    placed += frontier
    for _ in range(difficulty.distractor_objects):
      placed.append(self._pick(_PLACED, self._all))

    extra = rng.integers(difficulty.most_distractor_rules + 1, size=count)
    self._used[:, _CARRIED] = False  # Its number stands for the floor in this draw.
    for number in range(difficulty.most_distractor_rules):
      product = self._pick(_CARRIED + 1, number < extra)
      product = np.where(product == _CARRIED, _BARE, product)
      rule, inputs = self._rule(product, avoid_used=False)
      rules.append(rule)
      placed += inputs
    return {
      'goals': goals,
      'rules': _padding_last(np.stack(rules, axis=1)),
      'init_tiles': _padding_last(_OBJECTS[np.stack(placed, axis=1)]),
    }

  def _rule(
    self, product: np.ndarray, avoid_used: bool
  ) -> tuple[np.ndarray, list[np.ndarray]]:
    """Its encoding and its inputs. There is none where there is no product."""
    kind = self._rng.integers(1, _NUM_RULES + 1, self._count) * (product >= 0)
    is_pair = np.isin(kind, _TWO_OBJECT_RULES)
    a = self._pick(np.where(is_pair, _PLACED, _CARRIED), kind > 0, avoid_used)
    b = self._pick(_CARRIED, is_pair, avoid_used)
    objects = a, np.where(is_pair, b, product), np.where(is_pair, product, -1)
    encoding = np.column_stack([kind, *(_OBJECTS[x] for x in objects)])
    return encoding.astype(np.uint8), [a, b]

  def _pick(
    self, pool: np.ndarray | int, wanted: np.ndarray, avoid_used: bool = True
  ) -> np.ndarray:
    """One of the first `pool` objects where wanted, drawn again while it is used."""
    chosen, rows = np.full(self._count, -1), self._rows[wanted]
    while len(rows):
      chosen[rows] = self._rng.integers(np.broadcast_to(pool, self._count)[rows])
      rows = rows[self._used[rows, chosen[rows]] & avoid_used]
    return chosen

  def _use(self, objects: list[np.ndarray]) -> None:
    for each in objects:
      self._used[self._rows, each] = True


def _padding_last(array: np.ndarray) -> np.ndarray:
  order = np.argsort(array[..., 0] == 0, axis=1, kind='stable')
  return np.take_along_axis(array, order[..., None], axis=1)
