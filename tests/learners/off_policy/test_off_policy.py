"""DQN and SAC, against NumPy, SciPy, finite differences and dynamic programming."""

import jax
import numpy as np
import pytest
from dm_env import specs
from scipy import integrate, special, stats

from acmelike import core, learners
from acmelike.actors import EpsilonGreedyActor
from acmelike.adders import NStepAdder
from acmelike.errors import DivergenceError, UsageError
from acmelike.loop import Loop
from acmelike.maths import Optimizer, linear_decay
from acmelike.networks import (
  Gaussian,
  MLPTorso,
  PolicyNetwork,
  SquashedGaussian,
  ValueNetwork,
)
from acmelike.networks.policy import EpsilonGreedyParams
from acmelike.replay import DatasetTable, PrioritizedTable
from acmelike.sources import EnvironmentSource
from tests import fakes
from tests.learners.offline.test_offline import (
  BOX,
  DISCOUNT,
  ITEMS,
  KEY,
  LINEAR,
  NEXT,
  NO_TORSO,
  RATE,
  SGD,
  UNIT,
  A,
  R,
  S,
  linear,
  scalar,
  scrambled,
  sgd_step,
)
from tests.learners.on_policy import test_learning as mdp

CHOICE = BOX._replace(actions=specs.DiscreteArray(3))
TAKEN = np.arange(16, dtype=np.int32) % 3
PROBABILITIES = np.linspace(0.01, 0.2, 16, dtype=np.float32)
CHOSEN = core.Sample(ITEMS._replace(action=TAKEN), np.arange(16), PROBABILITIES)


def assert_close(found, expected):
  jax.tree.map(
    lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), found, expected
  )


@pytest.mark.parametrize(
  ('head', 'double', 'delta'), [('plain', False, 0.5), ('dueling', True, None)]
)
def test_dqns_step_minimizes_the_weighted_loss(head, double, delta):
  policy = PolicyNetwork(CHOICE, NO_TORSO, head=head)
  learner = learners.DQNLearner(
    policy, 10, double, target_every=7, huber_delta=delta, optimizer=SGD
  )
  state = scrambled(learner)._replace(updates=np.int32(5))
  weights, rows = state.params.policy.weights, np.arange(16)

  def q(weights, states):
    out = linear(weights, states)
    if head == 'plain':
      return out
    return out[:, :1] + out[:, 1:] - out[:, 1:].mean(axis=1, keepdims=True)

  best = q(weights if double else state.target, NEXT).argmax(axis=1)
  targets = R / UNIT + DISCOUNT * q(state.target, NEXT)[rows, best]
  importance = (PROBABILITIES / PROBABILITIES.min()) ** -0.7  # Half way from 0.4 to 1.
  bend, step = delta / UNIT if delta else np.inf, jax.jit(learner.step)
  after, _, priorities = step(state, CHOSEN, KEY)
  assert_close(
    after.params.policy.weights,
    sgd_step(
      lambda w: np.mean(
        importance * special.huber(bend, targets - q(w, S)[rows, TAKEN])
      ),
      weights,
    ),
  )
  assert_close(priorities, np.abs(targets - q(weights, S)[rows, TAKEN]))
  assert after.params.epsilon == pytest.approx(0.05)
  fakes.assert_identical(after.target, state.target)
  after = step(after, CHOSEN, KEY)[0]
  fakes.assert_identical(after.target, after.params.policy.weights)


def test_epsilon_greedy_explores_evenly_among_the_actions_allowed():
  observations = {'x': BOX.observations, 'action_mask': specs.Array((4,), bool)}
  policy = PolicyNetwork(
    core.EnvironmentSpec(observations, specs.DiscreteArray(4)), NO_TORSO
  )
  values = {'output': {'w': np.zeros((3, 4)), 'b': np.array([9.0, -5, -3, -4])}}
  params = EpsilonGreedyParams(policy.init(KEY)._replace(weights=values), 0.3)
  actor = EpsilonGreedyActor(policy)
  timestep = core.restart({'x': np.zeros(3), 'action_mask': np.arange(4) > 0})

  def act(noise):
    return actor.select_action(params, (), timestep, noise)[0]

  counts = np.bincount(jax.jit(jax.vmap(act))(actor.draw_noise(KEY, (5000,))))
  assert (counts[0], act(None)) == (0, 2)
  assert stats.chisquare(counts[1:], [500, 4000, 500]).pvalue > 0.001


@pytest.mark.usefixtures('optimized')
def test_dqn_finds_the_values_of_dynamic_programming():
  environment = mdp.ConstrainedMDP()
  policy = fakes.make_policy(environment, tabular=True, head='dueling')
  optimizer = Optimizer(0.05, schedule=linear_decay)
  learner = learners.DQNLearner(
    policy, 4000, target_every=50, final_epsilon=0.5, optimizer=optimizer
  )
  adder = NStepAdder(discount=0.9, period=4)
  source = EnvironmentSource(environment, EpsilonGreedyActor(policy), adder, 8)
  loop = Loop(source, PrioritizedTable(128, 10**5, 500), learner)
  value = np.zeros(mdp.STATES)
  for _ in range(mdp.HORIZON):
    exact = mdp.REWARDS + 0.9 * mdp.MOVES @ value
    value = exact.max(axis=1)
  for seed in range(3):
    state = loop.run(loop.init(jax.random.key(seed)), 4000)
    params, unit = loop.params(state).policy, state.learner.reward_scale.unit
    first = policy.features(params, np.zeros((1, 2), np.int32))
    found = unit * policy.apply(params.weights, first).logits[0, 0]
    np.testing.assert_allclose(found, exact[0], rtol=0.02)


