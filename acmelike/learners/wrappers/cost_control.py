"""Steers Lagrange multipliers by the costs that the source measures.

A discounted cost can admit many times an episode's limit, so no critic has a say here.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acmelike.core import Metrics, Tree, costs, spending
from acmelike.core.cost_tally import THRESHOLDS, CostTally
from acmelike.learners.common import constraints, multipliers
from acmelike.learners.common.multipliers import Multiplier

_MOST_TICKS = 100  # In a run.
_SMOOTHING = 0.2  # The weight of the latest tick.
_HEADROOM = (0.03, 0.3)  # The least and the most, as fractions of the limit.
_STANDARD_ERRORS, _DECIDING_FRACTION = 1.5, 0.25  # Of a run's ticks.
_LAST_GAIN = 0.25
_MOST_DEBT = 10.0  # In the unit that multipliers get.


class ControlState(NamedTuple):
  """Each is [costs], but for the first four."""

  tally: CostTally  # Since the last tick.
  ticks: jax.Array
  progress: jax.Array  # At the last tick.
  length: jax.Array  # Of an episode, smoothed.
  spent: jax.Array  # Its cost, smoothed.
  beyond: jax.Array  # [costs, thresholds]: its cost beyond each, smoothed.
  last: jax.Array  # Its charge at the last tick.
  mean: jax.Array  # Its charge, smoothed.
  peak: jax.Array  # Of the mean.
  variance: jax.Array  # Of a tick's charge, over the square of the unit.
  debt: jax.Array  # Charges that a tick was spared, since they came in a burst.
  aim: jax.Array
  multiplier: Tree
  mu: jax.Array


@dataclasses.dataclass(frozen=True)
class CostControl:
  """Updates the multipliers at each *tick*: after as many steps as an episode has, and
  a hundredth of the run. Charges are those of `Constraints`.

  A mean cost is measured as the cost of a step times an episode's length, which need
  not wait for parallel episodes to end.
  """

  limits: costs.Limits
  multiplier: Multiplier
  headroom: float | None

  def init(self) -> ControlState:
    tally, zero = CostTally.empty(self.limits), jnp.float32(0)
    multiplier = jax.vmap(self.multiplier.init, axis_size=len(tally.paid))()
    return ControlState(
      tally=tally,
      beyond=tally.beyond,
      **dict.fromkeys(('ticks', 'progress', 'length'), zero),
      **dict.fromkeys(
        ('spent', 'last', 'mean', 'peak', 'variance', 'debt'), tally.paid
      ),
      aim=jnp.asarray(constraints.allowed(self.limits)),
      multiplier=multiplier,
      mu=jnp.expm1(jax.vmap(self.multiplier.value)(multiplier)),
    )

  def observe(
    self, state: ControlState, metrics: Metrics, progress: Any
  ) -> ControlState:
    tally = state.tally.add(metrics, self.limits)
    state = state._replace(tally=tally)
    is_enough = tally.episodes > 0
    if self.limits.risk is None:
      is_enough = (is_enough | (state.ticks > 0)) & (tally.steps >= state.length)
    is_due = is_enough & (progress - state.progress >= 1 / _MOST_TICKS)
    return optax.tree.where(is_due, self._tick(state, progress), state)

  def charges(self, state: ControlState, items: Any) -> jax.Array:
    """What each step or transition adds to its episode's charge, [..., costs]."""
    paid = costs.stack(items.cost)
    if (risk := self.limits.risk) is None:
      return paid
    spent, was_over = spending.read(items.observation, self.limits)
    if self.limits.kind == 'chance':
      is_over = spending.read(items.next_observation, self.limits)[1]
      # While most episodes break the limit, only the cost itself shows the way down.
      excess = jnp.maximum(state.mean - risk, 0)
      return is_over - was_over + excess * paid / jnp.maximum(state.spent, 1e-30)
    eta = self._cvar(state.beyond)[0]
    return (jnp.maximum(spent + paid - eta, 0) - jnp.maximum(spent - eta, 0)) / risk

  def _tick(self, state: ControlState, progress: Any) -> ControlState:
    tally, rate = state.tally, jnp.maximum(_SMOOTHING, 1 / (state.ticks + 1))

    def smoothed(old: jax.Array, new: jax.Array) -> jax.Array:
      return old + rate * (new - old)

    episodes = jnp.maximum(tally.episodes, 1)
    length = jnp.where(tally.episodes > 0, tally.lengths / episodes, state.length)
    length = smoothed(state.length, length)
    charge = spent = length * tally.paid / jnp.maximum(tally.steps, 1)
    beyond = smoothed(state.beyond, tally.beyond / episodes)
    if self.limits.kind == 'chance':
      charge = tally.over / episodes
    elif self.limits.kind == 'cvar':
      bounds = self._bounds(tally.beyond / episodes)
      charge = bounds[np.arange(len(bounds)), self._cvar(beyond)[1]]

    mean = smoothed(state.mean, charge)
    unit = jnp.maximum(jnp.maximum(state.aim, mean), 1e-30)
    # From one tick to the next, so that the policy's drift does not count as noise.
    jump = jnp.where(state.ticks > 0, (charge - state.last) / unit, 0)
    variance, peak = (
      smoothed(state.variance, jump**2 / 2),
      jnp.maximum(state.peak, mean),
    )
    deciding = _DECIDING_FRACTION * (state.ticks + 1) / jnp.maximum(progress, 1e-9)
    room: Any = self.headroom
    if room is None:
      room = jnp.clip(_STANDARD_ERRORS * jnp.sqrt(variance / deciding), *_HEADROOM)
    allowed = constraints.allowed(self.limits)
    aim = jnp.where(
      allowed > 0, allowed * (1 - room), constraints.near_zero(peak, progress)
    )

    owed = (charge + state.debt) / unit
    cost = jnp.minimum(owed, aim / unit + multipliers.MAX_EXCESS)
    # Late in the run there is only noise left to answer, and the cost should settle.
    gain = _LAST_GAIN ** jnp.clip(2 * progress - 1, 0, 1)
    felt = gain * cost + (1 - gain) * aim / unit
    multiplier, mu = multipliers.steer(
      self.multiplier, state.multiplier, felt, aim / unit, True, progress
    )
    return ControlState(
      tally=CostTally.empty(self.limits),
      ticks=state.ticks + 1,
      progress=jnp.float32(progress),
      length=length,
      spent=smoothed(state.spent, spent),
      beyond=beyond,
      last=charge,
      mean=mean,
      peak=peak,
      variance=variance,
      debt=unit * jnp.minimum(owed - cost, _MOST_DEBT),
      aim=aim,
      multiplier=multiplier,
      mu=mu,
    )

  @property
  def _thresholds(self) -> np.ndarray:
    return self.limits.array()[:, None] * np.array(THRESHOLDS, np.float32) / 100

  def _bounds(self, beyond: jax.Array) -> jax.Array:
    """On CVaR, by each threshold (Rockafellar and Uryasev 2000)."""
    assert self.limits.risk
    return self._thresholds + beyond / self.limits.risk

  def _cvar(self, beyond: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The threshold with the lowest bound, and its index. Each: [costs]."""
    best = self._bounds(beyond).argmin(axis=1)
    return jnp.asarray(self._thresholds)[np.arange(len(best)), best], best
