"""Disco103 against a step-by-step NumPy version, which reads the file's own names."""

import functools

import jax
import numpy as np
import pytest
from dm_env.specs import Array, DiscreteArray
from scipy.special import expit, log_softmax, softmax

from acmelike import core, learners, maths, networks
from acmelike.core.trees import merge_leading_axes, take
from acmelike.errors import UsageError
from acmelike.experiment import load_disco
from acmelike.learners.meta.disco import clipped_adam
from acmelike.networks import disco_rule
from acmelike.networks.distributions import IMPOSSIBLE
from benchmarks.workloads import random_disco
from tests import fakes
from tests.networks.test_policy import SPECS

B, T, A = 2, 6, 3
SPEC = core.EnvironmentSpec(Array((4,), np.float32), DiscreteArray(A), None)
POLICY = networks.PolicyNetwork(SPEC, functools.partial(networks.MLPTorso, (5,)))
FILE = {name: x.astype(float) for name, x in random_disco.arrays().items()}
SEQUENCE, LIFETIME = 'lstm', 'lstm/~/meta_lstm/~unroll'


@pytest.fixture(scope='module')
def agent(tmp_path_factory):
  """The learner, a state whose two networks differ, and its compiled update."""
  path = tmp_path_factory.mktemp('disco') / 'weights.npz'
  np.savez(path, **FILE)
  learner = learners.DiscoLearner(
    POLICY, 9, lambda: load_disco(path), networks.DiscoHeads(4, 4), discount=0.9
  )
  state, random = jax.jit(learner.init)(jax.random.key(0)), np.random.default_rng(0)

  def draw():
    shapes = jax.tree.map(np.zeros_like, state.target)
    policy, heads = jax.tree.map(lambda x: x + random.normal(size=x.shape), shapes)
    heads['q']['b'] -= (np.arange(601) - 301) ** 2  # For values of a few units.
    return jax.tree.map(np.float32, (policy, heads))

  policy, heads = draw()
  policy = state.policy._replace(weights=policy)

  @jax.jit
  def update(state, steps):
    after, metrics, _ = learner.step(state, fakes.as_sample(steps), None)
    scaled = steps._replace(reward=steps.reward / after.reward_scale.unit)
    return after, metrics, learner.lessons(state, scaled)[1]

  return learner, state._replace(policy=policy, heads=heads, target=draw()), update


def random_steps(seed):
  """With terminations, more truncations than fit in one pass, and a lost life."""
  random = np.random.default_rng(seed)
  last, discount = np.zeros((B, T), bool), np.ones((B, T), np.float32)
  last[0, [1, 2, 4]] = last[1, 5] = True
  discount[0, 2] = discount[1, 2] = discount[1, 5] = 0
  discount[1, 3] = 0.5
  seen, others = random.normal(size=(2, B, T + 1, 4)).astype(np.float32)
  after = np.where(last[..., None], others[:, 1:], seen[:, 1:])
  actions = random.integers(A, size=(B, T), dtype=np.int32)
  extras = {
    'sample': actions[..., None],
    'logits': np.float32(random.random((B, T, A))),
  }
  reward = random.choice(np.float32([-1, 0, 1]), (B, T))  # So that the unit is 1.
  return core.Step(
    seen[:, :-1], actions, reward, 0 * reward, discount, last, after, (), extras
  )


def linear(name, *inputs):
  w = FILE[f'{name}/w']
  return np.hstack(inputs) @ w.reshape(w.shape[-2:]) + FILE[f'{name}/b']


def lstm(name, x, h, c):
  i, g, f, o = np.split(linear(f'{name}/lstm/linear', x, h), 4)
  c = expit(f + 1) * c + expit(i) * np.tanh(g)
  return expit(o) * np.tanh(c), c


def embedded(name, logits):
  hidden = np.maximum(linear(f'{name}/~/linear_0', softmax(logits, axis=-1)), 0)
  return linear(f'{name}/~/linear_1', hidden)[..., 0]


def shared(name, x):
  return np.maximum(linear(name, x, np.tile(x.mean(axis=0), (A, 1))), 0)


def slog(x):
  return np.sign(x) * np.log1p(np.abs(x))


def value(logits):
  x = softmax(logits, axis=-1) @ np.arange(-300, 301)
  return np.sign(x) * (((np.sqrt(1 + 0.004 * (abs(x) + 1.001)) - 1) / 0.002) ** 2 - 1)


