"""Turns limits on cost into constraints on means, and says where to aim for each."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import (
  EnvironmentSpec,
  Key,
  Metrics,
  Step,
  Tree,
  across,
  costs,
)
from acmelike.errors import UsageError
from acmelike.learners.common import trajectories
from acmelike.learners.common.critic import Critic
from acmelike.learners.common.trajectories import Estimates, TrajectoryBatch
from acmelike.networks import Features

RECIPE_FOR_LOGS = 'gin/safe_iql.gin'  # Which messages point to.

_SMOOTHING = 0.1  # The weight of the latest batch.
_HEADROOM = (0.02, 0.5)  # The least and the most, as fractions of the limit.
_STANDARD_ERRORS, _DECIDING_FRACTION = 2.5, 0.1  # Of a run's episodes.
_MOST_DECIDING = 10_000  # A third of the largest test.
# The first and last aim for a limit of 0, over the peak cost.
_NEAR_ZERO = (0.2, 4e-4)


class ConstraintState(NamedTuple):
  """Running figures of an episode's charges, each [costs]."""

  mean: jax.Array
  variance: jax.Array  # Over the square of the mean, or of what is allowed if more.
  peak: jax.Array  # Of the mean.
  threshold: jax.Array  # CVaR's eta.
  batches: jax.Array  # [], that have been taken in.


class Measurement(NamedTuple):
  """One batch's constraints, `cost` <= `aim`. Both are of episodes, and [costs]."""

  charges: jax.Array  # [B, T, costs], to estimate advantages from.
  cost: jax.Array
  aim: jax.Array
  error: jax.Array  # The standard error of `cost`.
  has_ended: jax.Array  # If no episode has, the figures are of those under way.
  length: jax.Array


@dataclasses.dataclass(frozen=True)
class Constraints:
  """With z an episode's cost, d its limit and e the risk, an episode is charged

      z              against d             for the mean,
      1 if z > d     against e             for a chance,
      (z - eta)+ / e against d - eta       for CVaR (Rockafellar and Uryasev 2000),

  and a step is charged what it adds to that. Eta follows the (1 - e) quantile of z.

  Attributes:
    headroom: the fraction of a limit by which to aim below it. None leaves what a
      test needs: 2.5 standard errors of the mean of a tenth of the run's episodes,
      or of 10,000 if that is fewer.
  """

  limits: costs.Limits
  num_updates: int
  headroom: float | None = None

  @classmethod
  def of(
    cls,
    owner: str,
    spec: EnvironmentSpec,
    limit: Any,
    risk: costs.Limits | None,
    *rest: Any,
  ) -> 'Constraints':
    """`risk` is the builder's, which has made the policy observe its spending."""
    trajectories.require_costs(spec, owner)
    limits = costs.Limits(limit)
    limits.check_fit(spec.costs)
    if risk and risk.values != limits.values:
      raise UsageError(f'With RISK, bind COST_LIMIT, and not {owner}.cost_limit.')
    return cls(risk or limits, *rest)

  def init(self) -> ConstraintState:
    zeros = jnp.zeros(len(self.limits.array()), jnp.float32)
    return ConstraintState(
      zeros, zeros + 0, zeros + 0, zeros + self.limits.array(), jnp.float32(0)
    )

  def measure(
    self, state: ConstraintState, steps: Step, progress: Any
  ) -> tuple[ConstraintState, Measurement]:
    """Takes in sequences [B, T]. Episodes count whole, in the batch where they end."""
    has_ended = across.total(steps.completes().sum()) > 0
    latest = jnp.zeros_like(steps.last).at[:, -1].set(True)
    counted = jnp.where(has_ended, steps.completes(), latest)
    count = across.total(counted.sum())

    def mean(x: jax.Array) -> jax.Array:
      return across.total(jnp.sum(x.T, where=counted.T, axis=(-2, -1))) / count

    spent, paid = costs.stack(steps.episode.cost), costs.stack(steps.cost)
    rate = has_ended * jnp.maximum(_SMOOTHING, 1 / (state.batches + 1))
    threshold = self._next_threshold(state.threshold, spent, counted, rate)
    totals = self._charged(spent, threshold)
    cost, length = mean(totals), jnp.maximum(mean(steps.episode.length), 1)
    centre = jnp.where(count > 3, cost, (state.mean + cost) / 2)
    scale = jnp.maximum(jnp.maximum(centre, allowed(self.limits)), 1e-30)
    deviation = (totals - centre) / scale
    smoothed = state.mean + rate * (cost - state.mean)
    state = ConstraintState(
      mean=smoothed,
      variance=state.variance + rate * (mean(deviation**2) - state.variance),
      peak=jnp.maximum(state.peak, smoothed),
      threshold=threshold,
      batches=state.batches + has_ended,
    )
    episodes = self.num_updates * across.count() * steps.last.size / length
    charges = paid
    if self.limits.risk is not None:
      charges = totals - self._charged(steps.extras['spent'], threshold)
    if self.limits.risk and self.limits.kind == 'chance':
      # While most episodes break the limit, only the cost itself shows the way down.
      excess = jnp.maximum(state.mean - self.limits.risk, 0)
      charges += excess * paid / jnp.maximum(mean(spent), 1e-30)
    aim = self._aim(state, episodes, progress)
    error = jnp.maximum(aim, centre) * jnp.sqrt(state.variance / count)
    return state, Measurement(charges, cost, aim, error, has_ended, length)

  def _charged(self, spent: jax.Array, threshold: jax.Array) -> jax.Array:
    if (risk := self.limits.risk) is None:
      return spent
    if self.limits.kind == 'chance':
      return (spent > self.limits.array()).astype(jnp.float32)
    return jnp.maximum(spent - threshold, 0) / risk

  def _next_threshold(
    self, threshold: jax.Array, spent: jax.Array, counted: jax.Array, rate: jax.Array
  ) -> jax.Array:
    if self.limits.kind != 'cvar':
      return threshold
    assert self.limits.risk
    totals = across.all_gather(jnp.where(counted[..., None], spent, jnp.nan))
    quantile = jnp.nanquantile(totals, 1 - self.limits.risk, (0, 1), method='higher')
    return threshold + rate * (jnp.minimum(quantile, self.limits.array()) - threshold)

  def _aim(
    self, state: ConstraintState, episodes: jax.Array, progress: Any
  ) -> jax.Array:
    most = allowed(self.limits)
    if self.headroom is None:
      deciding = jnp.minimum(_DECIDING_FRACTION * episodes, _MOST_DECIDING)
      error = jnp.sqrt(state.variance / deciding)
      room = most * jnp.clip(_STANDARD_ERRORS * error, *_HEADROOM)
    else:
      room = jnp.asarray(self.headroom * most)
    below = state.threshold if self.limits.kind == 'cvar' else 0
    aim = jnp.maximum(most - room - below, 0)
    return jnp.where(most > 0, aim, near_zero(state.peak, progress))


