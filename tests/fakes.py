"""Small environments, learners and batches for tests."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike import component, core
from acmelike.actors import FeedForwardActor
from acmelike.adders import SequenceAdder
from acmelike.environments import PointCircle
from acmelike.loop import Loop
from acmelike.networks import PolicyNetwork
from acmelike.replay import Queue
from acmelike.sources import EnvironmentSource


@component
class LineWalk:
  """A walk on a line, in whole numbers, so that any arithmetic gives the same steps.

  It terminates at distance 3, is truncated after 6 steps, pays for steps to the
  right, and costs 1 on the right side. The reward is NaN from `nan_at` on.
  """

  nan_at: float = 100.0

  def observation_spec(self):
    return specs.Array((2,), np.float32)

  def action_spec(self):
    return specs.DiscreteArray(2, np.int32)

  def cost_spec(self):
    return specs.Array((), np.float32)

  def reset(self, key):
    return jnp.zeros(2), core.restart(jnp.zeros(2))

  def step(self, state, action, key):
    x, t = state = state + jnp.array([2.0 * action - 1, 1.0])
    return state, core.transition(
      jnp.where(x >= self.nan_at, jnp.nan, action),
      state,
      cost=x > 0,
      terminated=jnp.abs(x) >= 3,
      truncated=t >= 6,
    )


@component
class Treadmill:
  """Pays 1 for every step, and never ends."""

  def observation_spec(self):
    return specs.Array((1,), np.float32)

  def action_spec(self):
    return specs.DiscreteArray(2, np.int32)

  def cost_spec(self):
    return specs.Array((), np.float32)

  def reset(self, key):
    return (), core.restart(jnp.ones(1))

  def step(self, state, action, key):
    return (), core.transition(1.0, jnp.ones(1), cost=action)


@component
class Drift:
  """Moves every weight by the batch's mean reward: next to nothing to compile."""

  policy: PolicyNetwork
  rate: float = 0.01
  nan_after: int = 10**9

  def init(self, key):
    return {'policy': self.policy.init(key), 'updates': 0}

  def params(self, state):
    return state['policy']

  def step(self, state, sample, key):
    push = self.rate * sample.data.reward.mean()
    push = jnp.where(state['updates'] >= self.nan_after, jnp.nan, push)
    policy = jax.tree.map(lambda w: w + push, state['policy'])
    return {'policy': policy, 'updates': state['updates'] + 1}, {'push': push}, None


def make_policy(environment, **options):
  return PolicyNetwork(core.make_environment_spec(environment), **options)


def make_loop(environment, learner, num_envs=4, length=16):
  actor = FeedForwardActor(learner.policy)
  source = EnvironmentSource(environment, actor, SequenceAdder(length), num_envs)
  return Loop(source, Queue(), learner)


def collect(policy, params, environment=None, num_envs=8, length=40, seed=0):
  """A fresh on-policy batch; by default, of PointCircle episodes of 20 steps."""
  environment = environment or PointCircle(horizon=20, max_x=0.5)
  actor = FeedForwardActor(policy)
  source = EnvironmentSource(environment, actor, SequenceAdder(length), num_envs)

  @jax.jit
  def produce(key):
    return source.produce(source.init(key, params), params, key)[1].data

  return as_sample(produce(jax.random.key(seed)))


def as_sample(data):
  size = len(jax.tree.leaves(data)[0])
  return core.Sample(data, jnp.arange(size), jnp.ones(size))


def assert_identical(first, second):
  """Bit for bit."""

  def check(a, b):
    if hasattr(a, 'dtype') and jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
      a, b = jax.random.key_data(a), jax.random.key_data(b)
    np.testing.assert_array_equal(a, b, strict=True)

  jax.tree.map(check, first, second)