def features(name, step, outputs, advantage, standard):
  """`outputs`: the online network's before and after, and then the target's."""
  a, mu = step.action, softmax(step.extras['logits'])
  pi, next_pi, target_pi, _ = (softmax(x.policy) for x in outputs)
  q, next_q, target_q, _ = (value(x.q) for x in outputs)
  y = [embedded(f'{name}/mlp', x.y) for x in outputs]
  z = [embedded(f'{name}/mlp_1', x.z) for x in outputs]
  gaps = target_q - pi @ target_q
  each = [pi, mu, target_pi, z[0], z[2], slog(target_q), slog(gaps), standard(gaps)]
  each = np.column_stack([*each, np.eye(A)[a]])
  each = shared(f'{name}/sequential/conv1_d', each)
  each = shared(f'{name}/sequential/conv1_d_1', each)
  x = [pi[a], mu[a], slog(step.reward), step.discount > 0, slog(pi @ q)]
  x += [slog(next_pi @ next_q), slog(advantage), standard(advantage), target_pi[a], *y]
  for now, then in (z[:2], z[2:]):
    x += [now[a], pi @ now, next_pi @ then, now.max(), then.max()]
  return np.hstack([*x, each.mean(axis=0), each[a]]), each


def kl(target, logits):
  return softmax(target) @ (log_softmax(target) - log_softmax(logits))


def by_hand(outputs, steps, memory):
  """Each step's targets and losses, and what the rule remembers afterwards."""
  (h, c, moments, count), backwards = memory, list(np.ndindex(B, T))[::-1]
  returns, advantages, correction = np.zeros((B, T)), np.zeros((B, T)), 0
  for i in backwards:
    step, (now, then, target, next_target) = take(steps, i), take(outputs, i)
    pi, q, a = softmax(now.policy), value(target.q), step.action
    correction *= not step.last and i[1] < T - 1
    future = softmax(then.policy) @ value(next_target.q) + correction
    returns[i] = step.reward + 0.9 * step.discount * future
    advantages[i] = returns[i] - pi @ q
    ratio = pi[a] / softmax(step.extras['logits'])[a]
    correction = 0.95 * min(ratio, 1) * (returns[i] - q[a])
  moments = 0.99 * moments + 0.01 * np.mean([advantages, advantages**2], axis=(1, 2))
  mean, square = moments / (1 - 0.99 ** (count + 1))

  def standard(x):
    return (x - mean) / np.sqrt(square - mean**2)

  found, reports = {}, []
  for i in backwards:
    step, (now, then, *_) = take(steps, i), take(outputs, i)
    given, a = (step, take(outputs, i), advantages[i], standard), step.action
    if i[1] == T - 1 or step.last or step.discount == 0:
      state = np.zeros((2, 256))
    x, each = features(SEQUENCE, *given)
    state = lstm(SEQUENCE, x, *state)
    x = state[0] * linear('lstm/linear', h)
    each = shared('lstm/sequential_1/conv1_d', np.hstack([np.tile(x, (A, 1)), each]))
    pi = linear('lstm/linear_4', each)[:, 0]
    y, z = linear('lstm/linear_2', x), linear('lstm/linear_3', x)
    report = linear('lstm/linear_1', x), embedded(f'{LIFETIME}/mlp', y)
    x = features(LIFETIME, *given)[0]
    reports.append(linear(f'{LIFETIME}/mlp_2/~/linear_0', x, *report))
    squashed = np.sign(r := returns[i]) * (np.sqrt(abs(r) + 1) - 1) + 0.001 * r
    two_hot = np.maximum(1 - abs(np.arange(-300, 301) - squashed), 0)
    found[i] = (pi, y, z, r), {
      'policy_loss': kl(pi, now.policy),
      'y_loss': kl(y, now.y),
      'z_loss': kl(z, now.z[a]),
      'next_policy_loss': kl(then.policy, now.next_policy[a]) * (step.discount > 0),
      'critic_loss': -two_hot @ log_softmax(now.q[a]),
    }  # fmt: skip
  return found, (*lstm(LIFETIME, np.mean(reports, axis=0), h, c), moments, count + 1)


def test_targets_and_losses_over_three_updates(agent):
  learner, state, update = agent
  memory = np.zeros(128), np.zeros(128), np.zeros(2), 0

  @jax.jit
  def outputs_at(weights, seen):
    features = POLICY.features(state.policy, merge_leading_axes(seen))
    outputs = learner.heads.apply(POLICY, weights, features)
    return jax.tree.map(lambda x: x.reshape(B, T, *x.shape[1:]), outputs)

  for seed in range(3):
    steps, online = random_steps(seed), (state.policy.weights, state.heads)
    ends = steps.observation, steps.next_observation
    outputs = [outputs_at(x, seen) for x in (online, state.target) for seen in ends]
    found, memory = by_hand(jax.tree.map(np.float64, outputs), steps, memory)
    target = jax.tree.map(lambda x, y: 0.9 * x + 0.1 * y, state.target, online)
    state, metrics, lessons = jax.device_get(update(state, steps))

    close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3)
    for i, (targets, _) in found.items():
      jax.tree.map(close, take((*lessons.rule, lessons.q), i), targets)
    losses = jax.tree.map(lambda *x: np.mean(x), *(x for _, x in found.values()))
    jax.tree.map(close, {name: metrics[name] for name in losses}, losses)
    jax.tree.map(close, (*state.lifetime, state.target), (*memory[:2], target))

  weights, flat = (
    (state.policy.weights, state.heads),
    merge_leading_axes((steps, lessons)),
  )
  total, parts = jax.jit(learner.loss)(weights, state.policy, *flat)
  close(total, sum(parts[name] for name in losses) - 0.8 * parts['critic_loss'])


