"""The rule, its agent, A2C and the meta-gradient, against independent values."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

from acmelike.errors import UsageError
from acmelike.learners import GAE, A2CLearner, EvolutionLearner, LPGLearner, PlainCritic
from acmelike.learners.common import trajectories
from acmelike.learners.meta.evolution import PairedTrial, perturbed
from acmelike.learners.meta.lpg import Window
from acmelike.maths import Optimizer
from acmelike.networks.update_rule import RuleInputs, RuleTargets
from tests import fakes
from tests.rules import (
  KEY,
  RULE,
  adam_agent,
  random_like,
  random_steps,
  sgd,
  softmax,
  table_agent,
  table_of,
)

AGENTS, K, B, T = 3, 2, 2, 4


def random_agent(rng, agent, lifetime=10):
  state = random_like(rng, lambda key: agent.init(key, lifetime))
  return state._replace(lifetime=np.int32(lifetime))


def random_windows(rng, agent):
  states = [random_agent(rng, agent) for _ in range(AGENTS)]
  return Window(
    jax.tree.map(lambda *x: np.stack(x), *states),
    random_steps(rng, AGENTS, K + 1, B, T),
    rng.normal(size=(AGENTS, B * T)),
    np.ones(AGENTS),
  )


@pytest.fixture(scope='module')
def problem():
  """In float64: a flat rule, windows, the mean loss, and the learner's gradient."""
  rng, learner = np.random.default_rng(0), LPGLearner(table_agent(), 1, chunk_size=2)
  with jax.enable_x64():
    flat, unravel = ravel_pytree(random_like(rng, RULE.init))

  @jax.jit
  def losses(flat, windows):
    return jax.vmap(learner.loss, (None, 0))(unravel(flat), windows)

  @jax.jit
  def gradient(flat, windows):
    gradient, metrics = learner.gradient(unravel(flat), windows)
    return ravel_pytree(gradient)[0], metrics

  return np.asarray(flat), random_windows(rng, learner.agent), losses, gradient, unravel


def differences(function, flat, step=1e-5):
  moves = step * np.eye(len(flat))
  return np.array([function(flat + h) - function(flat - h) for h in moves]) / (2 * step)


def test_the_meta_gradient_equals_central_differences(problem):
  """Its chunks of 2 do not divide the 3 agents, and the reference has none."""
  flat, windows, losses, gradient, _ = problem
  with jax.enable_x64():
    ours = np.asarray(gradient(flat, windows)[0])
    theirs = differences(lambda x: np.mean(np.asarray(losses(x, windows)[0])), flat)
  assert ours.dtype == np.float64 and np.abs(theirs).max() > 1e-2
  assert_allclose(ours, theirs, rtol=1e-5, atol=1e-9)


def test_return_alone_gives_the_prediction_head_a_gradient(problem):
  flat, windows, losses, _, unravel = problem
  learner = LPGLearner(table_agent(), 1, sgd(1), 0, 0, 0, 0)
  with jax.enable_x64():
    ours = jax.jit(learner.gradient)(unravel(flat), windows)[0]['prediction_target'][
      'w'
    ]
    theirs = differences(
      lambda x: np.mean(np.asarray(losses(x, windows)[1]['policy_loss'])), flat
    )
    theirs = np.asarray(unravel(theirs)['prediction_target']['w'])
  assert np.abs(theirs).max() > 1e-7
  assert_allclose(ours, theirs, rtol=1e-3, atol=1e-10)


def test_the_meta_loss_equals_a_hand_written_loop(problem):
  flat, windows, losses, _, unravel = problem
  window, agent = jax.tree.map(lambda x: x[0], windows), table_agent()
  pi, y = table_of(window.agent.policy.weights), table_of(window.agent.prediction)
  terms = []
  with jax.enable_x64():
    ours, apply = float(losses(flat, windows)[0][0]), jax.jit(agent.rule.apply)
    for k in range(K):
      steps = jax.tree.map(lambda x, k=k: x[k], window.rollouts)
      s, a = steps.observation, steps.action
      predictions = softmax(y)[s], softmax(y)[steps.next_observation]
      inputs = RuleInputs(
        steps.reward, steps.last, softmax(pi)[s, a], *predictions, 0, 1
      )
      pi_hat, y_hat = map(np.asarray, apply(unravel(flat), inputs))
      y_hat, down_pi, down_y = softmax(y_hat), np.zeros_like(pi), np.zeros_like(y)
      for at in np.ndindex(B, T):
        down_pi[s[at]] -= pi_hat[at] * (np.eye(3)[a[at]] - softmax(pi[s[at]])) / (B * T)
        p = softmax(y[s[at]])
        ratios = np.log(p / y_hat[at])
        down_y[s[at]] += 0.5 * p * (ratios - p @ ratios) / (B * T)
      pi = pi - 5 * down_pi * min(1, 0.5 / np.linalg.norm(down_pi))
      y = y - 4 * down_y * min(1, 0.5 / np.linalg.norm(down_y))
      entropies = [
        -(p * np.log(p)).sum(-1).mean() for p in (softmax(pi)[s], softmax(y)[s])
      ]
      terms.append([*entropies, np.mean(pi_hat**2), np.sum(y_hat**2, -1).mean()])
  s, a = window.rollouts.observation[K].ravel(), window.rollouts.action[K].ravel()
  advantages = (window.advantages - window.advantages.mean()) / window.advantages.std()
  theirs = -np.mean(np.log(softmax(pi)[s, a]) * advantages)
  theirs += np.mean(terms, axis=0) @ [-0.05, -0.001, 0.005, 0.001]
  assert ours == pytest.approx(theirs, rel=1e-6)


