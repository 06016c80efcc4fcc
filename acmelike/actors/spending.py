"""An actor that keeps count of its episode's costs."""

from typing import Any

import jax
import jax.numpy as jnp

from acmelike.components import component
from acmelike.core import Actor, Key, TimeStep, Tree, Wrapper, costs, spending


@component
class SpendingActor(Wrapper):
  """Adds the costs so far to what `actor` observes. Extras: also those, as `spent`."""

  reads_costs = True

  actor: Actor
  limits: costs.Limits

  def initial_memory(self) -> Tree:
    spent = costs.stack(costs.zeros(self.limits.values))
    return self.actor.initial_memory(), spent, jnp.float32(0)

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return self.actor.draw_noise(key, batch_shape)

  def select_action(
    self, params: Tree, memory: Any, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    inner, spent, steps = memory
    spent += costs.stack(timestep.cost)
    observation = spending.observe(timestep.observation, spent, steps, self.limits)
    action, extras, inner = self.actor.select_action(
      params, inner, timestep._replace(observation=observation), noise
    )
    return action, dict(extras, spent=spent), (inner, spent, steps + 1)