def test_updates_are_the_same_in_any_unit_and_values_are_logged_in_it(agent):
  (_, state, update), steps = agent, random_steps(0)
  usual, metrics, _ = update(state, steps)
  for scale in np.float32([2**-20, 2**20]):
    after, scaled, _ = update(state, steps._replace(reward=scale * steps.reward))
    fakes.assert_identical((after.policy, after.heads), (usual.policy, usual.heads))
    assert scaled['value'] == scale * metrics['value']


def random_inputs(random):
  def draw(*shape):
    return random.normal(size=(T, *shape)).astype(np.float32)

  def reading():
    y, z = ({x: draw(*s) for x in ('sequence', 'lifetime')} for s in ((), (A,)))
    return disco_rule.Reading(draw(A), draw(A), y, z)

  before, after = (disco_rule.Readings(reading(), reading()) for _ in range(2))
  stops = np.arange(T) == 2
  steps = draw(A), random.integers(2, size=T), draw(), np.ones(T, bool), stops
  return disco_rule.Inputs(before, after, *steps, draw(), draw(), draw(A), draw(A))


@pytest.fixture(scope='module')
def rule(agent):
  lifetime = disco_rule.LSTMState(*np.full((2, 128), 0.1, np.float32))
  compiled = jax.jit(disco_rule.targets)
  return lambda inputs: jax.device_get(compiled(agent[1].rule, lifetime, inputs))


def assert_close(first, second):
  jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), first, second)


def test_renaming_the_actions_renames_the_targets(rule):
  inputs, order = random_inputs(np.random.default_rng(0)), np.array([2, 0, 1])
  renamed = jax.tree.map(lambda x: x[:, order] if x.ndim == 2 else x, inputs)
  renamed = renamed._replace(action=np.argsort(order)[inputs.action])
  targets, reports = rule(inputs)
  assert np.ptp(targets.policy, axis=1).min() > 1e-3
  assert_close(
    rule(renamed), (targets._replace(policy=targets.policy[:, order]), reports)
  )


def test_a_forbidden_action_is_as_one_that_does_not_exist(rule):
  inputs = random_inputs(np.random.default_rng(1))
  fewer = rule(jax.tree.map(lambda x: x[:, :2] if x.ndim == 2 else x, inputs))
  readings = *inputs.before, *inputs.after
  for logits in (inputs.behaviour_logits, *(x.logits for x in readings)):
    logits[:, 2] = IMPOSSIBLE
  targets, reports = rule(inputs)
  assert (targets.policy[:, 2] == IMPOSSIBLE).all()
  assert_close((targets._replace(policy=targets.policy[:, :2]), reports), fewer)


def test_a_reward_reaches_back_to_its_episodes_start_and_no_further(rule):
  inputs = random_inputs(np.random.default_rng(2))
  changed = inputs._replace(reward=inputs.reward + np.float32(np.arange(T) == 4))
  for x, y in zip(rule(inputs)[0], rule(changed)[0], strict=True):
    assert (x != y).any(axis=1).tolist() == [False, False, False, True, True, False]


def test_no_weight_moves_by_more_than_the_learning_rate():
  optimizer, weight = maths.Optimizer(0.1, clipped_adam), np.float32(0)
  adam, *others = optimizer.init(weight)
  state = adam._replace(count=np.int32(9999)), *others  # Adam would now go 3.2 as far.
  assert jax.jit(optimizer.step)(weight, state, np.float32(5))[0] == np.float32(-0.1)


@pytest.mark.parametrize(
  ('space', 'options', 'words'),
  [
    ('box', {}, 'one discrete action'),
    ('masked', {}, 'one discrete action'),
    ('discrete', {'tabular': True}, 'hidden layers'),
  ],
)
def test_other_policies_are_refused(space, options, words):
  with pytest.raises(UsageError, match=words):
    learners.DiscoLearner(networks.PolicyNetwork(SPECS[space], **options), 1, dict)
