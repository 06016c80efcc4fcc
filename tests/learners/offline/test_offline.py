"""BC, IQL and TD3+BC, against NumPy, finite differences and dynamic programming."""

import functools

import jax
import numpy as np
import optax
import pytest
from dm_env import specs
from scipy import optimize, special, stats

from acmelike import core, learners
from acmelike.errors import UsageError
from acmelike.learners.offline import iql
from acmelike.loop import Loop
from acmelike.maths import ExpectileLoss, Optimizer
from acmelike.networks import MLPTorso, PolicyNetwork, ValueNetwork
from acmelike.replay import DatasetTable
from tests import fakes
from tests.networks.test_policy import SPECS

KEY = jax.random.key(0)
RATE = 0.1
SGD = Optimizer(RATE, optax.sgd)
NO_TORSO = functools.partial(MLPTorso, ())
LINEAR = ValueNetwork(NO_TORSO)
LOW, HIGH = np.array([0.0, -4.0]), np.array([10.0, 0.0])
BOX = core.EnvironmentSpec(
  specs.Array((3,), np.float32), specs.BoundedArray((2,), np.float32, LOW, HIGH)
)
POLICY = PolicyNetwork(BOX, NO_TORSO, bounded_mean=True)

_rng = np.random.default_rng(0)
S, NEXT = _rng.normal(size=(2, 16, 3))
A, R = _rng.uniform(-1, 1, (16, 2)), _rng.normal(size=16)
UNIT = np.sqrt(np.mean(R**2))  # Of a learner's reward scale, after one batch.
DISCOUNT = 0.9 * (np.arange(16) % 4 > 0)
ITEMS = jax.tree.map(
  np.float32,
  core.Transition(S, LOW + (A + 1) / 2 * (HIGH - LOW), R, 0 * R, DISCOUNT, NEXT),
)


def scrambled(learner):
  """A first state in which no two networks agree, and no weight is 0."""
  rng, shapes = np.random.default_rng(1), jax.eval_shape(learner.init, KEY)
  return jax.tree.map(
    lambda x: (0.5 * rng.normal(size=x.shape) * (x.ndim > 0)).astype(x.dtype), shapes
  )


def linear(weights, *inputs):
  return np.hstack(inputs) @ weights['output']['w'] + weights['output']['b']


def scalar(weights, *inputs):
  return linear(weights, *inputs)[:, 0]


def sgd_step(loss, weights):
  """One step of SGD, by central differences in float64."""
  weights = jax.tree.map(lambda x: np.array(x, np.float64), weights)
  result = jax.tree.map(np.copy, weights)
  for old, new in zip(jax.tree.leaves(weights), jax.tree.leaves(result), strict=True):
    for i in np.ndindex(old.shape):
      sides = []
      for change in (1e-6, -2e-6):
        old[i] += change
        sides.append(loss(weights))
      old[i] += 1e-6
      new[i] -= RATE * (sides[0] - sides[1]) / 2e-6
  return result


def blend(new, old, rate):
  return jax.tree.map(lambda n, o: rate * n + (1 - rate) * o, new, old)


def assert_close(got, expected):
  jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), got, expected)


def log_density(weights):
  std = np.exp(weights['~']['log_std'])
  return stats.norm.logpdf(A, np.tanh(linear(weights, S)), std).sum(axis=1)


def twin_loss(targets):
  return lambda both: sum(np.mean((scalar(w, S, A) - targets) ** 2) for w in both)


def step(learner, state):
  return jax.jit(learner.step)(state, fakes.as_sample(ITEMS), KEY)[:2]


@pytest.mark.parametrize(('expectile', 'value'), [(0.7, 4.6316), (0.9, 7.3846)])
def test_the_value_loss_is_least_at_the_expectile(expectile, value):
  q = np.array([0.0, 1, 2, 3, 10])
  slope = jax.grad(lambda v: ExpectileLoss(expectile)(q - v).mean())
  assert optimize.brentq(slope, 0.0, 10.0, xtol=1e-5) == pytest.approx(value, abs=1e-4)


