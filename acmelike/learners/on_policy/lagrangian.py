"""PPO under a cost limit, by a Lagrange multiplier (Ray et al. 2019)."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, Metrics, Sample, Step, Tree, across
from acmelike.learners.common import trajectories
from acmelike.learners.common.critic import Critic, CriticState
from acmelike.learners.on_policy.multipliers import GradientMultiplier, Multiplier
from acmelike.learners.on_policy.ppo import PPOLearner, PPOState
from acmelike.networks import PolicyNetwork, PolicyParams

_MAX_COST_WEIGHT = 20.0


class LagrangianState(NamedTuple):
  ppo: PPOState
  cost_critic: CriticState
  multiplier: Tree


@component
class LagrangianLearner:
  """On each batch, updates the multiplier mu, then runs PPO on the advantages

      (reward advantage - mu * centred cost advantage) / (1 + mu).

  The reward advantage is standardised first if PPO normalises advantages. That frees
  mu from the unit of reward, but makes its effect vary with the advantages' std.

  Mu stops where the cost's term has 20 times the std of the reward's. The policy
  then minimises cost alone, so a higher mu would only have to be unwound later. If no
  episode ended in the batch, mu waits, unless those under way are over the limit.

  Attributes:
    cost_limit: on the sum of an episode's costs, averaged over episodes.
    make_ppo: constructs the PPO learner, given `policy` and `num_updates`.
  """

  policy: PolicyNetwork
  num_updates: Count
  cost_limit: NonNegative
  multiplier: Multiplier = dataclasses.field(default_factory=GradientMultiplier)
  cost_critic: Critic = dataclasses.field(default_factory=Critic)
  make_ppo: Callable[..., PPOLearner] = PPOLearner
  _ppo: PPOLearner = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    trajectories.require_costs(self.policy.spec, 'LagrangianLearner')
    ppo = self.make_ppo(policy=self.policy, num_updates=self.num_updates)
    object.__setattr__(self, '_ppo', ppo)

  def init(self, key: Key) -> LagrangianState:
    ppo_key, cost_key = jax.random.split(key)
    return LagrangianState(
      ppo=self._ppo.init(ppo_key),
      cost_critic=self.cost_critic.init(cost_key, self.policy.blank_features()),
      multiplier=self.multiplier.init(),
    )

  def params(self, state: LagrangianState) -> PolicyParams:
    return self._ppo.params(state.ppo)

  def learning_rate_at(self, updates: int) -> float:
    return self._ppo.learning_rate_at(updates)

  def step(
    self, state: LagrangianState, sample: Sample[Step], key: Key
  ) -> tuple[LagrangianState, Metrics, None]:
    ppo_key, cost_key = jax.random.split(key)
    batch = trajectories.make_batch(
      self.policy, self.params(state), sample.data, takes_memory=True
    )
    ppo, rewards = self._ppo.estimate(state.ppo, batch)
    costs = self.cost_critic.estimate(
      state.cost_critic, trajectories.for_costs(batch), batch.sequences.cost
    )

    progress = self._ppo.progress_at(ppo.updates)
    advantages, penalty = rewards.advantages, trajectories.centre(costs.advantages)
    if self._ppo.normalize_advantages:
      advantages = trajectories.standardize(advantages)
    ceiling = self._ceiling(advantages, penalty)
    multiplier, mu = self._update_mu(state.multiplier, batch, ceiling, progress)
    advantages = (advantages - mu * penalty) / (1 + mu)

    cost_critic, cost_metrics = self.cost_critic.update(
      state.cost_critic, batch, costs, cost_key, progress
    )
    ppo, ppo_metrics = self._ppo.improve(ppo, batch, rewards, advantages, ppo_key)
    metrics = {
      **ppo_metrics,
      **{f'cost_{name}': value for name, value in cost_metrics.items()},
      'cost_multiplier': mu,
    }
    return LagrangianState(ppo, cost_critic, multiplier), metrics, None

  def _ceiling(self, advantages: jax.Array, penalty: jax.Array) -> jax.Array:
    """The highest mu that still matters. Both arrays: [N]."""
    of_reward = 1 if self._ppo.normalize_advantages else across.variance(advantages)
    of_cost = across.variance(penalty)
    return jnp.where(of_cost > 0, _MAX_COST_WEIGHT * jnp.sqrt(of_reward / of_cost), 0)

  def _update_mu(
    self,
    state: Tree,
    batch: trajectories.TrajectoryBatch,
    ceiling: jax.Array,
    progress: jax.Array,
  ) -> tuple[Tree, jax.Array]:
    """The multiplier's new state, and mu. It does not integrate while saturated."""
    has_ended, cost, _ = trajectories.episode_means(batch.sequences)
    is_over = cost > self.cost_limit
    updated = self.multiplier.update(state, cost, self.cost_limit, progress)
    is_saturated = is_over & (self.multiplier.value(updated) > ceiling)
    moves = (has_ended | is_over) & ~is_saturated
    multiplier = optax.tree.where(moves, updated, state)
    # The ceiling can fall, and leave behind a value that would take ages to come down.
    is_stranded = (ceiling > 0) & (self.multiplier.value(multiplier) > 4 * ceiling)
    fresh = self.multiplier.init()
    multiplier = optax.tree.where(is_stranded & ~is_over & moves, fresh, multiplier)
    mu = jnp.minimum(self.multiplier.value(multiplier), ceiling)
    return multiplier, jnp.where(is_saturated, ceiling, mu)
