"""Small agents and windows of made-up steps, for tests of learned rules."""

import functools

import jax
import numpy as np
import optax
from dm_env import specs

from acmelike import core
from acmelike.learners import RuleAgent
from acmelike.maths import Optimizer
from acmelike.networks import MLPTorso, PolicyNetwork, PredictionNetwork, UpdateRule

KEY = jax.random.key(0)
SPEC = core.EnvironmentSpec(specs.DiscreteArray(4), specs.DiscreteArray(3))
RULE = UpdateRule(hidden_size=4, prediction_size=3, embedding_size=4)


def sgd(rate, clip=None):
  return Optimizer(rate, optax.sgd, max_gradient_norm=clip)


def table_agent(spec=SPEC, rule=RULE, clip=0.5):
  policy = PolicyNetwork(spec, tabular=True)
  return RuleAgent(policy, rule, PredictionNetwork(), sgd(5, clip), sgd(4, clip))


def adam_agent(eps_root):
  torso = functools.partial(MLPTorso, (5,), jax.nn.relu)
  adam = Optimizer(
    0.1, functools.partial(optax.adam, eps_root=eps_root), max_gradient_norm=1
  )
  return RuleAgent(
    PolicyNetwork(SPEC, torso), RULE, PredictionNetwork(torso), adam, adam
  )


def random_steps(rng, *shape):
  seen, following = rng.integers(4, size=(2, *shape), dtype=np.int32)
  action, last = rng.integers(3, size=shape, dtype=np.int32), rng.random(shape) < 0.2
  following[..., :-1] = np.where(last[..., :-1], following[..., :-1], seen[..., 1:])
  reward, zeros = rng.normal(size=shape), np.zeros(shape)
  episode = core.EpisodeTotals(zeros, zeros, np.ones(shape, np.int32))
  extras = {'sample': action[..., None], 'log_prob': zeros}
  return core.Step(
    seen, action, reward, zeros, 1.0 - last, last, following, episode, extras
  )


def random_like(rng, init, scale=0.5):
  """Floats are normal, in float64; integers are 0."""

  def fill(x):
    is_float = np.issubdtype(x.dtype, np.floating)
    return scale * rng.normal(size=x.shape) if is_float else np.zeros(x.shape, x.dtype)

  return jax.tree.map(fill, jax.eval_shape(init, KEY))


def table_of(weights):
  return np.asarray(weights['~']['table'])


def softmax(logits):
  return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
