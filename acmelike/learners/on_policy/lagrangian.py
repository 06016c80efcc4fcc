"""PPO under a cost limit, by a Lagrange multiplier (Ray et al. 2019)."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, component
from acmelike.core import Key, Metrics, Sample, Step, Tree, across
from acmelike.core.costs import CostLimit, Limits
from acmelike.learners.common import horizons, multipliers, trajectories
from acmelike.learners.common.constraints import (
  Constraints,
  ConstraintState,
  CostCritics,
  named,
  warnings,
)
from acmelike.learners.common.critic import Critic
from acmelike.learners.common.hazards import HazardModel, Hazards
from acmelike.learners.common.multipliers import GradientMultiplier, Multiplier
from acmelike.learners.on_policy.ppo import PPOLearner, PPOState
from acmelike.networks import PolicyNetwork, PolicyParams

_SMOOTHING = 0.2  # The weight of the latest batch.


class LagrangianState(NamedTuple):
  ppo: PPOState
  cost_critic: Tree
  constraints: ConstraintState
  multiplier: Tree  # Leaves: [costs, ...].
  variances: jax.Array  # [1 + costs], smoothed: of the advantages.
  cosines: jax.Array  # [1 + costs]: see `horizons.lengthen`.
  hazards: Tree


@component
class LagrangianLearner:
  """On each batch, updates each cost's multiplier mu, then runs PPO on the advantages

      (A / std(A) - sum of mu * A_cost / std(A_cost)) / (1 + sum of mu).

  A multiplier sees its cost as a fraction of the aim, or of the cost's recent mean if
  that is more, and its value is log(1 + mu). So neither mu nor its gains have units.
  Mu stops at 100, where the policy minimises cost alone, and a higher mu would only
  have to be unwound later. If no episode ended in the batch, mu waits, unless those
  under way are over the limit.

  Attributes:
    cost_limit: on the sum of an episode's costs, averaged over episodes.
    make_ppo: constructs the PPO learner, given `policy` and `num_updates`.
    headroom: aim this fraction below the limit. None follows the cost's spread.
    risk: from a `RiskBuilder`, in place of the limit on the mean.
    hazard_model: steadies the advantages of a cost that comes as rare events.
  """

  policy: PolicyNetwork
  num_updates: Count
  cost_limit: CostLimit
  multiplier: Multiplier = dataclasses.field(default_factory=GradientMultiplier)
  cost_critic: Critic = dataclasses.field(default_factory=Critic)
  make_ppo: Callable[..., PPOLearner] = PPOLearner
  headroom: Fraction | None = 0.0
  risk: Limits | None = None
  hazard_model: HazardModel | None = None
  _ppo: PPOLearner = dataclasses.field(init=False)
  _constraints: Constraints = dataclasses.field(init=False)
  _cost_critics: CostCritics = dataclasses.field(init=False)
  _hazards: Hazards = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    spec, limit = self.policy.spec, self.cost_limit
    vars(self)['_constraints'] = Constraints.of(
      'LagrangianLearner', spec, limit, self.risk, self.num_updates, self.headroom
    )
    vars(self)['_cost_critics'] = CostCritics(self.cost_critic, limit)
    limits = self._constraints.limits
    vars(self)['_hazards'] = Hazards.of(self.hazard_model, self.policy, limits)
    vars(self)['_ppo'] = self.make_ppo(policy=self.policy, num_updates=self.num_updates)

  def init(self, key: Key) -> LagrangianState:
    ppo_key, cost_key = jax.random.split(key)
    constraints = self._constraints.init()
    return LagrangianState(
      ppo=self._ppo.init(ppo_key),
      cost_critic=self._cost_critics.init(cost_key, self.policy.blank_features()),
      constraints=constraints,
      multiplier=jax.vmap(self.multiplier.init, axis_size=len(constraints.mean))(),
      variances=jnp.zeros(1 + len(constraints.mean), jnp.float32),
      cosines=jnp.zeros(1 + len(constraints.mean), jnp.float32),
      hazards=self._hazards.init(cost_key, len(constraints.mean)),
    )

  def params(self, state: LagrangianState) -> PolicyParams:
    return self._ppo.params(state.ppo)

  def learning_rate_at(self, updates: int) -> float:
    return self._ppo.learning_rate_at(updates)

  def step(
    self, state: LagrangianState, sample: Sample[Step], key: Key
  ) -> tuple[LagrangianState, Metrics, None]:
    ppo_key, cost_key = jax.random.split(key)
    steps = sample.data
    batch = trajectories.make_batch(
      self.policy, self.params(state), steps, takes_memory=True
    )
    progress = self._ppo.progress_at(state.ppo.updates)
    constraints, found = self._constraints.measure(state.constraints, steps, progress)
    ppo, rewards = self._ppo.estimate(state.ppo, batch)
    hazards, charges = self._hazards.step(
      state.hazards, batch, found.charges, cost_key, progress
    )
    costs = self._cost_critics.estimate(state.cost_critic, batch, charges)

    unit = jnp.maximum(jnp.maximum(found.aim, constraints.mean), 1e-30)
    aim = found.aim / unit
    cost = jnp.minimum(found.cost / unit, aim + multipliers.MAX_EXCESS)
    multiplier, mu = multipliers.steer(
      self.multiplier, state.multiplier, cost, aim, found.has_ended, progress
    )
    cosines, added, terms = horizons.lengthen(
      state.cosines, self.policy, ppo.policy.weights, batch, [rewards, *costs]
    )
    terms = jax.vmap(trajectories.centre)(terms)
    # Smoothed, or a batch without a rare cost would magnify its critic's noise.
    rate = jnp.where(state.variances > 0, _SMOOTHING, 1)
    variances = state.variances + rate * (across.variance(terms.T) - state.variances)
    weights = jnp.append(1, -mu) * jnp.where(variances > 0, variances**-0.5, 0)
    advantages = weights @ terms / (1 + mu.sum())

    cost_critic, cost_metrics = self._cost_critics.update(
      state.cost_critic, batch, costs, cost_key, progress
    )
    ppo, ppo_metrics = self._ppo.improve(ppo, batch, rewards, advantages, ppo_key)
    own = {'cost_multiplier': mu, 'aim': found.aim, 'cost_long_fraction': added[1:]}
    own = {**named(own, self._constraints.limits), **warnings(steps)}
    state = LagrangianState(
      ppo, cost_critic, constraints, multiplier, variances, cosines, hazards
    )
    return (
      state,
      {**ppo_metrics, **cost_metrics, **own, 'long_fraction': added[0]},
      None,
    )
