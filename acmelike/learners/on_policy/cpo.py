"""Constrained Policy Optimization (Achiam et al. 2017)."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, Fraction, NonNegative, component
from acmelike.core import Key, Mean, Metrics, Sample, Step, Tree
from acmelike.core.costs import CostLimit, Limits
from acmelike.learners.common import horizons, trajectories
from acmelike.learners.common.constraints import (
  Constraints,
  ConstraintState,
  CostCritics,
  named,
  warnings,
)
from acmelike.learners.common.critic import Critic, CriticState
from acmelike.learners.common.hazards import HazardModel, Hazards
from acmelike.learners.common.trajectories import when
from acmelike.learners.on_policy.feedback import Feedback
from acmelike.learners.on_policy.trust_region import TrustRegion
from acmelike.networks import PolicyNetwork, PolicyParams


class CPOState(NamedTuple):
  policy: PolicyParams
  critic: CriticState
  cost_critic: Tree
  constraints: ConstraintState
  feedback: Feedback
  cosines: jax.Array  # [1 + costs]: see `horizons.lengthen`.
  hazards: Tree
  updates: jax.Array


@component
class CPOLearner:
  """Maximises return while each cost of an episode is under its limit.

  Each rollout gives one policy step, under a constraint for each cost, which comes from
  the episodes that ended in the batch. See `feedback.py`.

  Attributes:
    num_updates: the horizon of schedules.
    cost_limit: on the sum of an episode's costs, averaged over episodes.
    headroom: aim this fraction below the limit. None follows the cost's spread.
    margin_rate: the margin gains this fraction of each batch's excess cost, which
      removes a steady one.
    caution: a step answers the fraction r / (r + caution * e) of the excess, where r is
      the most that it can change the cost by, and e the cost's standard error.
    risk: from a `RiskBuilder`, in place of the limit on the mean.
    hazard_model: steadies the advantages of a cost that comes as rare events.
    pays_price: the objective pays for costs that stay over their aims. Without it, as
      in the paper, noisy gradients leave many tasks over the limit.
  """

  policy: PolicyNetwork
  num_updates: Count
  cost_limit: CostLimit
  headroom: Fraction | None = 0.0
  margin_rate: NonNegative = 0.0
  trust_region: TrustRegion = dataclasses.field(default_factory=TrustRegion)
  critic: Critic = dataclasses.field(default_factory=Critic)
  cost_critic: Critic = dataclasses.field(default_factory=Critic)
  caution: NonNegative = 0.0
  risk: Limits | None = None
  hazard_model: HazardModel | None = None
  pays_price: bool = True
  _constraints: Constraints = dataclasses.field(init=False)
  _cost_critics: CostCritics = dataclasses.field(init=False)
  _hazards: Hazards = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    spec, limit = self.policy.spec, self.cost_limit
    vars(self)['_constraints'] = Constraints.of(
      'CPOLearner', spec, limit, self.risk, self.num_updates, self.headroom
    )
    vars(self)['_cost_critics'] = CostCritics(self.cost_critic, limit)
    limits = self._constraints.limits
    vars(self)['_hazards'] = Hazards.of(self.hazard_model, self.policy, limits)

  def init(self, key: Key) -> CPOState:
    policy_key, critic_key, cost_key = jax.random.split(key, 3)
    features, constraints = self.policy.blank_features(), self._constraints.init()
    return CPOState(
      policy=self.policy.init(policy_key),
      critic=self.critic.init(critic_key, features),
      cost_critic=self._cost_critics.init(cost_key, features),
      constraints=constraints,
      feedback=Feedback.initial(len(constraints.mean)),
      cosines=jnp.zeros(1 + len(constraints.mean), jnp.float32),
      hazards=self._hazards.init(cost_key, len(constraints.mean)),
      updates=jnp.int32(0),
    )

  def params(self, state: CPOState) -> PolicyParams:
    return state.policy

  def learning_rate_at(self, updates: int) -> float:
    """The critic's: the policy has none."""
    return self.critic.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: CPOState, sample: Sample[Step], key: Key
  ) -> tuple[CPOState, Metrics, None]:
    policy_key, critic_key, cost_key = jax.random.split(key, 3)
    steps = sample.data
    batch = trajectories.make_batch(self.policy, state.policy, steps, takes_memory=True)
    progress = state.updates / self.num_updates
    constraints, found = self._constraints.measure(state.constraints, steps, progress)
    rewards = self.critic.estimate(state.critic, batch, steps.reward)
    hazards, charges = self._hazards.step(
      state.hazards, batch, found.charges, cost_key, progress
    )
    costs = self._cost_critics.estimate(state.cost_critic, batch, charges)

    feedback, c = state.feedback.measured(found, self.margin_rate, self.caution)
    prices = jnp.zeros_like(c)
    if self.pays_price:
      feedback, prices = feedback.priced(found, constraints.mean)

    cosines, added, advantages = horizons.lengthen(
      state.cosines, self.policy, state.policy.weights, batch, [rewards, *costs]
    )
    # Centred but not scaled: they must keep the units of c.
    penalties = jnp.stack([trajectories.centre(x) for x in advantages[1:]])
    shares = jnp.append(1, -prices) / (1 + prices.sum())
    shape = c.shape if isinstance(self.cost_limit, Mapping) else ()
    weights, proposal, policy_metrics = self.trust_region.step(
      self.policy,
      state.policy.weights,
      batch,
      policy_key,
      advantages=shares @ jax.vmap(trajectories.standardize)(advantages),
      cost_advantages=penalties.reshape(*shape, -1),
      c=c.reshape(shape),
      progress=progress,
    )
    metrics = dict(policy_metrics)
    change = metrics.pop('cost_surrogate').ravel()
    feedback = feedback.stepped(state.feedback, proposal, change)

    critic, critic_metrics = self.critic.update(
      state.critic, batch, rewards, critic_key, progress
    )
    cost_critic, cost_metrics = self._cost_critics.update(
      state.cost_critic, batch, costs, cost_key, progress
    )
    policy = self.policy.updated(
      state.policy, weights, batch.flat.observation, progress
    )

    is_solved = jnp.broadcast_to(proposal.case > 0, c.shape)
    is_stuck = (proposal.case == 0) & ~proposal.step.any()
    of_costs = {
      'constraint': c,
      'aim': found.aim,
      'margin': feedback.margin,
      'price': prices,
      'cost_long_fraction': added[1:],
      'cost_surrogate': change,
      'cost_multiplier': Mean(is_solved * proposal.cost_multiplier, is_solved),
    }
    metrics |= {
      **critic_metrics,
      'long_fraction': added[0],
      **cost_metrics,
      **named(of_costs, self._constraints.limits),
      **warnings(steps),
      **{f'case_{k}': jnp.float32(proposal.case == k) for k in range(5)},
      'kl_multiplier': when(proposal.case > 0, proposal.kl_multiplier),
      'warning/the_cost_is_over_its_limit_and_no_step_can_lower_it': when(is_stuck),
    }
    updates = state.updates + 1
    state = CPOState(
      policy, critic, cost_critic, constraints, feedback, cosines, hazards, updates
    )
    return state, metrics, None