def allowed(limits: costs.Limits) -> np.ndarray:
  """The most that an episode may be charged on average, [costs]."""
  return np.array(list(limits.allowed().values()), np.float32)


def near_zero(peak: jax.Array, progress: Any) -> jax.Array:
  """The aim for a limit of 0, given the highest mean cost so far.

  No policy that explores costs exactly 0, though its mode may. To aim at 0 would spend
  every step on the cost.
  """
  first, last = _NEAR_ZERO
  return peak * first * (last / first) ** jnp.minimum(progress, 1)


def warnings(items: Any) -> Metrics:
  """A forgotten max(..., 0) lets slack pay for violations."""
  is_negative = across.total(jnp.sum(costs.stack(items.cost) < 0)) > 0
  name = 'warning/a_cost_was_negative_and_cancels_the_positive_ones_of_its_episode'
  return {name: trajectories.when(is_negative)}


def named(metrics: Metrics, limits: costs.Limits) -> Metrics:
  """Each metric [costs] as one for each cost, such as 'learner/margin/heat'."""
  return {
    _named(name, suffix): jax.tree.map(lambda x, i=i: x[i], value)
    for name, value in metrics.items()
    for i, suffix in enumerate(costs.by_suffix(limits.values))
  }


@dataclasses.dataclass(frozen=True)
class CostCritics:
  """One critic for each cost. Their states have the structure of the costs."""

  critic: Critic
  like: Tree

  def init(self, key: Key, features: Features) -> Tree:
    states = [self.critic.init(x, features) for x in self._keys(key)]
    return costs.unstack(states, self.like)

  def estimate(
    self, states: Tree, batch: TrajectoryBatch, charges: jax.Array
  ) -> list[Estimates]:
    batch = trajectories.for_costs(batch)
    return [
      self.critic.estimate(state, batch, charges[..., i])
      for i, state in enumerate(costs.by_suffix(states).values())
    ]

  def update(
    self,
    states: Tree,
    batch: TrajectoryBatch,
    estimates: Sequence[Estimates],
    key: Key,
    progress: jax.Array,
  ) -> tuple[Tree, Metrics]:
    updated = []
    metrics: dict[str, Any] = {}
    each = zip(costs.by_suffix(states).items(), estimates, self._keys(key), strict=True)
    for (suffix, state), own, own_key in each:
      state, found = self.critic.update(state, batch, own, own_key, progress)
      updated.append(state)
      metrics |= {_named(f'cost_{name}', suffix): x for name, x in found.items()}
    return costs.unstack(updated, self.like), metrics

  def _keys(self, key: Key) -> list[Key]:
    return list(jax.random.split(key, len(costs.by_suffix(self.like))))


def _named(name: str, suffix: str) -> str:
  """The loop gives its prefix only to names without a slash."""
  return f'learner/{name}{suffix}' if suffix else name
