"""A policy that is told what the rest of its episode may cost."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import component
from acmelike.core import EnvironmentSpec, costs, spending
from acmelike.networks.observations import Features
from acmelike.networks.policy import PolicyNetwork, PolicyParams
from acmelike.networks.statistics import ObservationStatistics

_SPREAD = 4.0  # Of an input that runs from 0 to 1, beside standardised observations.


class LogFigures(NamedTuple):
  """What acting needs to know of the logs that it was learned from."""

  episode_steps: jax.Array
  usual_cost: jax.Array  # [costs], of a step that has any.
  most_cost: jax.Array  # [costs], of an episode.

  def levels(self, budgets: jax.Array, steps_left: Any) -> jax.Array:
    """Budgets [..., costs] as rates, on a log scale: the highest logged is 1."""
    share = jnp.clip(steps_left, 1, self.episode_steps) / self.episode_steps
    whole = jnp.clip(budgets / share[..., None], 0, self.most_cost)
    return jnp.log1p(whole / self.usual_cost) / jnp.log1p(
      self.most_cost / self.usual_cost
    )


class BudgetParams(NamedTuple):
  policy: PolicyParams
  logs: LogFigures
  spendable: jax.Array  # [costs]: the fraction of each limit that it plans to spend.


@component
class BudgetPolicy:
  """Its inputs are an observation, the fraction of the episode that is left, and the
  `levels` of the budgets. So one training serves every limit.

  Attributes:
    network: constructs the `PolicyNetwork` that takes them.
  """

  spec: EnvironmentSpec
  observation_statistics: ObservationStatistics | None = None
  network: Callable[..., PolicyNetwork] = PolicyNetwork

  @functools.cached_property
  def plain(self) -> PolicyNetwork:
    """Preprocesses observations, and converts actions."""
    statistics = self.observation_statistics
    return self.network(spec=self.spec, observation_statistics=statistics)

  @functools.cached_property
  def timed(self) -> PolicyNetwork:
    """For critics of `with_time` features."""
    return self._wider(1)

  @functools.cached_property
  def budgeted(self) -> PolicyNetwork:
    """The policy itself, which takes `with_levels` features."""
    return self._wider(1 + len(costs.by_suffix(self.spec.costs)))

  def with_time(
    self, features: Features, steps_left: Any, logs: LogFigures
  ) -> Features:
    return _append(features, jnp.clip(steps_left / logs.episode_steps, 0, 1)[:, None])

  def with_levels(self, timed: Features, levels: jax.Array) -> Features:
    return _append(timed, levels)

  def _wider(self, count: int) -> PolicyNetwork:
    observations = spending.joined(
      self.spec.observations, specs.Array((count,), np.float32)
    )
    spec = self.spec._replace(observations=observations)
    return dataclasses.replace(self.plain, spec=spec, normalize_observations=False)


def _append(features: Features, fractions: jax.Array) -> Features:
  both = [features.continuous, _SPREAD * (fractions - 0.5)]
  return features._replace(continuous=jnp.concatenate(both, axis=1))
