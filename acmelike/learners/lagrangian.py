"""PPO under a cost limit, by a Lagrange multiplier (Ray et al. 2019)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, Metrics, Sample, Tree
from acmelike.learners import on_policy
from acmelike.learners.critic import Critic, CriticState
from acmelike.learners.multipliers import GradientMultiplier, Multiplier
from acmelike.learners.ppo import PPOLearner, PPOState
from acmelike.networks import PolicyNetwork, PolicyParams


class LagrangianState(NamedTuple):
  ppo: PPOState
  cost_critic: CriticState
  multiplier: Tree


@component
class LagrangianLearner:
  """On each batch, updates the multiplier mu, then runs PPO on the advantages

      (reward advantage - mu * centred cost advantage) / (1 + mu).

  The reward advantage is standardised first if PPO normalises advantages. That frees
  mu from the unit of reward, but makes its effect vary with the advantages' spread.
  If no episode ended in the batch, the multiplier stays as it is, with a warning.

  Attributes:
    policy: the network to train.
    num_updates: the horizon of the schedules.
    cost_limit: on the sum of an episode's costs, averaged over episodes.
    multiplier: the rule for mu.
    cost_critic: estimates the advantages of cost.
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
    on_policy.require_costs(self.policy.spec, 'LagrangianLearner')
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
    self, state: LagrangianState, sample: Sample, key: Key
  ) -> tuple[LagrangianState, Metrics, None]:
    ppo_key, cost_key = jax.random.split(key)
    batch = on_policy.make_batch(
      self.policy, self.params(state), sample.data, takes_memory=True
    )
    ppo, rewards = self._ppo.estimate(state.ppo, batch)
    costs = self.cost_critic.estimate(state.cost_critic, batch, batch.sequences.cost)

    progress = self._ppo.progress_at(ppo.updates)
    is_known, episode_cost, _ = on_policy.finished_episodes(batch.rows)
    multiplier = jax.tree.map(
      functools.partial(jnp.where, is_known),
      self.multiplier.update(state.multiplier, episode_cost, self.cost_limit, progress),
      state.multiplier,
    )
    mu = self.multiplier.value(multiplier)
    penalty = mu * on_policy.centre(costs.advantages)
    advantages = rewards.advantages
    if self._ppo.normalize_advantages:
      advantages = on_policy.standardize(advantages)
    advantages = (advantages - penalty) / (1 + mu)

    cost_critic, cost_metrics = self.cost_critic.fit(
      state.cost_critic, batch, costs, cost_key, progress
    )
    ppo, ppo_metrics = self._ppo.improve(ppo, batch, rewards, advantages, ppo_key)
    metrics = {
      **ppo_metrics,
      **{f'cost_{name}': value for name, value in cost_metrics.items()},
      'cost_multiplier': mu,
      'warning/no_episode_ended_in_a_batch_so_the_multiplier_waited': on_policy.when(
        ~is_known
      ),
    }
    return LagrangianState(ppo, cost_critic, multiplier), metrics, None
