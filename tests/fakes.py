"""Small loops and batches for tests."""

import jax
import jax.numpy as jnp
import numpy as np

from acmelike import core
from acmelike.actors import FeedForwardActor
from acmelike.adders import SequenceAdder
from acmelike.environments import PointCircle
from acmelike.loop import Loop
from acmelike.networks import PolicyNetwork
from acmelike.replay import Queue
from acmelike.sources import EnvironmentSource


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
