"""The families that ENV names as 'grid:...', 'chain:...' and so on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from acmelike.environments.chains import DelayedChains
from acmelike.environments.grids import GridMixture, GridWorld, RandomGrids
from acmelike.environments.mixtures import LevelMixture
from acmelike.environments.platforms import Platforms

_FOUR_ROOMS = """
  ......#......
  ......#......
  .............
  ......#......
  ......#......
  ......#......
  ##.#######.##
  ......#......
  ......#......
  .............
  ......#......
  ......#......
  ......#......
"""
_NINE_ROOMS = """
  ....#...#....
  ........#....
  ....#........
  ....#...#....
  #.####.####.#
  ....#...#....
  .............
  ....#...#....
  ##.##.####.##
  ....#...#....
  ....#........
  ........#....
  ....#...#....
"""
_RINGS = """
  .............
  .#####.#####.
  .#.........#.
  .#.#######.#.
  .#.#.....#.#.
  .#.#.###.#.#.
  .#.....#.#...
  .#.#.###.#.#.
  .#.#.....#.#.
  .#.####.##.#.
  .#.........#.
  .###########.
  .............
"""
_BRANCHES = """
  ...#.....#...
  .#.#.###.#.#.
  .#...#...#.#.
  .#####.###.#.
  .....#.....#.
  ####.#######.
  ...#...#.....
  .#####.#.####
  .......#.#...
  .#######.#.#.
  .#.....#...#.
  .#.###.#####.
  ...#.........
"""


def _design(
  size: int, horizon: int, *objects: tuple[float, ...], walls: Iterable[int] = ()
) -> dict[str, Any]:
  return {'size': size, 'horizon': horizon, 'objects': objects, 'walls': sorted(walls)}


def _randomised(*ranges: tuple[int, int], num_walls: int) -> dict[str, Any]:
  names = ('sizes', 'object_counts', 'horizons')
  return dict(zip(names, ranges, strict=True), num_walls=num_walls)


_DENSE = _design(11, 500, (2, 1, 0, 0.05), (1, -1, 0.5, 0.1), (1, -1, 0, 0.5))
_LONG = _design(11, 1000, (2, 1, 0, 0.01), (2, -1, 0.5, 1))
_TABULAR = {
  'dense': _DENSE,
  'sparse': _design(13, 50, (1, 1, 1, 0), (1, -1, 1, 0)),
  'long': _LONG,
  'longer': _design(
    9, 2000, (2, 1, 0.1, 0.01), (3, -1, 0.8, 1), walls={*range(4, 81, 9)} - {13, 67}
  ),
  'long_dense': _design(
    11,
    2000,
    (4, 1, 0, 0.005),
    walls={*range(5, 121, 11), *range(44, 55)} - {5, 82, 46, 52},
  ),
}
_MOVING = {
  'rand_dense': _DENSE,
  'rand_long': _LONG,
  'rand_small': _design(7, 500, (2, 1, 0, 0.05), (2, -1, 0.5, 0.1), walls=(9, 25)),
  'rand_sparse': _design(7, 50, (1, 1, 1, 1), (2, -1, 1, 1)),
  'rand_very_dense': _design(11, 2000, (1, 1, 0, 1)),
}
_ALL = _randomised((4, 10), (1, 5), (20, 750), num_walls=15)
_RANDOMISED = {
  'tiny': _randomised((5, 5), (3, 3), (20, 50), num_walls=0)
  | {'first_reward': (0.5, 1)},
  'small': _randomised((4, 6), (1, 3), (20, 100), num_walls=7),
  'medium': _randomised((6, 8), (2, 4), (100, 250), num_walls=10),
  'large': _randomised((8, 10), (2, 5), (250, 750), num_walls=15),
  'all': _ALL,
  'rand_all': _ALL | {'moving_objects': True},
  'mazes': {
    'object_counts': (3, 3),
    'horizons': (25, 50),
    'other_rewards': (0, 1),
    'layouts': (_FOUR_ROOMS, _NINE_ROOMS, _RINGS, _BRANCHES),
  },
}
_CHAINS: dict[str, dict[str, Any]] = {
  'short': {'lengths': (5, 30)},
  'short_noisy': {'lengths': (5, 30), 'noisy': True},
  'long': {'lengths': (5, 50)},
  'long_noisy': {'lengths': (5, 50), 'noisy': True},
  'distracting': {'lengths': (5, 30), 'distracting_bits': 20},
}
_LEAVING: dict[str, Any] = {'reward': -1.0, 'reaches': (10, 25)}


def _five_designs(seed: int = 0) -> GridMixture:
  return GridMixture([GridWorld(**design) for design in _TABULAR.values()], seed)


def _mixture(weights: Sequence[float], seed: int = 0) -> LevelMixture:
  chains = DelayedChains(**_CHAINS['short']), DelayedChains(**_CHAINS['short_noisy'])
  grids = RandomGrids(**_RANDOMISED['tiny'])
  return LevelMixture([grids, *chains, Platforms()], weights, seed)


def _broad_mixture(seed: int = 0) -> LevelMixture:
  chains = DelayedChains(**_CHAINS['long']), DelayedChains(**_CHAINS['long_noisy'])
  grids, platforms = RandomGrids(**_RANDOMISED['small']), Platforms(**_LEAVING)
  return LevelMixture([grids, *chains, Platforms(), platforms], (4, 1, 1, 1, 1), seed)


# Each name's constructor, and the arguments that it is called with.
NAMED_LEVELS: dict[str, tuple[Any, Mapping[str, Any]]] = {
  **{f'grid:{name}': (RandomGrids, each) for name, each in _RANDOMISED.items()},
  **{f'grid:{name}': (GridWorld, each) for name, each in _TABULAR.items()},
  'grid:tabular': (_five_designs, {}),
  **{
    f'grid:{name}': (GridWorld, each | {'moving_objects': True})
    for name, each in _MOVING.items()
  },
  **{f'chain:{name}': (DelayedChains, each) for name, each in _CHAINS.items()},
  'platform:stay': (Platforms, {}),
  'platform:leave': (Platforms, _LEAVING),
  'mix:small': (_mixture, {'weights': (4, 4, 1, 1)}),
  'mix:mostly_grids': (_mixture, {'weights': (16, 2, 1, 1)}),
  'mix:broad': (_broad_mixture, {}),
}