def test_weights_are_capped_and_never_overflow():
  weights = iql.advantage_weights(np.array([-1e30, 0, 1, 1e30]), 3.0, 100)
  np.testing.assert_allclose(weights, [0, 1, np.exp(3), 100], rtol=1e-5)


@pytest.mark.parametrize('critics_only', [False, True])
def test_an_update_of_iql_is_the_papers_in_the_authors_order(critics_only):
  learner = learners.IQLLearner(
    POLICY,
    num_updates=10,
    max_weight=2.0,
    critics_only=critics_only,
    critic=learners.TwinCritic(LINEAR, SGD, target_rate=0.25),
    value_network=LINEAR,
    value_optimizer=SGD,
    policy_optimizer=SGD,
  )
  old = scrambled(learner)
  q = np.minimum(*(scalar(w, S, A) for w in old.critics.q.targets))

  def value_loss(weights):
    u = q - scalar(weights, S)
    return np.mean(np.abs(0.7 - (u < 0)) * u**2)

  value = sgd_step(value_loss, old.critics.value)
  w = np.minimum(np.exp(3 * (q - scalar(value, S))), 2.0)
  assert 0 < np.mean(w == 2.0) < 1
  policy = sgd_step(lambda p: -np.mean(w * log_density(p)), old.policy.weights)
  critics = sgd_step(
    twin_loss(R + DISCOUNT * scalar(value, NEXT)), old.critics.q.weights
  )

  new, metrics = step(learner, old)
  assert_close(new.critics.value, value)
  assert_close(new.policy.weights, old.policy.weights if critics_only else policy)
  assert_close(new.critics.q.weights, critics)
  assert_close(new.critics.q.targets, blend(critics, old.critics.q.targets, 0.25))
  assert metrics['value_loss'] == pytest.approx(value_loss(old.critics.value), rel=1e-5)
  held_out = learner.losses(old, ITEMS, KEY)
  assert held_out['value_loss'] == pytest.approx(
    value_loss(old.critics.value), rel=1e-5
  )


def test_two_updates_of_td3_bc_are_the_papers():
  learner = learners.TD3BCLearner(
    POLICY,
    num_updates=10,
    target_noise=1.0,
    critic=learners.TwinCritic(LINEAR, SGD, target_rate=0.25),
    policy_optimizer=SGD,
  )
  old = scrambled(learner)
  noise = np.clip(jax.random.normal(KEY, (16, 2)), -0.5, 0.5)
  noisy = np.tanh(linear(old.target_policy, NEXT)) + noise
  assert np.abs(noisy).max() > 1
  next_q = [scalar(w, NEXT, np.clip(noisy, -1, 1)) for w in old.critic.targets]
  loss = twin_loss(R / UNIT + DISCOUNT * np.minimum(*next_q))
  once = sgd_step(loss, old.critic.weights)
  twice = sgd_step(loss, once)

  def act(weights):
    return np.tanh(linear(weights, S))

  scale = 2.5 / np.abs(scalar(twice[0], S, act(old.policy.weights))).mean()
  policy = sgd_step(
    lambda p: np.mean((act(p) - A) ** 2) - scale * scalar(twice[0], S, act(p)).mean(),
    old.policy.weights,
  )

  first, metrics = step(learner, old)
  assert_close(first.critic.weights, once)
  assert_close(
    (first.policy, first.target_policy, first.critic.targets),
    (old.policy, old.target_policy, old.critic.targets),
  )
  assert metrics['policy_loss'].count == 0
  second, metrics = step(learner, first)
  assert_close(second.policy.weights, policy)
  assert_close(second.target_policy, blend(policy, old.target_policy, 0.25))
  assert_close(second.critic.targets, blend(twice, old.critic.targets, 0.25))
  assert metrics['policy_loss'].count == 1