def test_an_agent_of_weight_zero_and_a_chunk_with_nan_are_left_out(problem):
  flat, windows, _, gradient, _ = problem
  without_last = windows._replace(weight=np.array([1.0, 1.0, 0.0]))
  spoiled = windows._replace(advantages=windows.advantages * [[1], [1], [np.nan]])
  with jax.enable_x64():
    whole, expected, found = (
      jax.device_get(gradient(flat, x)) for x in (windows, without_last, spoiled)
    )
  assert_allclose(found[0], expected[0])
  assert not np.allclose(whole[0], expected[0])
  name = 'warning/a_chunk_with_no_finite_gradient_was_left_out'
  assert (whole[1][name].count, found[1][name].count) == (0, 1)


@pytest.mark.slow
def test_the_meta_gradient_through_adam_is_finite_at_zero_gradients():
  with pytest.raises(UsageError, match='eps_root'):
    LPGLearner(adam_agent(0.0), 1)
  rng, learner = np.random.default_rng(0), LPGLearner(adam_agent(1e-12), 1)
  windows = random_windows(rng, learner.agent)
  agents = windows.agent._replace(
    policy_optimizer=jax.tree.map(np.zeros_like, windows.agent.policy_optimizer),
    prediction_optimizer=jax.tree.map(
      np.zeros_like, windows.agent.prediction_optimizer
    ),
  )
  agents.policy.weights['mlp_torso/linear']['b'][:, 0] = -99  # A dead unit.
  weights = random_like(rng, RULE.init)
  for scale in (1, 0):  # With no weights the rule gives the policy no gradient at all.
    scaled = jax.tree.map(lambda x, scale=scale: scale * x, weights)
    _, metrics = jax.jit(learner.gradient)(scaled, windows._replace(agent=agents))
    assert metrics['policy_loss'].count == AGENTS and metrics['gradient_norm'] > 0


def policy_gradient(table, steps, advantages):
  gradient = np.zeros_like(table)
  for s, a, advantage in zip(
    steps.observation.flat, steps.action.flat, advantages.flat, strict=True
  ):
    gradient[s] += advantage * (np.eye(3)[a] - softmax(table[s])) / advantages.size
  return gradient


def test_with_advantages_for_targets_the_update_is_the_policy_gradient():
  rng, agent = np.random.default_rng(0), table_agent(clip=None)
  state, steps = random_agent(rng, agent), random_steps(rng, B, T)
  targets = RuleTargets(rng.normal(size=(B, T)), np.zeros((B, T, 3)))
  after = jax.jit(
    lambda state: agent.sgd_step(
      state, trajectories.make_batch(agent.policy, state.policy, steps), targets
    )
  )(state)
  table = table_of(state.policy.weights)
  expected = table + 5 * policy_gradient(table, steps, targets.policy)
  assert_allclose(table_of(after.policy.weights), expected, atol=1e-5)


def test_an_update_past_the_lifetime_is_discarded():
  rng, agent = np.random.default_rng(0), table_agent()
  weights, steps = random_like(rng, RULE.init), random_steps(rng, B, T)

  @jax.jit
  def update(state):
    batch = trajectories.make_batch(agent.policy, state.policy, steps)
    return agent.update(weights, state, batch)[0]

  first = update(random_agent(rng, agent, lifetime=2))
  second = update(first)
  assert (table_of(first.prediction) != table_of(second.prediction)).any()
  fakes.assert_identical(update(second), second)


