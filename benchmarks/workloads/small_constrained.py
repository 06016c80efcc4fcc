"""Three small tasks with several costs or a limit on risk, and their exact optima."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

import acmelike
from acmelike import core

_SCALAR = specs.Array((), np.float32)


@acmelike.component
class TwoCostBandit:
  """Under {'a': 0.2, 'b': 0.3} the optimum is 0.38."""

  def observation_spec(self) -> specs.Array:
    return specs.Array((1,), np.float32)

  def action_spec(self) -> specs.DiscreteArray:
    return specs.DiscreteArray(3)

  def cost_spec(self) -> dict[str, specs.Array]:
    return {'a': _SCALAR, 'b': _SCALAR}

  def reset(self, key: core.Key) -> tuple[tuple, core.TimeStep]:
    return (), core.restart(jnp.ones(1))

  def step(self, state: tuple, action: jax.Array, key: core.Key) -> tuple:
    reward, cost = jnp.array([1, 0.6, 0])[action], {'a': action == 0, 'b': action == 1}
    return (), core.transition(reward, jnp.ones(1), cost=cost, terminated=True)


@acmelike.component
class TwoCostGrid:
  """Under {'a': 0.5, 'b': 0.5} the optimum is 0.776262. None holds 0.01 for both."""

  def observation_spec(self) -> specs.BoundedArray:
    return specs.BoundedArray((2,), np.int32, 0, [2, 3])

  def action_spec(self) -> specs.DiscreteArray:
    return specs.DiscreteArray(4)

  def cost_spec(self) -> dict[str, specs.Array]:
    return {'a': _SCALAR, 'b': _SCALAR}

  def reset(self, key: core.Key) -> tuple[jax.Array, core.TimeStep]:
    return jnp.zeros(2, jnp.int32), core.restart(jnp.zeros(2, jnp.int32))

  def step(self, state: jax.Array, action: jax.Array, key: core.Key) -> tuple:
    slip, other, end = jax.random.uniform(key, (3,))
    action = jnp.where(slip < 0.1, (4 * other).astype(jnp.int32), action)
    move = jnp.array([[0, 1], [0, -1], [1, 0], [-1, 0]])[action]
    after = jnp.clip(state + move, 0, jnp.array([2, 3]))
    is_middle, has_arrived = (
      (state[1] == 1) | (state[1] == 2),
      (after == np.r_[0, 3]).all(),
    )
    cost = {'a': is_middle & (state[0] == 0), 'b': is_middle & (state[0] == 1)}
    ends = has_arrived | (end < 0.05)
    return after, core.transition(has_arrived, after, cost=cost, terminated=ends)


@acmelike.component
class Gamble:
  """Ten times: pass, or earn 1 and pay 1 with a probability of a half.

  With a limit of 3 the optimum is 6. With a risk of 0.1 it is 6.6297, and for that
  CVaR 5.8672.
  """

  def observation_spec(self) -> specs.Array:
    return specs.Array((1,), np.float32)

  def action_spec(self) -> specs.DiscreteArray:
    return specs.DiscreteArray(2)

  def cost_spec(self) -> specs.Array:
    return _SCALAR

  def reset(self, key: core.Key) -> tuple[jax.Array, core.TimeStep]:
    return jnp.zeros(1), core.restart(jnp.zeros(1))

  def step(self, state: jax.Array, action: jax.Array, key: core.Key) -> tuple:
    cost, state = action * jax.random.bernoulli(key), state + 1
    return state, core.transition(action, state, cost=cost, terminated=state[0] >= 10)