@pytest.mark.parametrize(
  ('objective', 'loss'),
  [
    ('squared_error', lambda w: np.mean((np.tanh(linear(w, S)) - A) ** 2)),
    ('likelihood', lambda w: -np.mean(log_density(w))),
  ],
)
def test_an_update_of_bc_minimizes_its_loss(objective, loss):
  learner = learners.BCLearner(POLICY, 10, objective, SGD)
  old = scrambled(learner)
  assert_close(step(learner, old)[0].policy.weights, sgd_step(loss, old.policy.weights))


def _chain():
  """Going right costs 0.1, and pays 1 at the far end. Going left ends it, for 0.2."""
  state, action = np.divmod(np.arange(8, dtype=np.int32), 2)
  ends = (action == 0) | (state == 3)
  reward = np.where(action == 0, 0.2, np.where(ends, 1.0, -0.1)).astype(np.float32)
  discount = np.float32(0.9) * ~ends
  after = np.minimum(state + 1, 3)
  return core.Transition(state, action, reward, 0 * reward, discount, after)


def test_iql_reaches_the_fixed_point_that_dynamic_programming_finds(optimized):
  """With discrete actions, and V a varying function of a one-number state."""
  chain, v = _chain(), np.zeros(4)
  for _ in range(10):
    q = (chain.reward + chain.discount * v[chain.next_observation]).reshape(4, 2)
    v = 0.9 * q.max(axis=1) + 0.1 * q.min(axis=1)  # The expectile of two values.
  spec = core.EnvironmentSpec(specs.Array((), np.int32), specs.DiscreteArray(2))
  torso = functools.partial(MLPTorso, (32, 32))
  policy, network = PolicyNetwork(spec, torso), ValueNetwork(torso)
  adam = Optimizer(5e-3, schedule=lambda done: 1 - done)
  learner = learners.IQLLearner(
    policy,
    num_updates=3000,
    expectile=0.9,
    critic=learners.TwinCritic(network, adam, target_rate=0.05),
    value_network=network,
    value_optimizer=adam,
    policy_optimizer=adam,
  )
  loop = Loop(None, DatasetTable(chain, 64), learner)
  state = loop.run(loop.init(KEY), 3000).learner
  features = policy.features(state.policy, np.arange(4))
  np.testing.assert_allclose(network.apply(state.critics.value, features), v, atol=0.02)
  logits = policy.apply(state.policy.weights, features).logits[:, 0]
  expected = special.softmax(3 * q, axis=1)
  np.testing.assert_allclose(special.softmax(logits, axis=1), expected, atol=0.03)


@pytest.mark.parametrize('name', ['box', 'masked', 'nested_with_image'])
@pytest.mark.parametrize(
  'make', [learners.BCLearner, learners.IQLLearner, learners.TD3BCLearner]
)
def test_they_take_every_kind_of_space(make, name):
  spec = SPECS[name]
  policy = PolicyNetwork(spec, bounded_mean=True, normalize_observations=True)
  if make is learners.TD3BCLearner and policy.is_discrete:
    with pytest.raises(UsageError, match='real-valued actions'):
      make(policy, 5)
    return
  learner, number = make(policy, 5), specs.Array((), np.float32)
  assert isinstance(learner, core.Learner)
  form = core.Transition(
    spec.observations, spec.actions, *[number] * 3, spec.observations
  )
  sample = jax.eval_shape(lambda: fakes.as_sample(core.zeros_like_spec(form, (8,))))
  state = jax.eval_shape(learner.init, KEY)
  after, metrics, _ = jax.eval_shape(learner.step, state, sample, KEY)
  assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)
  assert {x.shape for x in jax.tree.leaves(metrics)} == {()}
  with pytest.raises(UsageError, match='needs transitions'):
    learner.step(state, fakes.as_sample(np.zeros(4)), KEY)
