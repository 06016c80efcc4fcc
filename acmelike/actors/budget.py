"""An actor that tells its policy what is left of the cost limits."""

from typing import Any

import jax
import jax.numpy as jnp

from acmelike.components import NonNegative, component
from acmelike.core import Key, TimeStep, Tree, costs
from acmelike.networks.budget_policy import BudgetParams, BudgetPolicy


@component
class BudgetActor:
  """An episode that spends too fast has a lower budget for the rest, and so acts with
  more care.

  Attributes:
    cost_limit: on the sum of an episode's costs.
    noise_scale: a factor on the policy's own noise, when it draws its actions.
  """

  reads_costs = True

  policy: BudgetPolicy
  cost_limit: costs.CostLimit
  noise_scale: NonNegative = 0.5

  def initial_memory(self) -> Tree:
    return self.memory_at(costs.stack(costs.zeros(self.cost_limit)), 0)

  def memory_at(self, spent: Any, steps: Any) -> Tree:
    return jnp.float32(spent), jnp.float32(steps)

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return self.policy.plain.draw_noise(key, batch_shape)

  def select_action(
    self, params: BudgetParams, memory: Any, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    spent, steps = memory[0] + costs.stack(timestep.cost), memory[1]
    policy, logs = self.policy, params.logs
    left = params.spendable * costs.Limits(self.cost_limit).array() - spent
    observations, budgets, steps_left = jax.tree.map(
      lambda x: x[None], (timestep.observation, left, logs.episode_steps - steps)
    )
    features = policy.with_levels(
      policy.with_time(
        policy.plain.features(params.policy, observations), steps_left, logs
      ),
      logs.levels(budgets, steps_left),
    )
    pi = policy.budgeted.apply(params.policy.weights, features)
    raw_actions = pi.mode() if noise is None else pi.sample(self.noise_scale * noise)
    return policy.plain.to_action(raw_actions[0]), (), (spent, steps + 1)
