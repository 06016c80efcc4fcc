"""Built-in tasks in pure JAX, their wrappers, and the way to everyone else's."""

from typing import TYPE_CHECKING

from acmelike._lazy import lazy_getattr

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
  from acmelike.environments.point import PointCircle, PointGather
  from acmelike.environments.point_goal import PointGoal
  from acmelike.environments.registry import make_environment
  from acmelike.environments.trials import Trials
  from acmelike.environments.wrappers import ActionRepeat, TimeLimit
  from acmelike.environments.xland.environment import XLand
  from acmelike.environments.xland.rulesets import Rulesets

__all__ = [
  'Acrobot',
  'ActionRepeat',
  'Bandits',
  'CartPole',
  'CartPoleNoVelocity',
  'DelayedChains',
  'GridMixture',
  'GridWorld',
  'Pendulum',
  'PointCircle',
  'PointGather',
  'PointGoal',
  'RandomGrids',
  'Rulesets',
  'TimeLimit',
  'Trials',
  'XLand',
  'make_environment',
]

_HOMES = {
  'Acrobot': 'classic',
  'ActionRepeat': 'wrappers',
  'Bandits': 'bandits',
  'CartPole': 'classic',
  'CartPoleNoVelocity': 'classic',
  'DelayedChains': 'chains',
  'GridMixture': 'grids',
  'GridWorld': 'grids',
  'Pendulum': 'classic',
  'PointCircle': 'point',
  'PointGather': 'point',
  'PointGoal': 'point_goal',
  'RandomGrids': 'grids',
  'Rulesets': 'xland.rulesets',
  'TimeLimit': 'wrappers',
  'Trials': 'trials',
  'XLand': 'xland.environment',
  'make_environment': 'registry',
}

# Late, because simulator workers import this package and must not import JAX.
__getattr__ = lazy_getattr(__name__, _HOMES)