def test_a_squashed_gaussian_is_a_density_and_exact_where_tanh_is_flat():
  pi = SquashedGaussian(Gaussian(np.array([0.3]), np.array([-0.2])))
  points = np.linspace(-1, 1, 2001)
  assert integrate.simpson(
    np.exp(pi.log_prob(points[:, None])), x=points
  ) == pytest.approx(1, abs=1e-3)
  draw = 0.3 + np.exp(-0.2) * 20
  exact = stats.norm.logpdf(draw, 0.3, np.exp(-0.2)) + 2 * np.log(np.cosh(draw))
  assert pi.sample_and_log_prob(np.array([20.0]))[1] == pytest.approx(exact, rel=1e-5)


def test_sacs_step_minimizes_its_three_losses():
  policy = PolicyNetwork(BOX, NO_TORSO, head='squashed')
  critic = learners.TwinCritic(LINEAR, SGD, target_rate=0.25)
  learner = learners.SACLearner(policy, 10, 1.0, -1.0, critic, SGD, SGD)
  state = scrambled(learner)._replace(log_temperature=np.log(np.float32(0.3)))
  next_noise, noise = (
    np.asarray(policy.draw_noise(k, (16,))) for k in jax.random.split(KEY)
  )

  def act(weights, states, noise):
    mean, log_std = np.split(linear(weights, states), 2, axis=1)
    std = np.exp(np.clip(log_std, -5, 2))
    draw = mean + std * noise
    density = stats.norm.logpdf(draw, mean, std) + 2 * np.log(np.cosh(draw))
    return np.tanh(draw), density.sum(axis=1)

  def soft_values(weights, critics, states, noise):
    actions, log_probs = act(weights, states, noise)
    return np.minimum(*(scalar(w, states, actions) for w in critics)) - 0.3 * log_probs

  weights = state.policy.weights
  targets = R / UNIT + DISCOUNT * soft_values(
    weights, state.critic.targets, NEXT, next_noise
  )
  critics = sgd_step(
    lambda both: sum(np.mean((scalar(w, S, A) - targets) ** 2) for w in both),
    state.critic.weights,
  )
  after, _, _ = jax.jit(learner.step)(state, fakes.as_sample(ITEMS), KEY)
  assert_close(after.critic.weights, critics)
  assert_close(
    after.policy.weights,
    sgd_step(lambda w: -soft_values(w, critics, S, noise).mean(), weights),
  )
  excess = -act(weights, S, noise)[1].mean() + 2
  assert_close(after.log_temperature, np.log(0.3) - RATE * excess)
  assert_close(
    after.critic.targets,
    jax.tree.map(
      lambda new, old: 0.25 * new + 0.75 * old, critics, state.critic.targets
    ),
  )


@pytest.mark.usefixtures('optimized')
def test_sac_finds_the_best_action_at_the_target_entropy():
  rng, policy = np.random.default_rng(0), PolicyNetwork(BOX, mdp.SMALL, head='squashed')
  raw_actions, zeros = rng.uniform(-1, 1, (2000, 2)), np.zeros(2000)
  rewards = -np.sum((raw_actions - [0.4, -0.2]) ** 2, axis=1)
  states = np.zeros((2000, 3))
  data = core.Transition(
    states, policy.to_action(raw_actions), rewards, zeros, zeros, states
  )
  fast = Optimizer(0.01, schedule=linear_decay)
  network = ValueNetwork(lambda: MLPTorso((32, 32), jax.nn.silu))  # For a parabola.
  critic = learners.TwinCritic(network, fast)
  learner = learners.SACLearner(policy, 3000, 0.1, -0.5, critic, fast, fast)
  loop = Loop(None, DatasetTable(jax.tree.map(np.float32, data), 128), learner)
  for seed in range(3):
    state = loop.report(loop.run(loop.init(jax.random.key(seed)), 2500))[0]
    state, metrics = loop.report(loop.run(state, 500))
    params = loop.params(state)
    mode = policy.apply(params.weights, policy.blank_features()).mode()
    np.testing.assert_allclose(mode[0], [0.4, -0.2], atol=0.05)
    assert metrics['learner/entropy'] == pytest.approx(-1, abs=0.1)


def test_a_negative_priority_stops_the_run():
  class Pessimist(learners.DQNLearner):
    def step(self, state, sample, key):
      return state, {}, -sample.probabilities

  learner = Pessimist(PolicyNetwork(CHOICE, NO_TORSO), 1)
  loop = Loop(None, DatasetTable(CHOSEN.data, 4), learner)
  with pytest.raises(DivergenceError, match='a negative priority'):
    loop.run(loop.init(KEY), 1)


@pytest.mark.parametrize(
  ('mistake', 'message'),
  [
    (lambda: learners.DQNLearner(PolicyNetwork(BOX), 1), 'one discrete action'),
    (lambda: learners.SACLearner(PolicyNetwork(BOX), 1), "head = 'squashed'"),
    (lambda: PolicyNetwork(CHOICE, head='squashed').init(KEY), 'gin/dqn.gin'),
    (lambda: PolicyNetwork(BOX, head='dueling').init(KEY), 'gin/sac.gin'),
    (
      lambda: PolicyNetwork(
        BOX._replace(actions=specs.Array((1,), np.float32)), head='squashed'
      ).init(KEY),
      'finite bounds',
    ),
  ],
)
def test_mistakes_are_named(mistake, message):
  with pytest.raises(UsageError, match=message):
    mistake()
