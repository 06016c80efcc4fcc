"""Built-in tasks in pure JAX, their wrappers, and adapters for other libraries."""

from typing import TYPE_CHECKING

from acmelike.utils.lazy import lazy_getattr

# ruff: noqa: F401
if TYPE_CHECKING:
  from acmelike.environments.bandits import Bandits
  from acmelike.environments.chains import DelayedChains
  from acmelike.environments.classic import (
    Acrobot,
    CartPole,
    CartPoleNoVelocity,
    Pendulum,
  )
  from acmelike.environments.grids import GridMixture, GridWorld, RandomGrids
  from acmelike.environments.mixtures import LevelMixture
  from acmelike.environments.physics.mjx_task import MJXTask
  from acmelike.environments.physics.settings import Physics
  from acmelike.environments.platforms import Platforms
  from acmelike.environments.point import PointCircle, PointGather
  from acmelike.environments.point_goal import PointGoal
  from acmelike.environments.registry import make_environment
  from acmelike.environments.trials import Trials
  from acmelike.environments.wrappers import ActionRepeat, TimeLimit
  from acmelike.environments.xland.environment import XLand
  from acmelike.environments.xland.rulesets import Rulesets

_NAMES = {
  'bandits': ['Bandits'],
  'chains': ['DelayedChains'],
  'classic': ['Acrobot', 'CartPole', 'CartPoleNoVelocity', 'Pendulum'],
  'grids': ['GridMixture', 'GridWorld', 'RandomGrids'],
  'mixtures': ['LevelMixture'],
  'physics.mjx_task': ['MJXTask'],
  'physics.settings': ['Physics'],
  'platforms': ['Platforms'],
  'point': ['PointCircle', 'PointGather'],
  'point_goal': ['PointGoal'],
  'registry': ['make_environment'],
  'trials': ['Trials'],
  'wrappers': ['ActionRepeat', 'TimeLimit'],
  'xland.environment': ['XLand'],
  'xland.rulesets': ['Rulesets'],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)

# Lazy, because simulator workers import this package and must not import JAX.
__getattr__ = lazy_getattr(__name__, _HOMES)