def test_a2c_and_its_critic_equal_a_hand_written_loop():
  rng = np.random.default_rng(0)
  critic = PlainCritic(advantage_estimator=GAE(0.9, 0.5), optimizer=sgd(0.3))
  learner = A2CLearner(table_agent().policy, None, critic, sgd(2), entropy_cost=0.1)
  state, steps = random_like(rng, learner.init), random_steps(rng, B, T)
  state = state._replace(reward_scale=state.reward_scale.empty())
  after = jax.jit(learner.step)(state, fakes.as_sample(steps), KEY)[0]

  rewards = steps.reward / np.sqrt(np.mean(steps.reward[steps.reward != 0] ** 2))
  pi, v = table_of(state.policy.weights), table_of(state.critic.weights)[:, 0]
  advantages, new_v, entropy_gradient = np.zeros((B, T + 1)), v.copy(), 0 * pi
  for b, t in reversed(list(np.ndindex(B, T))):
    s, goes_on = steps.observation[b, t], 0.9 * steps.discount[b, t]
    error = rewards[b, t] + goes_on * v[steps.next_observation[b, t]] - v[s]
    advantages[b, t] = error + goes_on * 0.5 * advantages[b, t + 1]
    new_v[s] += 0.3 * 2 * advantages[b, t] / (B * T)
    p = softmax(pi[s])
    entropy_gradient[s] -= p * (np.log(p) - p @ np.log(p)) / (B * T)
  scores = (advantages[:, :T] - advantages[:, :T].mean()) / advantages[:, :T].std()
  new_pi = pi + 2 * (policy_gradient(pi, steps, scores) + 0.1 * entropy_gradient)
  assert_allclose(table_of(after.policy.weights), new_pi, atol=1e-5)
  assert_allclose(table_of(after.critic.weights)[:, 0], new_v, atol=1e-5)


def test_targets_see_the_rest_of_their_episode_and_nothing_else():
  rng = np.random.default_rng(0)
  weights, y = random_like(rng, RULE.init), softmax(rng.normal(size=(2, 1, 6, 3)))
  last = np.arange(6)[None] == 3
  inputs = RuleInputs(np.zeros((1, 6)), last, np.ones((1, 6)), *y, 0, 1)
  apply = jax.jit(RULE.apply)

  def changes(**fields):
    old, new = apply(weights, inputs), apply(weights, inputs._replace(**fields))
    return list(np.flatnonzero(old.policy != new.policy))

  assert changes(reward=np.eye(6)[None, 2]) == [0, 1, 2]
  assert changes(reward=np.eye(6)[None, 5]) == [4, 5]
  assert changes(next_prediction=np.where(last[..., None], 9, y[1])) == []
  assert changes(age=7, lifetime=9) == []


def test_a_time_aware_rule_is_told_the_fraction_lived_and_the_log_lifetime():
  rng, aware = np.random.default_rng(0), dataclasses.replace(RULE, time_aware=True)
  weights, y = random_like(rng, aware.init), softmax(rng.normal(size=(2, 1, 6, 3)))
  inputs = RuleInputs(
    np.ones((1, 6)), np.zeros((1, 6), bool), np.ones((1, 6)), *y, 5, 20
  )
  # Constant inputs are the same as a change of the bias.
  by_input, bias = weights['gru']['w_i'], weights['gru']['b']
  bias = bias + [5 / 20, np.log(20)] @ by_input[5:]
  blind = weights | {'gru': weights['gru'] | {'w_i': by_input[:5], 'b': bias}}
  ours, theirs = (
    jax.jit(aware.apply)(weights, inputs),
    jax.jit(RULE.apply)(blind, inputs),
  )
  assert_allclose(ours.policy, theirs.policy, atol=1e-5)


class Point:
  def init(self, key):
    return jnp.zeros(5)


def test_evolution_climbs_a_quadratic_whatever_each_pair_pays():
  learner, peak = EvolutionLearner(Point(), 1, Optimizer(0.05)), jnp.arange(5.0) - 2

  @jax.jit
  def generation(state, key, scales):
    def trial(noise_key, scale):
      points = jnp.stack([perturbed(state.weights, noise_key, x) for x in (0.1, -0.1)])
      return PairedTrial(noise_key, 0.1, -scale * jnp.sum((points - peak) ** 2, axis=1))

    trials = jax.vmap(trial)(jax.random.key_data(jax.random.split(key, 16)), scales)
    return learner.step(state, fakes.as_sample(trials), key)[0]

  def climb(scales):
    state = learner.init(KEY)
    for key in jax.random.split(KEY, 200):
      state = generation(state, key, scales)
    return state.weights

  assert_allclose(climb(np.ones(16)), peak, atol=0.15)
  assert_array_equal(climb(2.0 ** np.arange(16)), climb(np.ones(16)))
  assert not climb(np.zeros(16)).any()  # Ties.


def test_evolutions_step_is_the_formula_and_failures_lose():
  learner = EvolutionLearner(Point(), 1, sgd(1))
  keys = jax.random.key_data(jax.random.split(KEY, 4))
  fitness = np.array([[1, 0], [-np.inf, -5], [-np.inf, -np.inf], [2, 2]])
  sample = fakes.as_sample(PairedTrial(keys, np.full(4, 0.5), fitness))
  noise = [perturbed(jnp.zeros(5), key, 1.0) for key in keys]
  state = jax.jit(learner.step)(learner.init(KEY), sample, KEY)[0]
  assert_allclose(state.weights, (noise[0] - noise[1]) / (2 * 4 * 0.5), atol=1e-6)
