"""A new learner on a new environment, with no change to acmelike.

python examples/run.py --gin_files=examples/own_learner.gin
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax
from dm_env import specs

import acmelike
from acmelike import core
from acmelike.networks import PolicyNetwork, PolicyParams


@acmelike.component
class Corridor:
  """Step left or right to reach a door. Each step costs a reward of 1."""

  length: int = 10
  default_time_limit = 30

  def observation_spec(self) -> specs.Array:
    return specs.Array((1,), np.float32)

  def action_spec(self) -> specs.DiscreteArray:
    return specs.DiscreteArray(2)

  def cost_spec(self) -> None:
    return None

  def reset(self, key: core.Key) -> tuple[jax.Array, core.TimeStep]:
    offset = jax.random.choice(key, jnp.array([-1, 1])) * (self.length // 2)
    return offset, core.restart(self._observe(offset))

  def step(
    self, offset: jax.Array, action: jax.Array, key: core.Key
  ) -> tuple[jax.Array, core.TimeStep]:
    offset = jnp.clip(offset + 2 * action - 1, -self.length, self.length)
    return offset, core.transition(-1.0, self._observe(offset), terminated=offset == 0)

  def _observe(self, offset: jax.Array) -> jax.Array:
    return jnp.array([offset / self.length], jnp.float32)


class State(NamedTuple):
  params: PolicyParams
  optimizer: Any


@acmelike.component
class Reinforce:
  """The policy gradient (Williams 1992), with the batch's mean return as baseline."""

  policy: PolicyNetwork  # Phase passes this, because the parameter has that name.
  learning_rate: float = 0.01
  discount: float = 0.9

  def init(self, key: core.Key) -> State:
    params = self.policy.init(key)
    return State(params, optax.adam(self.learning_rate).init(params.weights))

  def params(self, state: State) -> PolicyParams:
    return state.params

  def step(
    self, state: State, sample: core.Sample, key: core.Key
  ) -> tuple[State, core.Metrics, None]:
    steps: core.Step = sample.data  # Leaves: [environments, time, ...].
    discounts = self.discount * ~steps.last
    returns = jax.vmap(rlax.discounted_returns)(steps.reward, discounts, 0 * discounts)

    def log_probs(weights: Any, sequence: core.Step) -> jax.Array:
      features = self.policy.features(state.params, sequence.observation)
      return self.policy.apply(weights, features).log_prob(sequence.extras['sample'])

    def loss(weights: Any) -> jax.Array:
      log_pi = jax.vmap(log_probs, in_axes=(None, 0))(weights, steps)
      return -jnp.mean(log_pi * (returns - returns.mean()))

    value, gradient = jax.value_and_grad(loss)(state.params.weights)
    updates, optimizer = optax.adam(self.learning_rate).update(
      gradient, state.optimizer
    )
    weights = optax.apply_updates(state.params.weights, updates)
    return (
      State(state.params._replace(weights=weights), optimizer),
      {'loss': value},
      None,
    )
