"""Components that compile in moments, and whose results can be worked out by hand."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike import core
from acmelike.components import component
from acmelike.core import Key, Metrics, Sample, TimeStep, Tree


class _TwoActionsWithCosts:
  def action_spec(self) -> specs.DiscreteArray:
    return specs.DiscreteArray(2, np.int32)

  def cost_spec(self) -> specs.Array:
    return specs.Array((), np.float32)


@component
class LineWalk(_TwoActionsWithCosts):
  """A walk on a line, in whole numbers, so that any arithmetic gives the same steps.

  It shows the place and the time, terminates at distance 3, and is truncated after 6
  steps. It pays 1 for a step to the right, and costs 1 on the right side.

  Attributes:
    nan_at: the reward is NaN from this place on.
  """

  nan_at: float = 100.0

  def observation_spec(self) -> specs.Array:
    return specs.Array((2,), np.float32)

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return jnp.zeros(2), core.restart(jnp.zeros(2))

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    x, t = state = state + jnp.array([2.0 * action - 1, 1.0])
    return state, core.transition(
      jnp.where(x >= self.nan_at, jnp.nan, action),
      state,
      cost=x > 0,
      terminated=jnp.abs(x) >= 3,
      truncated=t >= 6,
    )


@component
class Treadmill(_TwoActionsWithCosts):
  """Pays 1 for every step, costs the action, and never ends."""

  def observation_spec(self) -> specs.Array:
    return specs.Array((1,), np.float32)

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    return (), core.restart(jnp.ones(1))

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    return (), core.transition(1.0, jnp.ones(1), cost=action)


@component
class Drift:
  """A learner that moves every weight by `rate` times the batch's mean reward.

  Attributes:
    nan_after: it diverges after this many updates.
  """

  policy: Any
  rate: float = 0.01
  nan_after: int = 10**9

  def init(self, key: Key) -> Tree:
    return {'policy': self.policy.init(key), 'updates': 0}

  def params(self, state: Tree) -> Tree:
    return state['policy']

  def step(self, state: Tree, sample: Sample, key: Key) -> tuple[Tree, Metrics, None]:
    push = self.rate * sample.data.reward.mean()
    push = jnp.where(state['updates'] >= self.nan_after, jnp.nan, push)
    policy = jax.tree.map(lambda w: w + push, state['policy'])
    return {'policy': policy, 'updates': state['updates'] + 1}, {'push': push}, None
